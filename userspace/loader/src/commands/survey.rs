//! What a host has set up that only the kernel's own scheduler acts on.

use std::path::Path;

use scx_classics_declare::limits::MAX_CGROUP_DEPTH;

use crate::cgroups;
use crate::kernel::read;
use crate::topology::Topology;
use crate::tuner::Tuner;

/// How many cgroups a finding names.
const EXAMPLES: usize = 3;

/// What the findings depend on, apart from the host's files.
#[derive(Clone, Copy)]
pub struct Loading {
    shares: bool,
    unequal_cores: bool,
}

impl Loading {
    pub fn new(tuner: &Tuner, topology: &Topology) -> Self {
        let mut settings = tuner
            .schema()
            .settings
            .iter()
            .zip(&tuner.effective().entries);
        Self {
            shares: !settings.any(|(s, entry)| s.name == "cgroup-mode" && entry.value == 0),
            unequal_cores: topology.asymmetric_capacity(),
        }
    }
}

/// Whether `file` of `cgroup` is there, and does not begin with the word `unset`.
fn is_set(cgroup: &Path, file: &str, unset: &str) -> bool {
    read(cgroup.join(file)).is_some_and(|text| text.split(' ').next() != Some(unset))
}

/// What a cgroup loses, and a test of whether the one at this path and depth does.
type Loss = (&'static str, fn(Loading, &Path, usize) -> bool);

#[rustfmt::skip]
const LOSSES: [Loss; 5] = [
    ("with --cgroup-mode off, cpu.weight and cpu.idle do not apply, and tasks compete one by one",
     |loading, cgroup, _| !loading.shares && cgroup.join("cpu.weight").exists()),
    ("throttled tasks count in the load average, and the throttling counters in cpu.stat freeze",
     |_, cgroup, _| is_set(cgroup, "cpu.max", "max")),
    ("cpu.uclamp no longer steers tasks between large and small cores",
     |loading, cgroup, _| loading.unequal_cores
         && (is_set(cgroup, "cpu.uclamp.min", "0.00") || is_set(cgroup, "cpu.uclamp.max", "max"))),
    ("tasks are balanced among the CPUs of an isolated partition, where the kernel leaves them",
     |_, cgroup, _| read(cgroup.join("cpuset.cpus.partition")).is_some_and(|kind| kind == "isolated")),
    ("the tree is too deep: each cgroup from here down gets a share and a cpu.max of its own",
     |_, cgroup, depth| depth == MAX_CGROUP_DEPTH + 1 && cgroup.join("cpu.weight").exists()),
];

/// One line for each thing that `loading` changes on the system under `root`, or may change unseen.
pub fn run(loading: Loading, root: &Path, hierarchy: Option<&Path>) -> Vec<String> {
    let mut findings = hierarchy.map_or_else(Vec::new, |top| cgroup_findings(loading, top));
    if read(root.join("proc/sys/kernel/numa_balancing")).is_some_and(|mode| mode != "0") {
        let finding = "automatic NUMA balancing stops: pages no longer follow their tasks";
        findings.push(finding.into());
    }
    // The true root alone has no cgroup.type.
    let unseen = match hierarchy {
        _ if root.join("sys/fs/cgroup/cpu/cpu.shares").exists() => {
            "the cpu controller is on cgroup v1, whose settings were not examined"
        }
        None => "cgroup2 is not mounted here, so the host's cgroups were not examined",
        Some(top) if top.join("cgroup.type").exists() => {
            "only part of the cgroup tree is in view, as in a container, and the rest was not \
             examined: run this in the host's cgroup namespace"
        }
        Some(_) => return findings,
    };
    findings.push(unseen.into());
    findings
}

fn cgroup_findings(loading: Loading, top: &Path) -> Vec<String> {
    let mut losers: [Vec<String>; LOSSES.len()] = Default::default();
    let mut pending = vec![(top.to_owned(), 0)];
    while let Some((cgroup, depth)) = pending.pop() {
        for ((_, loses), paths) in LOSSES.iter().zip(&mut losers) {
            if loses(loading, &cgroup, depth) {
                let path = Path::new("/").join(cgroup.strip_prefix(top).unwrap_or(&cgroup));
                paths.push(format!("{path:?}"));
            }
        }
        let children = cgroups::children(&cgroup).into_iter();
        pending.extend(children.map(|(child, _)| (child, depth + 1)));
    }

    let describe = |((loss, _), mut paths): (Loss, Vec<String>)| {
        paths.sort();
        let mut named = paths[..paths.len().min(EXAMPLES)].join(", ");
        if paths.len() > EXAMPLES {
            named += &format!(" and {} more", paths.len() - EXAMPLES);
        }
        (!paths.is_empty()).then(|| format!("{loss}: in {named}"))
    };
    LOSSES
        .into_iter()
        .zip(losers)
        .filter_map(describe)
        .collect()
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    const DEFAULT: Loading = Loading {
        shares: true,
        unequal_cores: false,
    };

    /// The findings on a host with these files, the ends of which stand for each.
    fn expect(loading: Loading, files: &[(&str, &str)], wanted: &[&str]) {
        let root = tempfile::tempdir().unwrap();
        for (path, text) in files {
            let path = root.path().join(path);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, format!("{text}\n")).unwrap();
        }
        let found = run(loading, root.path(), Some(&root.path().join("cg")));
        assert_eq!(found.len(), wanted.len(), "{found:?}");
        for (found, wanted) in found.iter().zip(wanted) {
            assert!(found.ends_with(wanted), "{found}");
        }
    }

    #[test]
    fn only_what_is_lost_is_reported() {
        let files = [
            ("cg/plain/cpu.weight", "100"),
            ("cg/plain/cpu.max", "max 100000"),
            ("cg/plain/cpu.uclamp.min", "0.00"),
            ("cg/plain/web/cpu.weight", "1000"),
            ("cg/plain/web/cpu.idle", "1"),
            ("cg/plain/web/cpu.uclamp.min", "50.00"),
            ("proc/sys/kernel/numa_balancing", "0"),
        ];
        expect(DEFAULT, &files, &[]);
        let other = Loading {
            shares: false,
            unequal_cores: true,
        };
        let wanted = [
            "one by one: in \"/plain\", \"/plain/web\"",
            "cores: in \"/plain/web\"",
        ];
        expect(other, &files, &wanted);

        let deep = format!("cg/{}cpu.weight", "d/".repeat(MAX_CGROUP_DEPTH + 1));
        let files = [
            ("cg/web/cpu.max", "20000 100000"),
            ("cg/rt/cpuset.cpus.partition", "isolated"),
            (&deep, "100"),
            ("proc/sys/kernel/numa_balancing", "1"),
        ];
        expect(
            DEFAULT,
            &files,
            &["freeze: in \"/web\"", "\"/rt\"", "/d/d\"", "their tasks"],
        );
    }

    #[test]
    fn a_view_from_inside_a_container_is_not_all_clear() {
        let files = [("cg/cgroup.type", "domain"), ("cg/cpu.max", "50000 100000")];
        expect(
            DEFAULT,
            &files,
            &["freeze: in \"/\"", "the host's cgroup namespace"],
        );
        let unmounted = run(DEFAULT, Path::new("/nonexistent"), None);
        assert!(
            unmounted[0].starts_with("cgroup2 is not mounted"),
            "{unmounted:?}"
        );
    }
}
