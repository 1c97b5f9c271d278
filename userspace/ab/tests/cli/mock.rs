//! A made-up host: `/proc`, `/sys` and `/run` in a folder, and a thread that plays sched_ext.
//!
//! A FIFO stands for the BPF link. A scheduler is attached from the moment `scx_mock` writes its
//! name there until the last process that holds it open has gone, however it went.

use std::fs::{self, File};
use std::io::{BufRead, BufReader};
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};
use std::{env, thread};

use serde_json::Value;

/// 100 under the kernel's scheduler; 110 under `fast`, 90 under `slow`; always with a little noise.
pub const METRIC: &str = "case $(cat sys/kernel/sched_ext/root/ops) in fast) n=110;; slow) n=90;; \
                          *) n=100;; esac; echo x >>reads; echo $n.0$(($(wc -l <reads) * 7 % 10))";

pub struct Host {
    dir: tempfile::TempDir,
    /// The process id and name of every scheduler that has attached.
    attachments: Arc<Mutex<Vec<(i32, String)>>>,
}

/// `None` once the test is over and its folder gone.
fn put(path: &Path, text: &str) -> Option<()> {
    // Like a file in sysfs, it is never seen half written.
    let draft = path.with_extension("draft");
    fs::write(&draft, text)
        .and_then(|()| fs::rename(draft, path))
        .ok()
}

fn play_kernel(root: &Path, attachments: &Mutex<Vec<(i32, String)>>) -> Option<()> {
    let sysfs = root.join("sys/kernel/sched_ext");
    loop {
        let mut link = BufReader::new(File::open(root.join("link")).ok()?).lines();
        let Some(Ok(line)) = link.next() else {
            continue;
        };
        let (pid, name) = line.split_once(' ')?;
        let process = root.join("proc").join(pid);
        for dir in [
            &process,
            &process.join("fd"),
            &process.join("fdinfo"),
            &sysfs.join("root"),
        ] {
            fs::create_dir(dir).ok()?;
        }
        put(
            &process.join("fdinfo/9"),
            "link_type:\tstruct_ops\nmap_id:\t7\n",
        )?;
        put(
            &process.join("cgroup"),
            &fs::read_to_string(root.join("cgroup")).unwrap_or("0::/\n".into()),
        )?;
        symlink("anon_inode:bpf_link", process.join("fd/9")).ok()?;
        for file in ["cmdline", "environ", "stat", "status", "exe", "cwd"] {
            let real = Path::new("/proc").join(pid).join(file);
            symlink(fs::read_link(&real).unwrap_or(real), process.join(file)).ok()?;
        }
        let count = {
            let mut attachments = attachments.lock().unwrap();
            attachments.push((pid.parse().ok()?, name.into()));
            attachments.len()
        };
        put(&sysfs.join("root/ops"), name)?;
        put(&sysfs.join("enable_seq"), &count.to_string())?;
        put(&sysfs.join("state"), "enabled")?;
        link.next();
        drop(link);
        fs::remove_dir_all(process).ok()?;
        fs::remove_dir_all(sysfs.join("root")).ok()?;
        put(&sysfs.join("state"), "disabled")?;
    }
}

/// The limit only turns a hang into a failure; nothing is asserted about speed.
#[track_caller]
pub fn eventually(what: &str, mut holds: impl FnMut() -> bool) {
    let started = Instant::now();
    while !holds() {
        assert!(
            started.elapsed() < Duration::from_secs(60),
            "still waiting for {what}"
        );
        thread::sleep(Duration::from_millis(10));
    }
}

pub fn signal(pid: i32, signal: i32) {
    // SAFETY: takes no pointers.
    assert_eq!(unsafe { libc::kill(pid, signal) }, 0);
}

impl Host {
    pub fn new() -> Self {
        let host = Self {
            dir: tempfile::tempdir().unwrap(),
            attachments: Arc::default(),
        };
        for (file, text) in [
            ("state", "disabled"),
            ("enable_seq", "0"),
            ("hotplug_seq", "0"),
            ("switch_all", "1"),
        ] {
            host.write(&format!("sys/kernel/sched_ext/{file}"), text);
        }
        host.write("proc/sys/kernel/hostname", "web1");
        host.write("proc/sys/kernel/osrelease", "6.18.0");
        host.write("proc/vmstat", "pgfault 9\npgmajfault 4\n");
        host.shell("mkfifo link never; mkdir bin");
        let (root, attachments) = (host.path(""), host.attachments.clone());
        thread::spawn(move || play_kernel(&root, &attachments));
        host
    }

    pub fn path(&self, relative: &str) -> PathBuf {
        self.dir.path().join(relative)
    }

    pub fn write(&self, relative: &str, text: &str) {
        fs::create_dir_all(self.path(relative).parent().unwrap()).unwrap();
        put(&self.path(relative), text).unwrap();
    }

    pub fn read(&self, relative: &str) -> String {
        String::from_utf8_lossy(&fs::read(self.path(relative)).unwrap_or_default()).into()
    }

    pub fn command(&self, program: &str) -> Command {
        let mocks = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/cli");
        let path = format!(
            "{}:{mocks}:{}",
            self.path("bin").display(),
            env::var("PATH").unwrap()
        );
        let mut command = Command::new(program);
        command
            .current_dir(self.path(""))
            .env("PATH", path)
            .env("SCX_AB_TEST_ROOT", self.path(""));
        command
            .env("SCX_AB", env!("CARGO_BIN_EXE_scx_ab"))
            .stdin(Stdio::null());
        command
    }

    pub fn shell(&self, script: &str) {
        assert!(
            self.command("sh")
                .args(["-c", script])
                .status()
                .unwrap()
                .success(),
            "{script}"
        );
    }

    /// `line` is shell words. `$METRIC` is [`METRIC`], and `$QUICK` a plan of short periods.
    pub fn start(&self, line: &str) -> Running {
        self.start_after(":", line)
    }

    pub fn start_after(&self, prelude: &str, line: &str) -> Running {
        let mut command = self.command("sh");
        command
            .args(["-c", &format!("{prelude}; exec \"$SCX_AB\" {line}")])
            .env("METRIC", METRIC);
        command.env(
            "QUICK",
            "--period 100ms --washout 0s --better higher --out out",
        );
        Running(Some(
            command
                .stdout(Stdio::piped())
                .stderr(Stdio::piped())
                .spawn()
                .unwrap(),
        ))
    }

    pub fn ab(&self, line: &str) -> Ended {
        self.start(line).end()
    }

    pub fn report(&self, dirs: &str) -> Value {
        serde_json::from_str(
            &self
                .ab(&format!("report --json {dirs}"))
                .expect(0, "")
                .stdout,
        )
        .unwrap()
    }

    pub fn records(&self, kind: &str) -> Vec<Value> {
        let text = self.read("out/results.jsonl");
        let records = text
            .lines()
            .filter_map(|line| serde_json::from_str::<Value>(line).ok());
        records.filter(|record| record["record"] == kind).collect()
    }

    /// The name of the attached scheduler, or `kernel`.
    pub fn running(&self) -> String {
        match self.read("sys/kernel/sched_ext/state").as_str() {
            "disabled" => "kernel".into(),
            _ => self.read("sys/kernel/sched_ext/root/ops"),
        }
    }

    /// Waits for `name` to attach, and returns its process id.
    pub fn await_scheduler(&self, name: &str) -> i32 {
        eventually(name, || self.running() == name);
        self.attachments
            .lock()
            .unwrap()
            .iter()
            .rfind(|(_, ops)| ops == name)
            .unwrap()
            .0
    }

    pub fn times_loaded(&self, name: &str) -> usize {
        self.attachments
            .lock()
            .unwrap()
            .iter()
            .filter(|(_, ops)| ops == name)
            .count()
    }
}

impl Drop for Host {
    fn drop(&mut self) {
        // Ends any scx_mock that is left.
        if let Ok(mut never) = File::options()
            .read(true)
            .write(true)
            .open(self.path("never"))
        {
            let _ = std::io::Write::write_all(&mut never, b"\n\n\n");
        }
    }
}

pub struct Running(Option<Child>);

impl Running {
    pub fn signal(&self, number: i32) {
        signal(self.0.as_ref().unwrap().id() as i32, number);
    }

    pub fn end(mut self) -> Ended {
        let output = self.0.take().unwrap().wait_with_output().unwrap();
        let text = |bytes| String::from_utf8(bytes).unwrap();
        Ended {
            status: output.status.code(),
            stdout: text(output.stdout),
            stderr: text(output.stderr),
        }
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        if let Some(child) = &mut self.0 {
            let _ = child.kill().and_then(|()| child.wait());
        }
    }
}

pub struct Ended {
    status: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Ended {
    #[track_caller]
    pub fn expect(self, status: i32, words: &str) -> Self {
        let said = format!("{}{}", self.stderr, self.stdout);
        assert!(
            self.status == Some(status) && said.contains(words),
            "status {:?}, wanted `{words}` in:\n{said}",
            self.status
        );
        self
    }
}
