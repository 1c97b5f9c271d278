//! Kubernetes's control plane. It runs on the host's loopback, as emulating it would take minutes.
//! The guest reaches it through a tunnel, and has `kubectl` run there.

use std::fs::{self, File};
use std::net::{Ipv4Addr, Shutdown, SocketAddr, TcpListener, TcpStream};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command};
use std::{io, thread};

use scx_tests::prelude::*;
use scx_tests::{Output, cache_folder};

/// The guest's port to which the host connects in advance: a guest cannot connect to the host.
pub const TUNNEL_PORT: u16 = 6444;
const GUEST_API: &str = "127.0.0.1:6443";

fn kubeconfig(server: &str, token: &str) -> String {
    let cluster = serde_json::json!({"server": format!("https://{server}"), "insecure-skip-tls-verify": true});
    let config = serde_json::json!({
        "apiVersion": "v1", "kind": "Config", "current-context": "test",
        "clusters": [{"name": "test", "cluster": cluster}],
        "users": [{"name": "test", "user": {"token": token}}],
        "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}],
    });
    config.to_string()
}

fn splice(a: TcpStream, b: TcpStream) -> io::Result<()> {
    for (mut from, mut to) in [(a.try_clone()?, b.try_clone()?), (b, a)] {
        thread::spawn(move || {
            let _ = io::copy(&mut from, &mut to);
            let _ = to.shutdown(Shutdown::Both);
        });
    }
    Ok(())
}

/// In the guest: opens its end of the tunnel, and returns a kubeconfig that leads through it.
pub fn connect(g: &Guest) -> Result<String> {
    let clients = TcpListener::bind(GUEST_API)?;
    let spares = TcpListener::bind((Ipv4Addr::UNSPECIFIED, TUNNEL_PORT))?;
    thread::spawn(move || {
        let mut pairs = clients.incoming().zip(spares.incoming());
        pairs.try_for_each(|(client, spare)| splice(client?, spare?))
    });
    g.signal_host("ready");
    g.wait_for_host().context("the control plane did not start")
}

/// In the guest: runs `kubectl` with these shell words, in the checkout and our namespace.
pub fn kubectl(g: &Guest, words: &str) -> Result<String> {
    g.signal_host(words);
    let answer = g.wait_for_host().context("the host's half has ended")?;
    serde_json::from_str::<Result<String, String>>(&answer)?.map_err(anyhow::Error::msg)
}

struct ControlPlane {
    programs: PathBuf,
    folder: tempfile::TempDir,
    servers: Vec<Child>,
    api: SocketAddr,
    token: String,
}

fn free_address() -> Result<SocketAddr> {
    Ok(TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?.local_addr()?)
}

impl ControlPlane {
    fn start() -> Result<Self> {
        let mut plane = Self {
            programs: cache_folder()?.join("tools/kubernetes/conda/bin"),
            folder: tempfile::tempdir()?,
            servers: Vec::new(),
            api: free_address()?,
            token: read("/proc/sys/kernel/random/uuid")?,
        };
        let (folder, api, token) = (plane.folder.path(), plane.api, &plane.token);
        fs::write(
            folder.join("tokens"),
            format!("{token},admin,admin,system:masters\n"),
        )?;
        fs::write(
            folder.join("kubeconfig"),
            kubeconfig(&api.to_string(), token),
        )?;
        let mut openssl = Command::new("openssl");
        Output::of(openssl.args(["genrsa", "-out", "key"]).current_dir(folder))?.success()?;

        let (etcd, peers, port) = (free_address()?, free_address()?, api.port());
        plane.spawn(&format!(
            "etcd --listen-client-urls=http://{etcd} --advertise-client-urls=http://{etcd} \
             --listen-peer-urls=http://{peers}"
        ))?;
        plane.spawn(&format!(
            "kube-apiserver --etcd-servers=http://{etcd} --bind-address=127.0.0.1 --secure-port={port} \
             --advertise-address=127.0.0.1 --endpoint-reconciler-type=none --cert-dir=. \
             --token-auth-file=tokens --authorization-mode=RBAC --service-cluster-ip-range=10.96.0.0/24 \
             --service-account-issuer=test --service-account-key-file=key \
             --service-account-signing-key-file=key"
        ))?;
        let ready = wait_until("the API server", secs(120), || {
            sleep(secs(1));
            Ok(plane.kubectl("get --raw /readyz").is_ok())
        });
        ready.with_context(|| read(plane.folder.path().join("log")).unwrap_or_default())?;
        let common = "--kubeconfig=kubeconfig --leader-elect=false --secure-port=0";
        plane.spawn(&format!("kube-scheduler {common}"))?;
        plane.spawn(&format!(
            "kube-controller-manager {common} --controllers=daemonset-controller,serviceaccount-controller"
        ))?;
        Ok(plane)
    }

    fn spawn(&mut self, line: &str) -> Result<()> {
        let (program, args) = line.split_once(' ').context("no arguments")?;
        let log = File::options()
            .create(true)
            .append(true)
            .open(self.folder.path().join("log"))?;
        let mut command = Command::new(self.programs.join(program));
        command
            .args(args.split_whitespace())
            .current_dir(&self.folder);
        // SAFETY: the call takes no pointers. It ends the server if the harness is killed.
        unsafe {
            command.pre_exec(|| {
                libc::prctl(libc::PR_SET_PDEATHSIG, libc::SIGKILL);
                Ok(())
            })
        };
        self.servers
            .push(command.stdout(log.try_clone()?).stderr(log).spawn()?);
        Ok(())
    }

    fn kubectl(&self, words: &str) -> Result<String> {
        let mut shell = Command::new("sh");
        shell.args(["-c", &format!("\"$0\" -n scx-classics {words}")]);
        shell.arg(self.programs.join("kubectl"));
        shell.current_dir(Path::new(env!("CARGO_MANIFEST_DIR")).join(".."));
        shell.env("HOME", self.folder.path());
        Output::of(shell.env("KUBECONFIG", self.folder.path().join("kubeconfig")))?.success()
    }
}

impl Drop for ControlPlane {
    fn drop(&mut self) {
        for server in &mut self.servers {
            let _ = server.kill();
            let _ = server.wait();
        }
    }
}

/// The host's half of a scenario.
pub fn serve(links: &mut [Link]) -> Result<()> {
    let (link, plane) = (&links[0], ControlPlane::start()?);
    link.wait()?;
    let (guest, api) = (link.address(), plane.api);
    // It ends with the guest.
    thread::spawn(move || -> io::Result<()> {
        loop {
            let spare = TcpStream::connect(guest)?;
            // A client speaks first.
            if spare.peek(&mut [0])? == 0 {
                return Ok(());
            }
            splice(spare, TcpStream::connect(api)?)?;
        }
    });
    link.signal(&kubeconfig(GUEST_API, &plane.token))?;
    while let Ok(words) = link.wait() {
        let answer = plane.kubectl(&words).map_err(|error| error.to_string());
        link.signal(&serde_json::to_string(&answer)?)?;
    }
    Ok(())
}
