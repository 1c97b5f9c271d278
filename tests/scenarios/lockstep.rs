//! The control for throughput on several CPUs: work must follow the number of CPUs that do it.

use std::hint::black_box;

use scx_tests::prelude::*;

pub fn scenarios() -> Vec<Scenario> {
    let machine = |cpus| Machine::cpus(cpus).shift(3);
    vec![
        Scenario::full("work_follows_two_cpus", |g| scaling(g, 2, 1.05)).on(machine(2).lockstep()),
        Scenario::full("work_follows_four_cpus", |g| scaling(g, 4, 2.0)).on(machine(4).lockstep()),
        Scenario::full("work_follows_the_suites_cpus", |g| scaling(g, 4, 2.2))
            .on(Machine::cpus(4).lockstep()),
        Scenario::full("and_does_not_otherwise", |g| scaling(g, 2, 1.05))
            .on(machine(2))
            .must_fail("a hog on each CPU"),
    ]
}

/// Loops a second, by a task pinned to each of `cpus`. CPU time would not show how fast a CPU is.
fn work(cpus: &[usize]) -> Result<f64> {
    let looper = |&cpu| {
        task().cpu(cpu).spawn(|probe| {
            loop {
                (0..1000).for_each(|turn| _ = black_box(turn));
                probe.count();
            }
        })
    };
    let tasks = cpus.iter().map(looper).collect::<Result<Vec<_>>>()?;
    let groups = Vec::from_iter(tasks.iter().map(|tasks| &tasks[..]));
    let window = measure(ms(200), &groups)?;
    let loops = groups.iter().map(|tasks| window.usage(tasks).operations);
    Ok(window.per_second(loops.sum()))
}

fn scaling(g: &mut Guest, cpus: usize, unevenness: f64) -> Result<()> {
    let all = Vec::from_iter(0..cpus);
    let alone = all
        .iter()
        .map(|&cpu| work(&[cpu]))
        .collect::<Result<Vec<_>>>()?;
    let one = alone.iter().sum::<f64>() / cpus as f64;
    g.expect("a hog on each CPU, in hogs", work(&all)? / one)
        .near(cpus as f64, 0.07 * cpus as f64);
    g.expect(
        "a pair pinned to one CPU, in hogs",
        work(&[1, 1])? / alone[1],
    )
    .near(1.0, 0.07);
    let [fastest, slowest] = [f64::max, f64::min].map(|end| alone.iter().copied().fold(one, end));
    g.expect("the fastest CPU over the slowest", fastest / slowest)
        .at_most(unevenness);
    Ok(())
}
