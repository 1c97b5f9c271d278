use std::fs;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use proptest::prelude::*;

use super::testing::{MACHINE, POLICY, eventually, layer, schema, tuner};
use super::{Layers, Machine, Rule, config, edit};
use crate::exit::Status;
use crate::housekeeper::Housekeeper;
use crate::sys::Inotify;
use crate::tuner::{Basis, Term, Tuner};

fn value(tuner: &Tuner, name: &str) -> i64 {
    tuner.report().settings[name].value.as_i64().unwrap()
}

fn rules(tuner: &Tuner) -> String {
    Vec::from_iter(tuner.report().rules.into_iter().map(|r| r.rule)).join(" ")
}

fn set(tuner: &mut Tuner, words: &str) -> anyhow::Result<String> {
    let outcome = tuner.set(layer(words), Term::default(), "")?;
    let changes = outcome.changes.iter().map(ToString::to_string);
    Ok(Vec::from_iter(changes.chain(outcome.warnings.clone())).join("; "))
}

fn lease(connection: u64) -> Term {
    Term {
        connection: Some(connection),
        duration: None,
    }
}

#[track_caller]
fn assert_refused<T: std::fmt::Debug>(result: anyhow::Result<T>, words: &str) {
    let error = result.unwrap_err();
    let message = format!("{error:#}");
    assert!(
        message.contains(words) && !message.contains('\n'),
        "{message}"
    );
    assert_eq!(Status::of(&error), Status::Invalid);
}

#[test]
fn each_layer_overrides_the_one_before() {
    let (mut t, _) = tuner(Layers::default(), None);
    assert_eq!(
        set(&mut t, "preset=server").unwrap(),
        "slice-us: 4000 -> 9000; bias: 0 -> -3; preset: none -> server"
    );
    t.replace_file(layer("quantum_us=500"), false).unwrap();
    assert_eq!(value(&t, "slice-us"), 500);

    let (file, flags) = (layer("slice-us=500 bias=1"), layer("slice-us=600"));
    let (mut t, _) = tuner(
        Layers {
            file,
            flags,
            ..Layers::default()
        },
        None,
    );
    assert_eq!(set(&mut t, "slice-us=700").unwrap(), "slice-us: 600 -> 700");
    let duration = Some(Duration::from_secs(60));
    t.set(
        layer("slice-us=800"),
        Term {
            duration,
            connection: None,
        },
        "",
    )
    .unwrap();
    assert!(
        set(&mut t, "slice-us=900")
            .unwrap()
            .contains("when the temporary change")
    );
    t.replace_file(layer("slice-us=501"), false).unwrap();
    t.expire(Instant::now()).unwrap();
    assert_eq!((value(&t, "slice-us"), value(&t, "bias")), (800, 0));
    t.expire(t.next_expiry().unwrap()).unwrap();
    assert_eq!(value(&t, "slice-us"), 900);
    t.reset(&["slice-us".into()], Basis::Defaults, "").unwrap();
    assert_eq!(
        set(&mut t, "mode=CLASSIC").unwrap(),
        "mode: fixed -> classic; slice-us: 4000 -> 100000"
    );
}

#[test]
fn a_refused_or_failed_update_changes_nothing() {
    let (mut t, published) = tuner(
        Layers {
            flags: layer("queues=2"),
            ..Layers::default()
        },
        None,
    );
    let before = t.report();
    assert_refused(set(&mut t, "bias=5 floor-us=5000"), "floor-us exceeds");
    assert_refused(set(&mut t, "bias=5 queues=3"), "queues are made once");
    assert_refused(set(&mut t, "bias=5 -uid=1"), "no rule uid=1");
    assert_refused(
        t.reset(&["queues".into()], Basis::Defaults, ""),
        "queues are made once",
    );
    assert_refused(
        t.reset(&["slise".into()], Basis::Defaults, ""),
        "nearest is slice-us",
    );
    t.reset(&[], Basis::Defaults, "").unwrap();
    published.lock().unwrap().broken = true;
    assert!(set(&mut t, "bias=5").is_err());
    assert_eq!(t.report(), before);

    published.lock().unwrap().broken = false;
    set(&mut t, "floor-us=5000 slice-us=6000 uid=1:iso=on").unwrap();
    assert_eq!(
        published.lock().unwrap().history.len(),
        2,
        "one update is published once"
    );
}

#[test]
fn there_is_always_something_valid_to_revert_to() {
    let (mut t, _) = tuner(Layers::default(), None);
    t.set(layer("slice-us=9000"), lease(1), "").unwrap();
    assert_refused(
        set(&mut t, "floor-us=8000"),
        "once the temporary changes end",
    );
    t.set(layer("floor-us=8000"), lease(2), "").unwrap();
    t.release(1).unwrap();
    assert_eq!((value(&t, "slice-us"), value(&t, "floor-us")), (4000, 0));
}

#[test]
fn defaults_follow_the_machine_unless_that_contradicts_the_operator() {
    let (mut t, published) = tuner(Layers::default(), None);
    set(&mut t, "floor-us=2000").unwrap();
    for (online_cpus, slice) in [(3, 3000), (1, 3000), (500, 100_000)] {
        let machine = Machine {
            online_cpus,
            ..MACHINE
        };
        t.retarget(Box::new(published.clone()), machine).unwrap();
        assert_eq!(
            (value(&t, "slice-us"), value(&t, "floor-us")),
            (slice, 2000)
        );
    }
}

#[test]
fn rules_are_replaced_in_place_and_added_last() {
    let file = layer("uid=1:slice=1ms uid=2:slice=2ms");
    let (mut t, _) = tuner(
        Layers {
            file: file.clone(),
            ..Layers::default()
        },
        None,
    );
    set(&mut t, "uid=3:iso=on uid=1:slice=1500us").unwrap();
    assert_eq!(rules(&t), "uid=1:slice=1500us uid=2:slice=2ms uid=3:iso=on");
    assert!(
        set(&mut t, "-uid=1 uid=1:slice=1500us")
            .unwrap()
            .starts_with("rule order")
    );
    set(&mut t, "-uid=2").unwrap();
    t.replace_file(file, false).unwrap();
    assert_eq!(rules(&t), "uid=3:iso=on uid=1:slice=1500us");

    let many = Vec::from_iter((10..520).map(|uid| format!("uid={uid}:iso=on")));
    set(&mut t, &many.join(" ")).unwrap();
    assert_refused(set(&mut t, "uid=4:iso=on"), "512 rules at most");
}

#[test]
fn the_rule_grammar() {
    let rule = Rule::parse(&POLICY, "COMM=kworker/0:1:Slice = 1.5MS, iso=off").unwrap();
    assert_eq!(rule.matcher.to_string(), "comm=kworker/0:1");
    assert_eq!(rule.values, [Some(1_500_000), Some(0), None]);
    assert_eq!(layer("cgroup=//a/b*/:iso=on"), layer("cgroup=/a/b*:iso=on"));
    for (text, cause) in [
        ("comm=x", "MATCH:KEY=VALUE"),
        ("comm=x:", "at least one key"),
        ("comm=x:slice=500", "with its unit"),
        ("comm=x:slice=999999999999999999999h", "from 100us to 100ms"),
        ("comm=x:slise=1ms", "nearest is slice"),
        ("comm=x:iso=on,iso=off", "twice"),
        ("comm=x:iso=on,slice=1ms", "iso has no slice"),
        ("comm=sixteen-letters!:iso=on", "15 bytes"),
        ("comm=a\nb:iso=on", "printable"),
        ("uid=root:iso=on", "id -u"),
        ("pid=0:iso=on", "from 1"),
        ("user=1:iso=on", "cgroup=GLOB"),
        ("comm=sixteen-letters!*:iso=on", "15 bytes"),
        ("unit=/system.slice/a:iso=on", "takes cgroup="),
        ("unit=backup.timer:iso=on", "has no tasks"),
        ("pod=api-*:iso=on", "NAMESPACE/NAME"),
        ("comm=x:slice-us=500", "nearest is slice"),
        ("cgroup=web:iso=on", "start with /"),
        ("cgroup=/sys/fs/cgroup/web:iso=on", "without /sys"),
        ("cgroup=/a/../b:iso=on", ".."),
        ("cgroup=/[a:iso=on", "not a glob"),
    ] {
        assert_refused(Rule::parse(&POLICY, text), cause);
    }
}

#[test]
fn a_file_reads_the_same_however_it_was_saved() {
    let text =
        "# é\nSlice_US = 5_000\nhistograms = true\n\n[[rule]]\nmatch = 'comm=é'\nslice = '1ms'\n";
    let utf16 = format!("\u{feff}{text}");
    let utf16 = Vec::from_iter(utf16.encode_utf16().flat_map(u16::to_le_bytes));
    let marked = format!("\u{feff}{}", text.replace('\n', "\r\n"));
    for bytes in [
        text.as_bytes(),
        marked.as_bytes(),
        &utf16,
        &[b"# \xe9\n", text.as_bytes()].concat(),
    ] {
        let expected = layer("slice-us=5000 histograms=on comm=é:slice=1ms");
        assert_eq!(config::parse(&schema(), bytes).unwrap(), expected);
    }
}

#[test]
fn a_fault_in_a_file_names_its_line() {
    for (text, cause) in [
        (
            "bias = 1\nslise-us = 5",
            "line 2: there is no setting \"slise-us\"; the nearest is slice-us",
        ),
        (
            "\n\nbias = 20",
            "line 3: bias takes a whole number from -20 to 19",
        ),
        ("slice-us = 3.000", "line 1: slice-us takes a whole number"),
        (
            "slice-us = 500\nquantum-us = 600",
            "line 2: slice-us is given twice",
        ),
        (
            "\nhistograms = on",
            "line 2: \"histograms = on\" is not TOML",
        ),
        (
            "[rule]\nmatch = 'uid=1'",
            "line 1: start each rule with [[rule]]",
        ),
        ("\n[[rule]]\niso = true", "line 2: a rule needs one match"),
        (
            "[[rule]]\nmatch = 'uid=1'\nbias = 1",
            "line 3: bias is a setting",
        ),
        (
            "rule = ['uid=1:iso=on',\n'uid=1:iso=off']",
            "line 2: two rules match uid=1",
        ),
        (
            "[[rule]]\nmatch = 'uid=1'\nslice-us = 500",
            "in a rule write slice, with the unit",
        ),
        (&format!("bias = {}", "[".repeat(100_000)), "line 1"),
    ] {
        assert_refused(config::parse(&schema(), text.as_bytes()), cause);
    }
    assert_refused(
        config::load(&schema(), "/dev/zero".as_ref()),
        "not a regular file",
    );
}

#[test]
fn written_settings_load_back_the_same() {
    let flags = layer(
        "preset=server mode=classic bias=-20 queues=8 comm=\"a\\é':slice=100001ns pid=7:iso=off",
    );
    let (before, _) = tuner(
        Layers {
            flags: flags.clone(),
            ..Layers::default()
        },
        None,
    );
    let file = config::parse(&schema(), before.report().to_toml().as_bytes()).unwrap();
    assert_eq!(file, flags);
}

#[test]
fn cgroup_rules_follow_directories_that_come_and_go() {
    let (root, inotify) = (
        tempfile::tempdir().unwrap(),
        Arc::new(Inotify::new().unwrap()),
    );
    let (mut t, published) = tuner(Layers::default(), Some((root.path(), inotify.clone())));
    assert!(
        set(&mut t, "cgroup=/web-*/app:iso=on")
            .unwrap()
            .contains("matches no cgroup")
    );
    Housekeeper::start(Arc::new(Mutex::new(t)), Some(inotify)).unwrap();
    let matched = || {
        let (_, matches) = published.lock().unwrap().history.last().cloned().unwrap();
        Vec::from_iter(matches.by_rule[&0].iter().map(|c| c.path.clone()))
    };
    for path in ["db/app", "web-1/other/app", "web-1/app/inner"] {
        fs::create_dir_all(root.path().join(path)).unwrap();
    }
    eventually(|| matched() == ["/web-1/app"]);
    fs::remove_dir_all(root.path().join("web-1/app")).unwrap();
    eventually(|| matched().is_empty());
}

fn started_with(file: &str, flags: &str) -> Tuner {
    let layers = Layers {
        file: layer(file),
        flags: layer(flags),
        ..Layers::default()
    };
    tuner(layers, None).0
}

#[test]
fn reset_returns_to_the_file_and_the_flags() {
    let mut t = started_with("bias=1 uid=1:slice=1ms", "slice-us=600 uid=2:iso=on");
    let start = t.report();
    set(&mut t, "bias=2 slice-us=700 -uid=1 uid=3:iso=on").unwrap();
    t.set(layer("floor-us=5"), lease(1), "").unwrap();
    t.reset(&["bias".into()], Basis::LastRead, "").unwrap();
    assert_eq!((value(&t, "bias"), value(&t, "slice-us")), (1, 700));
    t.reset(&[], Basis::Defaults, "").unwrap();
    assert_eq!((value(&t, "slice-us"), &*rules(&t)), (4000, ""));
    t.reset(&[], Basis::LastRead, "").unwrap();
    assert_eq!(t.report(), start);
    t.reset(&[], Basis::File(layer("bias=7")), "").unwrap();
    assert_eq!((value(&t, "bias"), &*rules(&t)), (7, "uid=2:iso=on"));
}

#[test]
fn a_save_changes_nothing_that_runs_and_names_what_a_restart_would() {
    let mut t = started_with("bias=1 uid=1:slice=1ms", "slice-us=600");
    set(&mut t, "bias=2 slice-us=700 -uid=1 uid=3:iso=on").unwrap();
    t.set(layer("bias=9"), lease(1), "").unwrap();
    let file = config::parse(&schema(), t.export(true).unwrap().toml.as_bytes()).unwrap();
    assert_eq!(file, layer("bias=2 slice-us=700 uid=3:iso=on"));
    // Someone else is quicker than the save.
    set(&mut t, "floor-us=5").unwrap();
    t.release(1).unwrap();
    let outcome = t.replace_file(file, true).unwrap();
    assert_eq!(outcome.changes, []);
    let named = Vec::from_iter(
        outcome
            .warnings
            .iter()
            .map(|w| w.split(',').next().unwrap()),
    );
    let flag = "a flag overrides the file's slice-us";
    assert_eq!(named, ["slice-us stays 700", "floor-us stays 5", flag]);
    t.replace_file(layer(""), false).unwrap();
    assert_eq!((value(&t, "bias"), &*rules(&t)), (0, ""));

    let mut t = started_with("", "slice-us=600");
    set(&mut t, "slice-us=900 floor-us=800").unwrap();
    assert_refused(t.export(true), "the next start would fail");
}

const COMMENTED: &str = "\
# Why.
Quantum_US = 5_000 # measured
bias = 1 # a guess

# First.
[[rules]]
match = 'uid=1'
slice = '1ms' # short

# Second.
[[rules]]
match = 'uid=2'
iso = true";

#[test]
fn a_rewritten_file_keeps_its_comments_and_its_spelling() {
    let wanted = layer("slice-us=5000 mode=classic uid=2:iso=off,slice=2ms comm=a:iso=on");
    let expected = "\
# Why.
Quantum_US = 5_000 # measured
# bias = 1 # a guess
mode = \"classic\"

# First.
# [[rules]]
# match = 'uid=1'
# slice = '1ms' # short

# Second.
[[rules]]
match = 'uid=2'
iso = \"off\"
slice = \"2ms\"

[[rules]]
match = \"comm=a\"
iso = \"on\"
";
    assert_eq!(
        edit::rewrite(&schema(), COMMENTED, &wanted).unwrap(),
        expected
    );
}

proptest! {
    #[test]
    fn any_file_can_be_made_to_say_anything(
        text in prop::sample::select(&[
            "",
            "# Nothing yet.",
            COMMENTED,
            "# A rule.\n[[rule]] # one\niso = 'on'\nmatch = 'uid=2'\n# The end.\n",
            "rule = [ # a list\n'uid=1:iso=on', # one\n{ match = 'uid=3', iso = false }]\nbias = 1\n",
            "rules = []\nmode = \"\"\"\nfixed\"\"\" # long\n[[rule]]\nmatch = 'uid=3'\niso = 1\n",
        ][..]),
        steps in prop::collection::vec(prop::sample::subsequence(
            &["bias=2", "slice-us=5000", "mode=fixed", "uid=1:slice=1ms", "uid=2:iso=on", "uid=3:iso=off",
              r"cgroup=/a\x2db#:iso=on"][..], 0..=7).prop_shuffle(), 1..3),
    ) {
        let mut new = text.to_owned();
        for words in steps {
            let wanted = layer(&words.join(" "));
            new = edit::rewrite(&schema(), &new, &wanted).unwrap();
            prop_assert_eq!(config::parse(&schema(), new.as_bytes()).unwrap(), wanted);
        }
        for (_, comment) in text.lines().filter_map(|line| line.split_once('#')) {
            prop_assert!(new.contains(comment), "{}", new);
        }
    }
}

#[test]
fn systemd_s_escape_means_the_same_however_it_is_quoted() {
    let expected = layer(r"cgroup=/system-a\x2db.slice:iso=on");
    for text in [
        r#"rule = ["cgroup=/system-a\x2db.slice:iso=on"]"#,
        r#"rule = [{ match = "cgroup=/system-a\x2db.slice", iso = true }]"#,
        r#"rule = [{ match = "cgroup=/system-a\\x2db.slice", iso = true }]"#,
        r#"rule = [{ match = 'cgroup=/system-a\x2db.slice', iso = true }]"#,
    ] {
        assert_eq!(
            config::parse(&schema(), text.as_bytes()).unwrap(),
            expected,
            "{text}"
        );
    }
}

#[test]
fn a_rule_without_effect_is_named() {
    let root = tempfile::tempdir().unwrap();
    fs::create_dir_all(root.path().join("pods/a")).unwrap();
    for (before, change, warning) in [
        (
            "",
            "comm=nginx,redis:iso=on",
            "comm=nginx,redis is taken as one name",
        ),
        ("", "comm=/usr/bin/nginx:iso=on", "looks like a path"),
        ("", "comm=*-fpm:iso=on", "the only wildcard"),
        ("", "comm=php-fpm*:iso=on comm=kworker/0:1:iso=on", ""),
        (
            "uid=1:iso=on uid=2:slice=1ms",
            "mode=classic",
            "uid=1 sets iso, which has no effect without --mode fixed",
        ),
        (
            "cgroup=/pods/*:iso=on",
            "cgroup=/pods/a:iso=off",
            "hidden by rule cgroup=/pods/*",
        ),
        (
            "cgroup=/pods:iso=on cgroup=/:iso=on",
            "cgroup=/pods/a:iso=off",
            "",
        ),
        (
            "cgroup=/:iso=on",
            "uid=1:iso=off",
            "uid=1 is hidden by rule cgroup=/",
        ),
        ("uid=1:iso=off,slice=1ms", "uid=1:iso=on", "loses slice=1ms"),
        ("uid=1:iso=off", "uid=1:iso=off,slice=1ms", ""),
    ] {
        let inotify = Arc::new(Inotify::new().unwrap());
        let (mut t, _) = tuner(Layers::default(), Some((root.path(), inotify)));
        set(&mut t, before).unwrap();
        let warnings = t.set(layer(change), Term::default(), "").unwrap().warnings;
        assert_eq!(
            warnings.len(),
            usize::from(!warning.is_empty()),
            "{warnings:?}"
        );
        assert!(warnings.concat().contains(warning), "{warnings:?}");
    }
}

#[test]
fn a_unit_is_found_in_any_slice_and_nowhere_else() {
    let root = tempfile::tempdir().unwrap();
    for path in [
        r"system.slice/system-a\x2db.slice/a-b@1.service",
        "system.slice/_cpu.service",
        "web.slice/nginx.service",
        "user.slice/user@1000.service/app.slice/nginx.service",
    ] {
        fs::create_dir_all(root.path().join(path)).unwrap();
    }
    let inotify = Arc::new(Inotify::new().unwrap());
    let (mut t, _) = tuner(Layers::default(), Some((root.path(), inotify)));
    set(
        &mut t,
        "unit=nginx:iso=on unit=a-b@.service:iso=on unit=cpu.service:iso=on unit=web.slice:iso=on",
    )
    .unwrap();
    let found = t
        .report()
        .rules
        .into_iter()
        .map(|rule| rule.cgroups.unwrap().join(" "));
    let expected = [
        "/web.slice/nginx.service",
        r"/system.slice/system-a\x2db.slice/a-b@1.service",
        "/system.slice/_cpu.service",
        "/web.slice",
    ];
    assert_eq!(Vec::from_iter(found), expected);
}
