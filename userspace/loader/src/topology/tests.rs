use std::collections::BTreeSet;
use std::fs;

use proptest::prelude::*;

use super::*;

/// A sysfs tree in which CPU `n` has the (core, cache, package, node) that `place` gives it.
fn machine(
    online: &[u32],
    place: impl Fn(u32) -> [i32; 4],
    extra: &[(&str, &str)],
) -> Result<Topology> {
    let devices = tempfile::tempdir()?;
    let root = devices.path().join("system");
    let write = |path: &str, text: &str| {
        fs::create_dir_all(root.join(path).parent().unwrap()).unwrap();
        fs::write(root.join(path), format!("{text}\n")).unwrap();
    };
    let list = |cpus: Vec<&u32>| Vec::from_iter(cpus.iter().map(|c| c.to_string())).join(",");
    write("cpu/online", &list(online.iter().collect()));
    for &cpu in online {
        let [_, cache, package, node] = place(cpu);
        let sharing = |level: usize| {
            list(
                online
                    .iter()
                    .filter(|&&c| place(c)[level] == place(cpu)[level])
                    .collect(),
            )
        };
        let own = |file: &str, text: &str| write(&format!("cpu/cpu{cpu}/{file}"), text);
        own("topology/thread_siblings_list", &sharing(0));
        own("topology/physical_package_id", &package.to_string());
        for (index, level) in [(0, "1"), (1, "3")].into_iter().filter(|_| cache >= 0) {
            own(&format!("cache/index{index}/level"), level);
            own(
                &format!("cache/index{index}/shared_cpu_list"),
                &sharing(index),
            );
        }
        write(&format!("node/node{node}/cpulist"), &sharing(3));
    }
    extra.iter().for_each(|(path, text)| write(path, text));
    Topology::read(&root, None)
}

fn cpu(topology: &Topology, id: u32) -> &Cpu {
    topology.cpus.iter().find(|cpu| cpu.id == id).unwrap()
}

#[test]
fn neighbours_come_by_distance_and_then_upward() {
    // As on x86, a core's second thread is numbered after all the first ones.
    let place = |n: u32| [n % 8, n % 8 / 2, n % 8 / 4, n % 8 / 4].map(|id| id as i32);
    let t = machine(&Vec::from_iter(0..16), place, &[("node/online", "0-1")]).unwrap();
    assert_eq!(t.summary(), "16 CPUs, 8 cores, 4 caches, 2 nodes");
    let cpu = cpu(&t, 3);
    assert_eq!(
        cpu.nearest,
        [11, 10, 2, 8, 9, 0, 1, 4, 5, 6, 7, 12, 13, 14, 15]
    );
    assert_eq!(
        (cpu.rank, cpu.llc_first_rank, cpu.llc_size, cpu.core),
        (6, 4, 4, 3)
    );
    assert!(t.smt_enabled() && !t.asymmetric_capacity() && !t.caches_guessed);
}

#[test]
fn holes_unknown_packages_and_missing_caches() {
    let extra = [
        ("cpu/possible", "0-63"),
        ("cpu/cpu9/cpu_capacity", "256"),
        ("cpu/cpu4/cpu_capacity", "0"),
    ];
    let t = machine(&[1, 4, 9], |n| [n as i32, -1, -1, 0], &extra).unwrap();
    assert_eq!(t.summary(), "3 CPUs, 3 cores, 1 cache, 1 node");
    assert_eq!((t.nr_cpu_ids, &cpu(&t, 4).nearest), (64, &vec![9, 1]));
    assert_eq!([1, 4, 9].map(|id| cpu(&t, id).capacity), [1024, 1024, 256]);
    assert!(t.caches_guessed && t.asymmetric_capacity() && !t.smt_enabled());
}

/// The capacities of two large cores with SMT and two small ones, given each file's values by CPU.
fn hybrid(small_cores: &str, files: &[(&str, &str)]) -> Vec<u32> {
    let mut paths = vec![
        ("../cpu_core/cpus".to_owned(), "0-3"),
        ("../cpu_atom/cpus".to_owned(), small_cores),
    ];
    for (file, values) in files {
        let values = values.split(' ').enumerate();
        paths.extend(values.map(|(cpu, value)| (format!("cpu/cpu{cpu}/{file}"), value)));
    }
    let extra = Vec::from_iter(paths.iter().map(|(path, text)| (path.as_str(), *text)));
    let place = |n: u32| [[0, 0, 1, 1, 2, 3][n as usize], 0, 0, 0];
    let t = machine(&Vec::from_iter(0..6), place, &extra).unwrap();
    (0..6).map(|id| cpu(&t, id).capacity).collect()
}

const PERFORMANCE: &str = "acpi_cppc/highest_perf";
const FREQUENCIES: (&str, &str) = (
    "cpufreq/cpuinfo_max_freq",
    "5000000 5000000 5000000 5000000 3750000 3750000",
);

#[test]
fn hybrid_cores_are_ranked_by_their_highest_performance() {
    let files = [(PERFORMANCE, "64 64 63 63 38 38"), FREQUENCIES];
    let expected = [1024, 1024, 1008, 1008, 608, 608];
    assert_eq!(hybrid("4-5", &files), expected);
    let equal = ("cpu_capacity", "1024 1024 1024 1024 1024 1024");
    assert_eq!(hybrid("4-5", &[files[0], equal]), expected);
}

#[test]
fn frequencies_rank_hybrid_cores_where_firmware_does_not() {
    for useless in [
        "255 255 255 255 255 255",
        "255 255 255 255 38 38",
        "40 40 40 40 40 40",
        "64 64 64 64 0 0",
        "64 64 64",
    ] {
        let capacities = hybrid("4-5", &[(PERFORMANCE, useless), FREQUENCIES]);
        assert_eq!(capacities, [1024, 1024, 1024, 1024, 768, 768], "{useless}");
    }
    assert_eq!(hybrid("4-5", &[]), [1024; 6]);
}

#[test]
fn ranks_yield_to_capacities_and_mean_nothing_among_cores_of_one_kind() {
    let ranks = (PERFORMANCE, "236 236 201 201 166 166");
    assert_eq!(hybrid("", &[ranks, FREQUENCIES]), [1024; 6]);
    let capacities = ("cpu_capacity", "1024 1024 1024 1024 500 500");
    assert_eq!(hybrid("4-5", &[ranks, capacities])[3..], [1024, 500, 500]);
}

#[test]
fn a_cache_is_split_among_nodes_and_empty_nodes_are_skipped() {
    let extra = [
        ("node/online", "0,2,4-5"),
        ("node/node5/cpulist", ""),
        ("node/node0/distance", "10 32 12 11"),
    ];
    let t = machine(&[0, 1, 2], |n| [n as i32, 0, 0, 2 * n as i32], &extra).unwrap();
    assert_eq!(t.summary(), "3 CPUs, 3 cores, 3 caches, 3 nodes");
    assert_eq!((cpu(&t, 2).node, &cpu(&t, 0).nearest), (2, &vec![2, 1]));
}

#[test]
fn twenty_four_nodes() {
    let place = |n: u32| [n, n / 2, n / 24, n / 2].map(|id| id as i32);
    let t = machine(&Vec::from_iter(0..48), place, &[("node/online", "0-23")]).unwrap();
    assert_eq!((t.nr_nodes, cpu(&t, 47).nearest.len()), (24, NR_NEAREST));
    assert_eq!(cpu(&t, 47).nearest[..3], [46, 24, 25]);
}

#[test]
fn an_unusable_machine_is_refused_with_the_reason() {
    for (file, text, cause) in [
        ("cpu/possible", "0-8192", "limit is 8192"),
        ("cpu/online", "x", "no CPUs"),
    ] {
        let error = machine(&[0], |_| [0; 4], &[(file, text)]).unwrap_err();
        assert!(error.to_string().contains(cause), "{error}");
    }
}

#[test]
fn the_largest_machine_that_linux_allows() {
    let place = |id| Place {
        id,
        node: id / 128,
        package: id / 256,
        cache: Some(id / 16),
        core: id / 2,
        capacity: 1024,
    };
    let t = Topology::arrange(Survey {
        nr_cpu_ids: MAX_CPUS,
        online: (0..MAX_CPUS).map(place).collect(),
        nohz_full: [8191].into(),
        distances: BTreeMap::new(),
    });
    assert_eq!(t.summary(), "8192 CPUs, 4096 cores, 512 caches, 64 nodes");
    assert!(cpu(&t, 8191).nohz_full && !cpu(&t, 0).nohz_full);
    assert_eq!(cpu(&t, 8191).nearest[..2], [8190, 8176]);
}

proptest! {
    #![proptest_config(ProptestConfig::with_cases(48))]

    /// The levels are drawn apart from one another, so most of these trees contradict themselves.
    #[test]
    fn any_tree_gives_tables_that_bpf_can_rely_on(
        online in prop::collection::btree_set(0u32..70, 1..45),
        places in prop::collection::vec([0i32..30, -1i32..5, -1i32..3, 0i32..4], 70),
        nodes in prop::sample::select(vec!["0-3", "0,2", "0-7", "", "x"]),
    ) {
        let ids = Vec::from_iter(online.iter().copied());
        let t = machine(&ids, |n| places[n as usize], &[("node/online", nodes)]).unwrap();
        prop_assert_eq!(&BTreeSet::from_iter(t.cpus.iter().map(|cpu| cpu.id)), &online);
        let dense = |level: fn(&Cpu) -> u32, count| BTreeSet::from_iter(t.cpus.iter().map(level)) == (0..count).collect();
        prop_assert!(dense(|c| c.core, t.nr_cores) && dense(|c| c.llc, t.nr_llcs) && dense(|c| c.node, t.nr_nodes));

        for (rank, own) in t.cpus.iter().enumerate() {
            prop_assert!(own.rank as usize == rank && own.id < t.nr_cpu_ids);
            let block = &t.cpus[own.llc_first_rank as usize..][..own.llc_size as usize];
            prop_assert_eq!(Vec::from_iter(block), Vec::from_iter(t.cpus.iter().filter(|other| other.llc == own.llc)));

            // Each level lies within the next, so a distance is the number of levels that differ.
            let differences = |other: &Cpu| [other.node != own.node, other.llc != own.llc, other.core != own.core];
            prop_assert!(t.cpus.iter().all(|other| differences(other).is_sorted()));
            let mut all = Vec::from_iter(t.cpus.iter().filter(|other| other.id != own.id).map(differences));
            all.sort();
            all.truncate(NR_NEAREST);
            prop_assert_eq!(Vec::from_iter(own.nearest.iter().map(|&id| differences(cpu(&t, id.into())))), all);
            prop_assert_eq!(BTreeSet::from_iter(&own.nearest).len(), own.nearest.len());
        }
    }
}
