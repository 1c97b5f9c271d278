//! The alert rules. The scenario `prometheus_scrapes_it` runs them and the dashboard on real metrics.

use std::process::Command;

use scx_tests::Output;
use scx_tests::prelude::*;

use crate::CHECKOUT;

#[test]
fn each_alert_fires_when_it_should_and_only_then() -> Result<()> {
    let path = |name| format!("{CHECKOUT}/packaging/monitoring/{name}");
    let tests = path("alerts.test.yml");
    Output::of(Command::new("promtool").args(["test", "rules", &tests]))?.success()?;

    let (rules, tests) = (read(path("alerts.yml"))?, read(tests)?);
    let alerts = Vec::from_iter(
        rules
            .lines()
            .filter_map(|line| line.split_once("- alert: ")),
    );
    ensure!(!alerts.is_empty());
    for (_, name) in alerts {
        let expected = format!("alertname=\"{name}\"");
        ensure!(tests.contains(&expected), "no test makes {name} fire");
    }
    Ok(())
}
