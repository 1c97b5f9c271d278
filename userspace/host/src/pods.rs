//! Kubernetes's pods, known from what the kubelet keeps on the node: their cgroups, which hold a
//! uid, and the names of their logs, which tie that to a name. Nothing asks the API or a runtime.

use std::collections::HashMap;
use std::str::FromStr;
use std::{fmt, fs};

use anyhow::{Context, Result, anyhow, ensure};
use glob::Pattern;

/// Has a folder `NAMESPACE_POD_UID` for each pod. The kubelet makes that after the pod's cgroup, and
/// before its first container.
pub const POD_LOGS: &str = "/var/log/pods";
/// Has a link `POD_NAMESPACE_CONTAINER-ID.log` for each container.
const CONTAINER_LOGS: &str = "/var/log/containers";

/// `NAMESPACE/NAME`, with a glob on either side.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Glob([Pattern; 2]);

impl Glob {
    /// Whether it fits a pod's `NAMESPACE/NAME`.
    pub fn matches(&self, pod: &str) -> bool {
        let fits = |(namespace, name)| self.0[0].matches(namespace) && self.0[1].matches(name);
        pod.split_once('/').is_some_and(fits)
    }
}

impl FromStr for Glob {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> Result<Self> {
        let part = |part: &str| {
            let is_odd = |c: &char| !c.is_ascii_alphanumeric() && !"-.*?[]!".contains(*c);
            if let Some(odd) = part.chars().find(is_odd) {
                return Err(anyhow!(
                    "the pod {text:?} has {odd:?}, which no name in Kubernetes has"
                ));
            }
            // Nor has any a capital.
            let pattern = Pattern::new(&part.to_ascii_lowercase());
            pattern.map_err(|error| anyhow!("the pod {text:?} is not a glob: {}", error.msg))
        };
        let parts = text.split_once('/');
        let (namespace, name) = parts
            .filter(|(a, b)| !a.is_empty() && !b.is_empty())
            .with_context(|| {
                format!(
                    "the pod {text:?} must be written NAMESPACE/NAME, as in prod/api-* or */api-*"
                )
            })?;
        ensure!(
            !name.contains('/'),
            "the pod {text:?} must be NAMESPACE/NAME alone, which covers all its containers"
        );
        Ok(Self([part(namespace)?, part(name)?]))
    }
}

impl fmt::Display for Glob {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}/{}", self.0[0], self.0[1])
    }
}

/// Where a cgroup stands in the kubelet's tree, which is `[ROOT/]kubepods/[CLASS/]podUID/CONTAINER`.
/// The systemd driver spells each level as a slice, with its parents' names in front.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Place<'a> {
    /// No pod is in or below it.
    Outside,
    /// Pods may appear below it.
    Above,
    /// A pod's own cgroup, with its uid.
    Pod(String),
    /// Below that of a pod, with the next level. That is a container's cgroup, or a runtime's.
    Inside(String, &'a str),
}

impl<'a> Place<'a> {
    /// Of a path from the root of the hierarchy. A tenant names the cgroups inside its container, so
    /// one that looks like a pod counts only where the kubelet would put it.
    pub fn of(cgroup: &'a str) -> Self {
        let is = |level: &str, name: &str| {
            let last = level
                .strip_suffix(".slice")
                .and_then(|slice| slice.rsplit('-').next());
            last.unwrap_or(level) == name
        };
        let mut levels = cgroup
            .split('/')
            .filter(|level| !level.is_empty())
            .peekable();
        levels.next_if(|root| !is(root, "kubepods"));
        if levels.next().is_some_and(|level| !is(level, "kubepods")) {
            return Self::Outside;
        }
        levels.next_if(|class| is(class, "burstable") || is(class, "besteffort"));
        match (levels.next().map(pod_uid), levels.next()) {
            (None, _) => Self::Above,
            (Some(None), _) => Self::Outside,
            (Some(Some(uid)), None) => Self::Pod(uid),
            (Some(Some(uid)), Some(level)) => Self::Inside(uid, level),
        }
    }

    /// The uid of the pod that it is, or is inside.
    pub fn uid(&self) -> Option<&str> {
        match self {
            Self::Pod(uid) | Self::Inside(uid, _) => Some(uid),
            Self::Outside | Self::Above => None,
        }
    }
}

fn is_hex(text: &str, length: usize) -> bool {
    text.len() == length && text.bytes().all(|byte| byte.is_ascii_hexdigit())
}

/// From the level `ID`, `docker-ID.scope`, `cri-containerd-ID.scope` and their like.
pub fn container_id(level: &str) -> Option<&str> {
    let last = level.trim_end_matches(".scope").rsplit(['-', ':']).next()?;
    is_hex(last, 64).then_some(last)
}

/// From the level `podUID` or `kubepods-burstable-podUID.slice`. A static pod's uid has no dashes.
pub fn pod_uid(level: &str) -> Option<String> {
    let (_, uid) = level.trim_end_matches(".slice").rsplit_once("pod")?;
    is_hex(&uid.replace(['-', '_'], ""), 32).then(|| uid.replace('_', "-"))
}

/// The entries of `folder` whose names have three parts.
fn triples(folder: &str) -> impl Iterator<Item = [String; 3]> + use<> {
    let entries = fs::read_dir(crate::path(folder))
        .into_iter()
        .flatten()
        .flatten();
    entries.filter_map(|entry| {
        let name = entry.file_name().into_string().ok()?;
        Vec::from_iter(name.split('_').map(String::from))
            .try_into()
            .ok()
    })
}

/// Each pod's `NAMESPACE/NAME` by its uid.
pub fn pod_names() -> HashMap<String, String> {
    triples(POD_LOGS)
        .map(|[namespace, pod, uid]| (uid, format!("{namespace}/{pod}")))
        .collect()
}

/// Each container's `NAMESPACE/POD/CONTAINER` by its id.
fn container_names() -> impl Iterator<Item = (String, String)> {
    triples(CONTAINER_LOGS).filter_map(|[pod, namespace, rest]| {
        let (container, id) = rest.strip_suffix(".log")?.rsplit_once('-')?;
        Some((id.into(), format!("{namespace}/{pod}/{container}")))
    })
}

/// The names of this node's pods and their containers, by uid and by id.
#[derive(Debug, Default)]
pub struct Names(pub HashMap<String, String>);

impl Names {
    /// As they are now. There are none on a host that is no node.
    pub fn read() -> Self {
        let mut names = pod_names();
        names.extend(container_names());
        Self(names)
    }

    /// A metric's labels for a cgroup: `cgroup`, then `pod` in a pod, then `container` below that.
    /// A container without a name, such as the sandbox, gets its level, so that only the pod's own
    /// series lacks that label.
    pub fn labels<'a>(&'a self, cgroup: &'a str) -> Vec<(&'static str, &'a str)> {
        let (place, mut labels) = (Place::of(cgroup), vec![("cgroup", cgroup)]);
        if let Some(pod) = place.uid().and_then(|uid| self.0.get(uid)) {
            labels.push(("pod", pod));
            if let Place::Inside(_, level) = place {
                let id = container_id(level).filter(|_| !level.contains("-conmon-"));
                let name = id.and_then(|id| self.0.get(id)?.rsplit('/').next());
                labels.push(("container", name.unwrap_or(level)));
            }
        }
        labels
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const UID: &str = "0a1b2c3d-1111-2222-3333-444455556666";

    fn spelled(path: &str) -> String {
        path.replace("U_D", &UID.replace('-', "_"))
            .replace("UID", UID)
    }

    #[test]
    fn pods_are_found_under_both_drivers_and_nowhere_else() {
        let pod = || Place::Pod(UID.into());
        let inside = |level| Place::Inside(UID.into(), level);
        for (path, place) in [
            ("/kubepods/podUID", pod()),
            ("/kubepods/besteffort/podUID", pod()),
            ("/kubelet/kubepods/burstable/podUID", pod()),
            ("/kubepods.slice/kubepods-podU_D.slice", pod()),
            (
                "/kubepods.slice/kubepods-burstable.slice/kubepods-burstable-podU_D.slice",
                pod(),
            ),
            ("/k.slice/k-kubepods.slice/k-kubepods-podU_D.slice", pod()),
            (
                "/kubepods/podUID/c/kubepods/pod00000000000000000000000000000000",
                inside("c"),
            ),
            ("/", Place::Above),
            ("/kubelet", Place::Above),
            ("/kubepods/burstable", Place::Above),
            ("/podUID", Place::Above),
            ("/system.slice/podUID", Place::Outside),
            (
                "/user.slice/user@1000.service/kubepods/podUID",
                Place::Outside,
            ),
            ("/kubepods/other/podUID", Place::Outside),
            ("/kubepods/podéééééééééééééééé", Place::Outside),
        ] {
            assert_eq!(Place::of(&spelled(path)), place, "{path}");
        }
    }

    #[test]
    fn globs_stay_on_their_side_of_the_slash() {
        let fits = |glob: &str, pod| glob.parse::<Glob>().unwrap().matches(pod);
        assert!(fits("Prod/API-*", "prod/api-7d9f") && fits("*/db-[0-2]", "shop/db-1"));
        assert!(!fits("prod/api", "prod/api-7d9f") && !fits("prod*/x", "prod/a/x"));
        for (text, cure) in [
            ("api-*", "NAMESPACE/NAME"),
            ("prod/", "NAMESPACE/NAME"),
            ("/api", "NAMESPACE/NAME"),
            ("prod/api/nginx", "all its containers"),
            ("prod/api,web", "','"),
            ("prod/[a", "not a glob"),
        ] {
            let error = text.parse::<Glob>().unwrap_err().to_string();
            assert!(error.contains(cure), "{error}");
        }
    }

    #[test]
    fn only_a_pod_s_own_series_has_no_container() {
        let (id, sandbox) = ("37a0".repeat(16), "b1".repeat(32));
        let known = [(UID, "shop/cache-0"), (&id, "shop/cache-0/redis")];
        let names = Names(known.map(|(id, name)| (id.into(), name.into())).into());
        let pod = ("pod", "shop/cache-0");
        for (path, more) in [
            ("/system.slice".into(), vec![]),
            (format!("/kubepods/pod{}", "ab".repeat(16)), vec![]),
            (format!("/kubepods/pod{UID}"), vec![pod]),
            (
                format!("/kubepods/pod{UID}/crio-{id}.scope"),
                vec![pod, ("container", "redis")],
            ),
            (
                format!("/kubepods/pod{UID}/{sandbox}"),
                vec![pod, ("container", &sandbox)],
            ),
        ] {
            assert_eq!(
                names.labels(&path),
                [vec![("cgroup", &*path)], more].concat()
            );
        }
    }
}
