//! The command line. This module defines it and reads it; `commands` acts on it.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::Result;
use clap::{Arg, ArgAction, ArgMatches, Command, value_parser};
use scx_classics_declare::{Kind, Setting};

use crate::settings::{Layer, Layers, Schema, config, reference, value};
use crate::stats::socket::MAX_INTERVAL;
use crate::{Subcommand, VERSION};

const MAX_DUMP_BYTES: i64 = 64 << 20;

pub fn command(schema: &Schema, subcommands: &[Subcommand]) -> Command {
    let verbose = flag("verbose", "Log details; twice, also libbpf's").short('v');
    Command::new(schema.program())
        .version(format!("{VERSION} (scx-classics)"))
        .about(schema.policy.about)
        .after_help(
            "Without a command it loads the scheduler, and runs until `stop`, SIGINT or SIGTERM.",
        )
        .args_conflicts_with_subcommands(true)
        .args_override_self(true)
        .max_term_width(100)
        .arg(verbose.action(ArgAction::Count).global(true))
        .args(loading_args())
        .args(statistics_args())
        .args(reading_args())
        .args(setting_args(schema))
        .subcommands([
            set_command(schema),
            Command::new("get")
                .about("Show the settings in effect; * marks those that differ from their default")
                .arg(flag("json", "Print JSON"))
                .arg(
                    flag(
                        "toml",
                        "Print a file for --config, without temporary values",
                    )
                    .conflicts_with("json"),
                ),
            Command::new("reset")
                .about("Undo live changes: return to what the configuration file and the flags say")
                .arg(flag(
                    "defaults",
                    "Return to the defaults instead, without the file's rules",
                ))
                .arg(
                    Arg::new("names")
                        .value_name("NAME")
                        .num_args(0..)
                        .help("A setting, or \"rules\" [default: everything]"),
                ),
            Command::new("diff")
                .about(
                    "Show how the settings differ from the file and the flags; status 1 if they do",
                )
                .arg(flag("json", "Print JSON")),
            Command::new("save")
                .about(
                    "Write the lasting settings into the configuration file, keeping its comments",
                )
                .arg(
                    Arg::new("file")
                        .value_name("FILE")
                        .value_parser(value_parser!(PathBuf))
                        .help("Another file, which also gets the flags' values"),
                ),
            Command::new("reload")
                .about("Read the configuration file again, and name what stays as it was"),
            Command::new("stop").about("Detach the scheduler, and wait until it has ended"),
            Command::new("check")
                .about("Verify the BPF without attaching it, and list what would change here")
                .arg(flag("json", "Print JSON"))
                // So that a whole command line can be checked.
                .args(statistics_args().map(|arg| arg.hide(true)))
                .args(loading_args())
                .args(setting_args(schema)),
            Command::new("describe").about("Print the kinds and ranges of the settings, as JSON"),
            Command::new("status")
                .about("Say whether it is attached and answers, any drift, and its last ejection")
                .arg(flag("json", "Print JSON")),
        ])
        .subcommands(subcommands.iter().map(|own| (own.define)()))
}

pub fn flag(name: &'static str, help: &'static str) -> Arg {
    Arg::new(name)
        .long(name)
        .action(ArgAction::SetTrue)
        .help(help)
}

fn option(name: &'static str, value_name: &'static str, help: impl Into<String>) -> Arg {
    Arg::new(name)
        .long(name)
        .value_name(value_name)
        .help(help.into())
}

fn set_command(schema: &Schema) -> Command {
    let duration =
        |text: &str| value::parse_duration(text).ok_or("write a time such as 90s or 10m");
    Command::new("set")
        .about("Change the running scheduler; all of the changes take effect together, or none")
        .arg(
            option("for", "TIME", "Revert by itself after this long, as in 10m")
                .value_parser(duration),
        )
        .arg(flag(
            "lease",
            "Keep running, and revert when standard input or this command ends",
        ))
        .arg(flag("json", "Print JSON"))
        .args(setting_args(schema))
        .arg(
            option("drop-rule", "MATCH", "Remove the rule that has this match")
                .action(ArgAction::Append)
                .help_heading("Settings"),
        )
}

fn loading_args() -> [Arg; 7] {
    [
        flag(
            "replace",
            "Once verified, take over from whichever scheduler of scx-classics runs",
        ),
        option(
            "config",
            "FILE",
            "Read settings from this TOML file, and again on SIGHUP; flags win",
        )
        .value_parser(value_parser!(PathBuf)),
        flag(
            "watch-config",
            "Also read it again whenever it changes, as a ConfigMap does",
        )
        .requires("config"),
        flag("partial", "Schedule only tasks whose policy is SCHED_EXT"),
        option(
            "exit-dump-len",
            "BYTES",
            "Size of the dump after an ejection; 0 means 32768",
        )
        .value_parser(value_parser!(u32).range(..=MAX_DUMP_BYTES)),
        option(
            "kconfig",
            "FILE",
            "Kernel options for BPF that reads any; the five schedulers need none",
        ),
        option(
            "btf-custom-path",
            "FILE",
            "Relocate against this BTF instead of the kernel's",
        ),
    ]
    .map(|arg| arg.help_heading("Loading"))
}

fn statistics_args() -> [Arg; 2] {
    [
        option("stats", "SECONDS", "Also print statistics at this interval").value_parser(interval),
        option(
            "metrics-listen",
            "ADDRESS:PORT",
            "Serve metrics over HTTP, as at 127.0.0.1:9815",
        )
        .value_parser(scx_classics_host::metrics::address),
    ]
    .map(|arg| arg.help_heading("Statistics"))
}

fn reading_args() -> [Arg; 3] {
    [
        option(
            "monitor",
            "SECONDS",
            "Only print the running scheduler's statistics",
        )
        .value_parser(interval)
        .conflicts_with_all(["stats", "metrics-listen", "config"]),
        flag("json", "Print the statistics as one JSON object per line"),
        flag("help-stats", "Describe the statistics"),
    ]
    .map(|arg| arg.help_heading("Statistics"))
}

fn interval(text: &str) -> Result<Duration, String> {
    let seconds = text.parse().ok();
    seconds
        .and_then(|seconds| Duration::try_from_secs_f64(seconds).ok())
        .filter(|interval| (Duration::from_millis(10)..=MAX_INTERVAL).contains(interval))
        .ok_or_else(|| format!("give seconds, from 0.01 to {}", MAX_INTERVAL.as_secs()))
}

fn setting_args(schema: &Schema) -> Vec<Arg> {
    let keys = schema.policy.all_rule_keys();
    let mut help = "Give some tasks their own values. MATCH is cgroup=GLOB, unit=NAME, \
                    pod=NAMESPACE/NAME, comm=NAME, comm=START*, uid=N or pid=N. Of the deepest cgroup, the longest name, the user \
                    and the process, the one whose rule comes first applies. Keys:"
        .to_owned();
    for key in &keys {
        help += &format!("\n{}: {} [{}]", key.name, key.help, value::key_range(key));
    }
    let rule = option("rule", "MATCH:KEY=VALUE,...", help).action(ArgAction::Append);
    let settings = schema.settings.iter().map(setting_arg);
    let all = settings.chain([rule]);
    all.map(|arg| arg.help_heading("Settings")).collect()
}

fn setting_arg(setting: &Setting) -> Arg {
    let default = reference::default_in_words(setting);
    let range = format!("{} to {}; ", setting.min, setting.max);
    let (value_name, range) = match setting.kind {
        Kind::Duration | Kind::Integer => ("N".to_owned(), range.as_str()),
        Kind::Switch => ("on|off".to_owned(), ""),
        Kind::Choice(words) => (words.join("|"), ""),
    };
    let fixed = setting.load_time.map_or("", |_| "; fixed at load");
    let names = setting.aliases.iter().chain([&setting.name]);
    let underscored = names
        .filter(|name| name.contains('-'))
        .map(|name| name.replace('-', "_"));
    Arg::new(setting.name)
        .long(setting.name)
        .visible_aliases(setting.aliases)
        // The spelling of a sysctl, such as rr_interval.
        .aliases(underscored)
        .value_name(value_name)
        .allow_negative_numbers(true)
        .help(format!(
            "{} [{range}default: {default}{fixed}]",
            setting.help
        ))
}

/// Every value given for an argument that may be repeated.
pub fn all(matches: &ArgMatches, name: &str) -> Vec<String> {
    matches
        .get_many(name)
        .into_iter()
        .flatten()
        .cloned()
        .collect()
}

/// The settings that were typed, not yet judged.
pub fn typed_settings(schema: &Schema, matches: &ArgMatches) -> BTreeMap<String, String> {
    let typed = |s: &Setting| {
        Some((
            s.name.to_owned(),
            matches.get_one::<String>(s.name)?.clone(),
        ))
    };
    schema.settings.iter().filter_map(typed).collect()
}

/// The layers that a load starts with.
pub fn initial_layers(schema: &Schema, matches: &ArgMatches) -> Result<Layers> {
    let flags = Layer::parse(
        schema,
        typed_settings(schema, matches),
        &all(matches, "rule"),
        &[],
    )?;
    let config = matches.get_one::<PathBuf>("config");
    let file = config.map(|path| config::load(schema, path));
    Ok(Layers {
        config: config.map(std::path::absolute).transpose()?,
        file: file.transpose()?.unwrap_or_default(),
        flags,
        ..Layers::default()
    })
}
