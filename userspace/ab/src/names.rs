//! What people call a cgroup: a unit, a container or a pod.
//!
//! The names come from the files that the runtimes leave about. Their sockets are never asked, as a
//! runtime is often the first thing to hang on an overloaded host.

use std::collections::HashMap;
use std::fs;
use std::path::Path;
use std::time::{Duration, Instant};

use scx_classics_host::pods::{self, container_id, pod_uid};
use serde_json::Value;

use crate::host;

const UNIT_KINDS: [&str; 6] = [".service", ".scope", ".slice", ".socket", ".mount", ".swap"];
const PODMAN: &str = "/var/lib/containers/storage/overlay-containers";
/// How soon an unknown container or pod has the lists read again.
const STALE: Duration = Duration::from_secs(2);

/// Keeps a name that a tenant chose on one line, in order, and from steering the terminal.
pub fn one_line(name: &str) -> String {
    let is_unsafe = |c: char| {
        c.is_control()
            || matches!(c, '\u{200e}' | '\u{200f}' | '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
    };
    name.replace(is_unsafe, "\u{fffd}")
}

#[derive(Default)]
pub struct Names {
    /// By a container's id or a pod's uid.
    known: HashMap<String, String>,
    read_at: Option<Instant>,
}

impl Names {
    /// The innermost unit, container or pod, with the path below it. Failing that, the path.
    pub fn of(&mut self, cgroup: &Path) -> String {
        let path = cgroup.to_string_lossy();
        let levels = Vec::from_iter(path.split('/').filter(|level| !level.is_empty()));
        let mut name = String::new();
        // What the next unit or nameless container is told apart by.
        let mut owner = String::new();
        for level in levels {
            if let Some(uid) = pod_uid(level) {
                name = self.look_up(&uid).unwrap_or(format!("pod {}", &uid[..8]));
                owner = format!("{name}/");
            } else if let Some(id) = container_id(level) {
                let nameless = match owner.as_str() {
                    "" => format!("container {}", &id[..12]),
                    owner => format!("{owner}{}", &id[..12]),
                };
                name = self.look_up(id).unwrap_or(nameless);
                if level.contains("-conmon-") {
                    name += " (conmon)";
                }
                owner = format!("{name}/");
            } else if let Some(guest) = guest_name(level) {
                owner = format!("{guest}/");
                name = guest;
            } else if UNIT_KINDS.iter().any(|kind| level.ends_with(kind)) {
                name = format!("{owner}{level}");
                if let Some(user) = level
                    .strip_suffix(".service")
                    .filter(|_| level.starts_with("user@"))
                {
                    owner += &format!("{user}/");
                }
            } else {
                name += &format!("/{level}");
            }
        }
        if name.is_empty() { "/".into() } else { name }
    }

    fn look_up(&mut self, id: &str) -> Option<String> {
        if !self.known.contains_key(id) && self.read_at.is_none_or(|at| at.elapsed() > STALE) {
            let names = docker().chain(podman()).chain(pods::Names::read().0);
            (self.known, self.read_at) = (names.collect(), Some(Instant::now()));
        }
        self.known.get(id).cloned()
    }
}

/// From `lxc.payload.NAME`, `machine-NAME.scope` or libvirt's `machine-qemu\x2d1\x2dNAME.scope`.
fn guest_name(level: &str) -> Option<String> {
    if let Some(name) = level.strip_prefix("lxc.payload.") {
        return Some(name.into());
    }
    let machine = level.strip_prefix("machine-")?.strip_suffix(".scope")?;
    let machine = machine.replace("\\x2d", "-");
    let domain = machine
        .strip_prefix("qemu-")
        .and_then(|rest| rest.split_once('-'));
    Some(domain.map_or(machine.as_str(), |(_, name)| name).into())
}

fn file_names(dir: &str) -> impl Iterator<Item = String> + use<> {
    host::entries(&host::path(dir)).map(|entry| entry.file_name().to_string_lossy().into())
}

fn json(file: &str) -> Option<Value> {
    serde_json::from_slice(&fs::read(host::path(file)).ok()?).ok()
}

fn docker() -> impl Iterator<Item = (String, String)> {
    let daemon = json("/etc/docker/daemon.json").unwrap_or_default();
    let root = daemon["data-root"].as_str().unwrap_or("/var/lib/docker");
    let dir = format!("{root}/containers");
    file_names(&dir).filter_map(move |id| {
        let config = json(&format!("{dir}/{id}/config.v2.json"))?;
        Some((id, config["Name"].as_str()?.trim_start_matches('/').into()))
    })
}

fn podman() -> impl Iterator<Item = (String, String)> {
    let lists = ["containers.json", "volatile-containers.json"].into_iter();
    let lists = lists.filter_map(|file| json(&format!("{PODMAN}/{file}"))?.as_array().cloned());
    let text = |value: &Value| value.as_str().map(String::from);
    lists
        .flatten()
        .filter_map(move |container| text(&container["id"]).zip(text(&container["names"][0])))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn cgroups_are_named_as_people_do() {
        let (redis, unknown) = ("37a0".repeat(16), "b1".repeat(32));
        let uid = "0a1b2c3d-1111-2222-3333-444455556666";
        let known = [
            (redis.as_str(), "shop/cache-0/redis"),
            (uid, "shop/cache-0"),
        ];
        let mut names = Names {
            known: known.map(|(id, name)| (id.into(), name.into())).into(),
            read_at: Instant::now().checked_add(Duration::from_secs(3600)),
        };
        let slice = format!(
            "/kubepods.slice/kubepods-pod{}.slice",
            uid.replace('-', "_")
        );
        for (path, name) in [
            ("/", "/"),
            ("/batch/jobs", "/batch/jobs"),
            ("/system.slice/redis.service", "redis.service"),
            ("/system.slice/udev.service/workers", "udev.service/workers"),
            (
                "/user.slice/user@1000.service/app.slice/dbus.service",
                "user@1000/dbus.service",
            ),
            (&slice, "shop/cache-0"),
            (
                &format!("{slice}/cri-containerd-{redis}.scope"),
                "shop/cache-0/redis",
            ),
            (
                &format!("{slice}/crio-conmon-{redis}.scope"),
                "shop/cache-0/redis (conmon)",
            ),
            (
                &format!("/kubepods/burstable/pod{uid}/{unknown}"),
                "shop/cache-0/b1b1b1b1b1b1",
            ),
            (&format!("/kubepods/pod{}", "ab".repeat(16)), "pod abababab"),
            (
                &format!("/system.slice/docker-{unknown}.scope"),
                "container b1b1b1b1b1b1",
            ),
            (
                "/machine.slice/machine-qemu\\x2d3\\x2ddb\\x2d1.scope/libvirt",
                "db-1/libvirt",
            ),
            (
                "/lxc.payload.web/system.slice/nginx.service",
                "web/nginx.service",
            ),
            ("/podéééééééééééééééé", "/podéééééééééééééééé"),
        ] {
            assert_eq!(names.of(Path::new(path)), name, "{path}");
        }
    }

    #[test]
    fn names_stay_on_their_line() {
        assert_eq!(one_line("a\n\x1b[2J\u{202e}é\u{9b}"), "a��[2J�é�");
    }
}
