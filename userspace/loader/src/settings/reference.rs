//! The settings as the manual's tables, and as an example configuration file.

use scx_classics_declare::{Kind, Setting};
use scx_classics_manual::Extra;

use super::{Schema, value};

const HEADING: &str = "| Flag | Values | Default | Meaning |\n|---|---|---|---|\n";

/// The one common setting whose default is the policy's.
const MAX_WAIT: &str = "max-wait-ms";

/// A setting's default, or its formula in words.
pub fn default_in_words(setting: &Setting) -> String {
    match setting.computed {
        Some(computed) => computed.description.to_owned(),
        None => value::text(&value::show(setting.kind, setting.default)),
    }
}

fn values(setting: &Setting) -> String {
    match setting.kind {
        Kind::Duration | Kind::Integer => format!("{} to {}", setting.min, setting.max),
        Kind::Switch => "on, off".into(),
        Kind::Choice(words) => words.join(", "),
    }
}

fn row(setting: &Setting) -> String {
    let names = [&[setting.name], setting.aliases].concat();
    let flags = Vec::from_iter(names.iter().map(|name| format!("`--{name}`"))).join(", ");
    let fixed = setting
        .load_time
        .map_or(String::new(), |why| format!(". Fixed at load: {why}"));
    let (values, default) = (values(setting), default_in_words(setting));
    format!(
        "| {flags} | {values} | {default} | {}{fixed} |\n",
        setting.help
    )
}

fn example(setting: &Setting) -> String {
    let default = default_in_words(setting);
    let shown = value::show(setting.kind, setting.default);
    let (name, help, values) = (setting.name, setting.help, values(setting));
    format!("\n# {help}.\n# Values: {values}. Default: {default}.\n#{name} = {shown}\n")
}

/// `tables/POLICY.md`, `tables/common.md` and `examples/POLICY.toml`.
pub fn files(schema: &Schema) -> Vec<Extra> {
    let (policy, program) = (&schema.policy, schema.program());
    let shared = &schema.settings[policy.settings.len()..schema.nr_published];
    let is_common = |setting: &&Setting| {
        setting.name != MAX_WAIT && shared.iter().any(|s| s.name == setting.name)
    };
    let (common, own): (Vec<_>, Vec<_>) = schema.settings.iter().partition(is_common);
    let table = |settings: Vec<&Setting>| {
        HEADING.to_owned() + &String::from_iter(settings.into_iter().map(row))
    };

    let mut own = table(own);
    let mut config = format!(
        "# Settings for `{program} --config FILE`. The unit scx-classics@{0} reads\n\
         # /etc/scx-classics/{0}.toml. Try a change first with `{program} check --config FILE`.\n",
        policy.name
    );
    config.extend(schema.settings.iter().map(example));
    own += "\n| Rule key | Values | Meaning |\n|---|---|---|\n";
    config += "\n#[[rule]]\n#match = \"cgroup=/system.slice/web.service\"\n";
    for key in &policy.all_rule_keys() {
        let range = value::key_range(key);
        own += &format!("| `{}` | {range} | {} |\n", key.name, key.help);
        config += &format!("# {}: {range}. {}.\n", key.name, key.help);
    }
    vec![
        (format!("tables/{}.md", policy.name), own),
        ("tables/common.md".into(), table(common)),
        (format!("examples/{}.toml", policy.name), config),
    ]
}

#[cfg(test)]
mod tests {
    use super::super::{config, testing};

    #[test]
    fn the_example_loads_with_its_settings_uncommented() {
        let schema = testing::schema();
        let (_, example) = super::files(&schema).pop().unwrap();
        let settings = example.split("#[[rule]]").next().unwrap().lines();
        let uncommented = Vec::from_iter(
            settings
                .filter_map(|line| line.strip_prefix('#').filter(|rest| !rest.starts_with(' '))),
        );
        assert_eq!(uncommented.len(), schema.settings.len());
        config::parse(&schema, uncommented.join("\n").as_bytes()).unwrap();
    }
}
