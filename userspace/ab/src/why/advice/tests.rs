//! Advice on a made-up host of four CPUs, for `/apps/web`.

use std::process::Command;

use super::*;
use crate::why::finding::Scene;

const TRIAL: &str = "--bench 'scx_ab why --unit=web.service --number' --bench-prints \
                     --better lower --blocks 8 --washout 1s --out trial";

fn finding(kind: Kind, cgroups: &[(&str, f64)]) -> Finding {
    let cause = |&(cgroup, share_pct): &(&str, f64)| Cause {
        kind,
        share_pct,
        cgroup: Some(cgroup.into()),
        label: None,
        comm: Some("a) b".into()),
    };
    Finding {
        tail_mean_us: Some(3000.0),
        waiting_pct: 50.0,
        causes: cgroups.iter().map(cause).collect(),
        scene: Scene {
            home: Some("/apps/web".into()),
            pid: 7,
            used_cpus: 4.0,
            rivals: Vec::from_iter(cgroups.iter().map(|&(path, share)| (path.into(), share))),
            by_cpu: [((kind, 1), 98.0), ((kind, 2), 2.0)].into(),
            ..Scene::default()
        },
        ..Finding::default()
    }
}

/// `files` are under `/sys/fs/cgroup`, unless they are in `/proc`, `/sys` or `/boot`.
fn advise(scheduler: Scheduler, files: &[(&str, &str)], finding: &Finding) -> Advice {
    let root = tempfile::tempdir().unwrap();
    for (file, text) in files {
        let is_whole = ["/proc/", "/sys/", "/boot/"]
            .iter()
            .any(|top| file.starts_with(top));
        let place = if is_whole { "" } else { host::CGROUPS };
        let path = root.path().join(format!(".{place}{file}"));
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, text).unwrap();
    }
    let advisor = Advisor {
        root: root.path().into(),
        scheduler,
        program: "scx_eevdf".into(),
        cpus: vec![0, 1, 2, 3],
        measure: words_of("--number"),
        out: "trial".into(),
    };
    let subject = Subject {
        name: "web".into(),
        option: "--unit=web.service".into(),
        cgroup: None,
    };
    advisor.advise(finding, &subject)
}

fn command(files: &[(&str, &str)], finding: &Finding) -> String {
    let advice = advise(Scheduler::Kernel, files, finding);
    advice.command.unwrap_or_default()
}

fn trial(arm: &str) -> String {
    format!("scx_ab run --arm current --arm '/sys/fs/cgroup{arm} current' {TRIAL}")
}

#[test]
fn a_rival_is_made_idle_where_it_meets_the_subject() {
    let files = [("/batch/cpu.idle", "0"), ("/apps/cron/cpu.idle", "0")];
    let cousins = finding(
        Kind::Behind,
        &[("/batch/a", 50.0), ("/batch/b", 45.0), ("/x", 5.0)],
    );
    assert_eq!(command(&files, &cousins), trial("/batch/cpu.idle=1"));
    let sibling = finding(Kind::Behind, &[("/apps/cron/job", 100.0)]);
    assert_eq!(command(&files, &sibling), trial("/apps/cron/cpu.idle=1"));

    let foreign = advise(Scheduler::Foreign, &files, &sibling)
        .command
        .unwrap();
    assert!(
        foreign.contains("cpu.idle=1 kernel' --take-over"),
        "{foreign}"
    );
    // It is idle already, or has no cpu controller.
    for files in [&[("/apps/cron/cpu.idle", "1")][..], &[]] {
        assert!(command(files, &sibling).contains("--arm scx_ule"));
        assert_eq!(
            advise(Scheduler::KernelAlone, files, &sibling).command,
            None
        );
    }
}

#[test]
fn no_rival_is_made_idle_under_lazy_preemption() {
    let found = finding(Kind::Behind, &[("/batch.slice", 100.0)]);
    let (control, lazy) = (("/batch.slice/cpu.idle", "0"), (PREEMPT, "full (lazy) "));
    let plain = trial("/batch.slice/cpu.idle=1");
    let both = plain.replace("'/sys/fs", &format!("'{PREEMPT}=full /sys/fs"));
    assert_eq!(command(&[control, lazy], &found), both);
    assert_eq!(command(&[control, (PREEMPT, "(full) lazy")], &found), plain);
    assert_eq!(
        advise(Scheduler::Ours, &[control, lazy], &found).command,
        Some(plain.clone())
    );
    // Neither systemd's change nor a kernel without debugfs can have both.
    assert!(command(&[lazy], &found).contains("--arm scx_ule"));
    for (line, config, is_lazy) in [
        ("ro preempt=lazy", "", true),
        ("ro", "CONFIG_PREEMPT_LAZY=y", true),
        ("preempt=lazy preempt=full", "CONFIG_PREEMPT_LAZY=y", false),
        ("ro", "# CONFIG_PREEMPT_LAZY is not set", false),
    ] {
        let release = ("/proc/sys/kernel/osrelease", "7.3");
        let files = [
            control,
            release,
            ("/proc/cmdline", line),
            ("/boot/config-7.3", config),
        ];
        assert_eq!(command(&files, &found) != plain, is_lazy, "{line} {config}");
    }
}

#[test]
fn a_latency_rule_is_tried_for_a_subject_within_its_share() {
    let using = |cpus, rivals: &[_]| {
        let mut found = finding(Kind::Behind, rivals);
        found.scene.used_cpus = cpus;
        found
    };
    let rule = "--arm 'scx_eevdf --rule unit=web.service:latency=200us'";
    let (batch, idle) = (("/batch", 90.0), ("/batch/cpu.idle", "0"));
    let mut light = using(0.1, &[batch]);
    let both = trial("/batch/cpu.idle=1").replace("--bench ", &format!("{rule} --bench "));
    assert_eq!(command(&[idle], &light), both);
    let alone = format!("scx_ab run --arm current {rule} --take-over {TRIAL}");
    assert_eq!(advise(Scheduler::Ours, &[], &light).command, Some(alone));
    assert_eq!(advise(Scheduler::KernelAlone, &[], &light).command, None);

    // Its share is 2 CPUs; 1 against a cgroup that weighs three times as much, or with a sibling.
    let heavy = ("/batch/cpu.weight", "300");
    let (alone, with_sibling) = (
        &[batch, ("/batch/b", 5.0)][..],
        &[batch, ("/apps/cron", 5.0)][..],
    );
    for (files, rivals, share) in [
        (&[][..], alone, 2.0),
        (&[heavy], alone, 1.0),
        (&[], with_sibling, 1.0),
    ] {
        let is_tried = |part: f64| command(files, &using(part * share, rivals)).contains(rule);
        assert!(is_tried(0.7) && !is_tried(0.9), "{files:?} {rivals:?}");
    }

    light.scene.home = Some("/user.slice/user@7.service/web.service".into());
    assert!(command(&[], &light).contains("cgroup=/user.slice/user@7.service/web.service:latency"));
    light.tail_mean_us = Some(300.0);
    assert!(!command(&[idle], &light).contains("latency="));
    let mut crowded = finding(Kind::Own, &[("/apps/web", 100.0)]);
    crowded.scene.used_cpus = 0.1;
    assert!(!command(&[], &crowded).contains("latency="));
}

#[test]
fn systemd_is_asked_where_the_cpu_controller_is_off() {
    let mut found = finding(Kind::Behind, &[("/system.slice/batch.service", 100.0)]);
    found.scene.home = Some("/system.slice/web.service".into());
    let asked = "systemctl set-property --runtime -- batch.service CPUWeight=idle";
    assert_eq!(command(&[], &found), asked);
}

#[test]
fn a_crowd_is_outweighed() {
    let paths = Vec::from_iter((0..10).map(|n| format!("/job{n}")));
    let crowd = Vec::from_iter(paths.iter().map(|path| (path.as_str(), 10.0)));
    for rivals in [&crowd[..], &[("/", 100.0)]] {
        let command = command(
            &[("/apps/cpu.weight", "100")],
            &finding(Kind::Behind, rivals),
        );
        assert_eq!(command, trial("/apps/cpu.weight=10000"));
    }
}

#[test]
fn busy_cpus_are_avoided_by_whatever_confines_the_subject() {
    let status = ("/proc/7/status", "Name:\tweb\nCpus_allowed_list:\t1-2\n");
    let cpuset = |cpus| {
        [
            status,
            ("/apps/cpuset.cpus", cpus),
            ("/apps/cpuset.cpus.effective", cpus),
        ]
    };
    for kind in [Kind::Realtime, Kind::Interrupts] {
        let found = finding(kind, &[("/", 100.0)]);
        assert_eq!(
            command(&cpuset("1-2"), &found),
            trial("/apps/cpuset.cpus=0,2,3")
        );
        assert_eq!(command(&cpuset("0-3"), &found), "taskset -a -p -c 0,2,3 7");
    }
    let mut crowded = finding(Kind::Own, &[("/apps/web", 100.0)]);
    assert!(command(&cpuset("1-2"), &crowded).contains("--arm scx_ule"));
    crowded.idle_forbidden_pct = 90.0;
    assert_eq!(
        command(&cpuset("1-2"), &crowded),
        trial("/apps/cpuset.cpus=0,1,2,3")
    );
}

#[test]
fn a_real_time_task_on_every_cpu_is_found() {
    let mut found = finding(Kind::Realtime, &[("/rt", 100.0)]);
    found.scene.by_cpu = (0..4).map(|cpu| ((Kind::Realtime, cpu), 25.0)).collect();
    let stat = |priority| {
        format!(
            "8 (a) b) S 1 8 8 0 -1 64 0 0 0 0 5 5 0 0 {priority}{}",
            " 0".repeat(34)
        )
    };
    let files = [
        ("/rt/cgroup.threads", "8\n9\n"),
        ("/proc/8/stat", &stat(20)),
        ("/proc/9/stat", &stat(-51)),
    ];
    assert_eq!(command(&files, &found), "chrt -o -p 0 9");
}

#[test]
fn little_waiting_needs_no_remedy() {
    for (waiting_pct, tail_mean_us) in [(1.0, 3000.0), (50.0, 20.0)] {
        let found = Finding {
            waiting_pct,
            tail_mean_us: Some(tail_mean_us),
            ..finding(Kind::Behind, &[("/batch", 100.0)])
        };
        let advice = advise(Scheduler::Kernel, &[("/batch/cpu.idle", "0")], &found);
        assert!(
            advice.text.starts_with("Scheduling is not your problem") && advice.command.is_none()
        );
    }
}

#[test]
fn a_tenant_s_name_stays_one_word_or_is_left_out() {
    let lift = |name: &str| {
        let cgroup = format!("/{name}");
        let limit = format!("{cgroup}/cpu.max");
        command(
            &[(&limit, "1000 50000")],
            &finding(Kind::Throttled, &[(&cgroup, 100.0)]),
        )
    };
    for name in ["a b", "it's", "$(echo x)`echo y`", "a\\x2db\";!#"] {
        let script = format!("scx_ab() {{ printf %s \"$5\"; }}; {}", lift(name));
        let arm = Command::new("sh")
            .args(["-c", &script])
            .output()
            .unwrap()
            .stdout;
        let words = shlex::split(&String::from_utf8(arm).unwrap()).unwrap();
        assert_eq!(
            words,
            [
                &format!("/sys/fs/cgroup/{name}/cpu.max=max 50000"),
                "current"
            ]
        );
    }
    assert!(lift("*").contains("/sys/fs/cgroup/[*]/cpu.max"));
    for name in ["cgroup.kill=1", "a\x1b[2J", "a\u{202e}b"] {
        assert_eq!(lift(name), "", "{name}");
    }
}
