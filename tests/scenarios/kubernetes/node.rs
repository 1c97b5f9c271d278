//! Makes a guest a node: systemd, containerd and the kubelet.

use scx_tests::prelude::*;

use super::control_plane;
use crate::install::{beside_systemd, start_systemd};

/// `scripts/setup kubernetes` fills this.
pub const STAGED: &str = "target/kubernetes";

/// What differs between nodes.
#[derive(Clone, Copy)]
pub struct Node {
    /// `cgroupfs` or `systemd`.
    pub driver: &'static str,
    /// A program in [`STAGED`].
    pub runc: &'static str,
}

/// A pod gets a network namespace, and in it an address that leads nowhere.
const NETWORK_PLUGIN: &str = r#"#!/bin/sh
[ "$CNI_COMMAND" = ADD ] || exit 0
nsenter -n"$CNI_NETNS" ip link set lo up
echo '{"cniVersion": "0.4.0", "interfaces": [{"name": "eth0"}], "ips": [{"version": "4", "address": "10.88.0.2/32", "interface": 0}]}'
"#;

impl Node {
    /// The guest has no overlayfs, and an initramfs cannot be pivoted away from.
    fn containerd_config(self) -> String {
        format!(
            r#"version = 2
            [plugins."io.containerd.grpc.v1.cri"]
            sandbox_image = "localhost/busybox:1"
            containerd.snapshotter = "native"
            [plugins."io.containerd.grpc.v1.cri".containerd.runtimes.runc]
            runtime_type = "io.containerd.runc.v2"
            options = {{ BinaryName = "/src/{STAGED}/bin/{}", SystemdCgroup = {}, NoPivotRoot = true }}"#,
            self.runc,
            self.driver == "systemd"
        )
    }

    fn kubelet_config(self) -> String {
        let config = serde_json::json!({
            "apiVersion": "kubelet.config.k8s.io/v1beta1", "kind": "KubeletConfiguration",
            "cgroupDriver": self.driver,
            "staticPodPath": "/etc/kubernetes/manifests",
            "containerRuntimeEndpoint": "unix:///run/containerd/containerd.sock",
            "syncFrequency": "10s",
            "enableServer": false, "makeIPTablesUtilChains": false, "localStorageCapacityIsolation": false,
            "evictionHard": {"memory.available": "10Mi"},
        });
        config.to_string()
    }

    pub fn start(self, g: &Guest) -> Result<()> {
        g.sh(&format!(
            "mkdir -p /etc/kubernetes/manifests /etc/containerd /etc/cni/net.d /usr/lib/cni /etc/systemd/system
            touch /etc/resolv.conf /etc/hosts
            touch /usr/lib/cni/loopback; chmod +x /usr/lib/cni/loopback
            ln -s /src/{STAGED}/bin/* /usr/bin
            cp /src/{STAGED}/lib/* /lib/x86_64-linux-gnu
            for folder in /var/lib/kubelet /var/lib/containerd; do mkdir $folder; mount -t tmpfs tmpfs $folder; done"
        ))?;
        let unit = |line: &str| {
            format!(
                "[Service]\nExecStart=/usr/bin/{line}\nEnvironment=PATH=/usr/bin:/bin\nDelegate=yes\n"
            )
        };
        let kubelet = "kubelet --config=/etc/kubernetes/kubelet --kubeconfig=/etc/kubernetes/kubeconfig \
                       --hostname-override=node --node-ip=10.0.2.15";
        let network =
            r#"{"cniVersion": "0.4.0", "name": "test", "plugins": [{"type": "loopback"}]}"#;
        write("/usr/lib/cni/loopback", NETWORK_PLUGIN)?;
        write("/etc/cni/net.d/test.conflist", network)?;
        write("/etc/containerd/config.toml", self.containerd_config())?;
        write("/etc/kubernetes/kubelet", self.kubelet_config())?;
        write("/etc/kubernetes/kubeconfig", control_plane::connect(g)?)?;
        write("/etc/systemd/system/containerd.service", unit("containerd"))?;
        write("/etc/systemd/system/kubelet.service", unit(kubelet))?;

        start_systemd(g)?;
        beside_systemd(g, "systemctl start containerd")?;
        wait_until("containerd", secs(120), || Ok(ctr(g, "version").is_ok()))?;
        for image in ["busybox", "scx-classics"] {
            ctr(
                g,
                &format!("images import --snapshotter native /src/{STAGED}/{image}.tar"),
            )?;
        }
        beside_systemd(g, "systemctl start kubelet").map(drop)
    }
}

pub fn ctr(g: &Guest, words: &str) -> Result<String> {
    beside_systemd(g, &format!("ctr -n k8s.io {words}"))
}

/// Starts a static pod, which the kubelet names `NAME-node`. Each container has a CPU request.
pub fn start_pod(namespace: &str, name: &str, requests: &[&str]) -> Result<()> {
    let container = |(index, request)| {
        serde_json::json!({
            "name": format!("app{index}"), "image": "localhost/busybox:1",
            "args": ["sh", "-c", "busybox sleep 1d | while :; do read -t 1 || :; done"],
            "resources": {"requests": {"cpu": request}},
        })
    };
    let containers = Vec::from_iter(requests.iter().enumerate().map(container));
    let pod = serde_json::json!({
        "apiVersion": "v1", "kind": "Pod",
        "metadata": {"namespace": namespace, "name": name},
        "spec": {"containers": containers, "terminationGracePeriodSeconds": 1},
    });
    write("/tmp/pod", pod)?;
    Ok(std::fs::rename(
        "/tmp/pod",
        format!("/etc/kubernetes/manifests/{name}"),
    )?)
}
