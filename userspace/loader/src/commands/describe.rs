//! `describe`: the declarations, for programs that choose values themselves.

use anyhow::Result;
use scx_classics_declare::Kind;
use serde_json::{Value, json};

use crate::output;
use crate::settings::Schema;

fn values(name: &str, kind: Kind, min: i64, max: i64) -> Value {
    match kind {
        Kind::Duration => json!({"name": name, "kind": "duration", "min": min, "max": max}),
        Kind::Integer => json!({"name": name, "kind": "integer", "min": min, "max": max}),
        Kind::Switch => json!({"name": name, "kind": "switch", "words": ["off", "on"]}),
        Kind::Choice(words) => json!({"name": name, "kind": "choice", "words": words}),
    }
}

pub fn run(schema: &Schema) -> Result<()> {
    let settings = schema.settings.iter().map(|setting| {
        let mut entry = values(setting.name, setting.kind, setting.min, setting.max);
        entry["aliases"] = json!(setting.aliases);
        entry["live"] = setting.load_time.is_none().into();
        entry["worth_tuning"] = setting.worth_tuning.into();
        entry
    });
    let keys = schema.policy.all_rule_keys().into_iter().map(|key| {
        let mut entry = values(key.name, key.kind, key.min, key.max);
        if let Some(word) = key.word {
            entry["words"] = json!([word]);
        }
        entry
    });
    let description = json!({
        "scheduler": schema.program(),
        "settings": Value::from_iter(settings),
        "rule_keys": Value::from_iter(keys),
    });
    output::to_stdout(&format!("{description:#}\n")).map(drop)
}
