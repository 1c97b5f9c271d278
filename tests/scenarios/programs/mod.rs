//! Patterns of real programs that schedulers are known to trip over. Every policy must serve them
//! at its defaults, and the kernel's scheduler is the control.

mod background;
mod crowds;
mod locks;

use scx_tests::prelude::*;

use crate::policies::{on, with_each_policy};

type Measure = Box<dyn Fn(&Guest) -> Result<f64>>;

/// A figure, and the most that it may be given the kernel's.
struct Row {
    label: String,
    measure: Measure,
    limit: fn(f64) -> f64,
}

fn row(
    label: impl Into<String>,
    limit: fn(f64) -> f64,
    measure: impl Fn(&Guest) -> Result<f64> + 'static,
) -> Row {
    Row {
        label: label.into(),
        measure: Box::new(measure),
        limit,
    }
}

fn expect_rows(g: &mut Guest, policy: &str, rows: &[Row]) -> Result<()> {
    let all = |g: &mut Guest| {
        // The loader is still at work after it has attached, and the control has no such rival.
        sleep(ms(500));
        Result::<Vec<_>>::from_iter(rows.iter().map(|row| (row.measure)(g)))
    };
    let figures = g.compare(policy, &[], all)?;
    for ((row, kernel), ours) in rows.iter().zip(figures.kernel).zip(figures.ours) {
        g.expect(&format!("{} (the kernel: {kernel:.2})", row.label), ours)
            .at_most((row.limit)(kernel));
    }
    Ok(())
}

pub fn scenarios() -> Vec<Scenario> {
    let (one, two, four) = (Machine::cpus(1), Machine::cpus(2), Machine::cpus(4));
    let mut all = Vec::from_iter(
        [
            with_each_policy(
                "background",
                |g, policy| expect_rows(g, policy, &background::classes()),
                on(one.clone().shift(3), &["6.18"]),
            ),
            with_each_policy(
                "locks",
                |g, policy| expect_rows(g, policy, &locks::rows()),
                on(two.clone().shift(3).interleaved(), &["6.18"]),
            ),
            with_each_policy(
                "new_hogs",
                |g, policy| expect_rows(g, policy, &crowds::new_hogs(policy)),
                on(four.clone().shift(2).interleaved(), &["7.3"]),
            ),
            with_each_policy(
                "one_too_many",
                |g, policy| expect_rows(g, policy, &crowds::one_too_many()),
                on(four.clone(), &["7.3"]),
            ),
            with_each_policy(
                "audio",
                |g, policy| expect_rows(g, policy, &crowds::audio()),
                on(two.shift(4), &["7.3"]),
            ),
            with_each_policy(
                "threaded_interrupts",
                threaded_interrupts,
                on(one.shift(3).boot_arg("threadirqs"), &["6.18"]),
            ),
        ]
        .into_iter()
        .flatten(),
    );
    // The others follow the kernel's weights, or promise nothing here.
    all.extend(["ule", "4bsd"].map(|policy| {
        Scenario::full(format!("build_{policy}"), move |g| {
            expect_rows(g, policy, &background::builds())
        })
        .on(four.clone())
        .kernels(&["6.18"])
        .needs(&[&format!("scx_{policy}")])
    }));
    all
}

/// BPF's timers then fire in a real-time thread, which costs two switches each time.
fn threaded_interrupts(g: &mut Guest, policy: &str) -> Result<()> {
    let switches = |_: &Guest| {
        let _hogs = task().count(2).hog()?;
        let before = context_switches()?;
        sleep(secs(2));
        Ok((context_switches()? - before) as f64 / 2.0)
    };
    let quota_error = |_: &Guest| {
        let cgroup = Cgroup::new("limited")?;
        cgroup.set_max(ms(20), ms(100))?;
        let hogs = task().count(2).cgroup(&cgroup).hog()?;
        sleep(ms(300));
        Ok((measure(secs(2), &[&hogs])?.share(&hogs) - 20.0).abs())
    };
    let unfairness = |_: &Guest| {
        let hogs = task().count(2).hog()?;
        Ok((measure(secs(8), &[&hogs])?.shares(&hogs)[0] - 50.0).abs())
    };
    let rows = [
        row("switches a second", |kernel| 2.0 * kernel, switches),
        row("points off a quota of 20%", |_| 0.6, quota_error),
        row("points off an equal share", |_| 3.0, unfairness),
    ];
    expect_rows(g, policy, &rows)
}
