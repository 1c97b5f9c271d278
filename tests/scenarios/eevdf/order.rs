//! The order in which a guest runs tasks, replayed through a reference model.
//!
//! The model shares no code with the scheduler, and works in floating point. EEVDF meets exact
//! ties, which microseconds of noise decide. So the model follows the guest, and checks at each
//! decision that no other task had a clearly better claim.

use scx_tests::prelude::*;

pub fn scenarios() -> Vec<Scenario> {
    let under = |scenario: Scenario, policy| {
        // So that what the tasks did before they were stopped is forgotten.
        let args = ["--place-lag", "off"];
        scenario
            .on(Machine::cpus(2))
            .own_boot()
            .under(policy, &args)
    };
    let broken = Scenario::full("order_without_eligibility", order).must_fail("was not eligible");
    vec![
        under(Scenario::quick("order", order), "eevdf"),
        under(broken, "eevdf+no-eligibility"),
    ]
}

/// Nice, its weight, and the slice in ms. Slices are long so that noise is small beside them.
type Mix = &'static [(i32, f64, u64)];

const MIXES: &[Mix] = &[
    &[(0, 1024.0, 30), (5, 335.0, 30), (-5, 3121.0, 30)],
    &[(0, 1024.0, 13), (0, 1024.0, 41), (0, 1024.0, 97)],
    &[
        (-3, 1991.0, 90),
        (0, 1024.0, 17),
        (2, 655.0, 55),
        (4, 423.0, 23),
        (-1, 1277.0, 37),
    ],
];

/// In ms of virtual time.
const NOISE: f64 = 1.5;
/// In ms of real time.
const RUN_NOISE: f64 = 0.5;
/// How far a run may pass the end of its request, in ms.
const OVERRUN: f64 = 0.1;

struct Entity {
    weight: f64,
    slice: f64,
    vruntime: f64,
    deadline: f64,
}

impl Entity {
    fn virtual_ms(&self, ms: f64) -> f64 {
        ms * 1024.0 / self.weight
    }

    /// What remains of its request, in real time.
    fn left_ms(&self) -> f64 {
        (self.deadline - self.vruntime) / self.virtual_ms(1.0)
    }

    /// Its deadline if, with so little of its request left, the guest has already renewed it.
    fn latest_deadline(&self) -> f64 {
        match self.vruntime > self.deadline - self.virtual_ms(RUN_NOISE) {
            true => self.vruntime + self.virtual_ms(self.slice),
            false => self.deadline,
        }
    }
}

struct Model(Vec<Entity>);

impl Model {
    fn new(mix: Mix) -> Self {
        let entity = |&(_, weight, slice): &(i32, f64, u64)| Entity {
            weight,
            slice: slice as f64,
            vruntime: 0.0,
            deadline: slice as f64 * 1024.0 / weight,
        };
        Self(mix.iter().map(entity).collect())
    }

    fn average(&self, without: Option<usize>) -> f64 {
        let counted = self
            .0
            .iter()
            .enumerate()
            .filter(|&(i, _)| Some(i) != without);
        let (sum, weight) = counted.fold((0.0, 0.0), |(sum, weight), (_, e)| {
            (sum + e.weight * e.vruntime, weight + e.weight)
        });
        sum / weight
    }

    fn check_pick(&self, picked: usize) -> Result<()> {
        let (average, chosen) = (self.average(None), &self.0[picked]);
        let lead = chosen.vruntime - average;
        ensure!(
            lead < NOISE,
            "task {picked} was not eligible, by {lead:.1} ms"
        );
        let better = |e: &Entity| {
            e.vruntime < average - NOISE && e.latest_deadline() < chosen.deadline - NOISE
        };
        match self.0.iter().position(better) {
            Some(other) => bail!("task {other} was eligible and due before task {picked}"),
            None => Ok(()),
        }
    }

    /// The real time for which a task runs once it is picked.
    fn protection(&self, picked: usize) -> f64 {
        let chosen = &self.0[picked];
        let shortest = self.0.iter().map(|e| e.slice).fold(f64::MAX, f64::min);
        let mut until = chosen.deadline;
        if shortest < chosen.slice {
            let least = chosen.vruntime + chosen.virtual_ms(shortest);
            until = until.min(self.average(Some(picked)).max(least));
        }
        (until - chosen.vruntime) / chosen.virtual_ms(1.0)
    }

    /// Follows a turn through each decision in it. Returns whether it also ended at one.
    fn replay(&mut self, task: usize, mut ms: f64) -> Result<bool> {
        loop {
            self.check_pick(task)?;
            // A run that goes past what little was left shows that there was a new request.
            if ms > self.0[task].left_ms() + OVERRUN {
                self.0[task].deadline = self.0[task].latest_deadline();
            }
            let due = self.protection(task).max(RUN_NOISE);
            // A kernel thread's visit can be too brief for the recorder. If the task was still
            // eligible then, it was picked again and its protection began anew.
            let eligible =
                (self.average(Some(task)) - self.0[task].vruntime) / self.0[task].virtual_ms(1.0);
            let left = self.0[task].left_ms();
            let longest = (due + eligible.max(0.0)).min(left).max(due);
            let step = if ms < longest + RUN_NOISE { ms } else { due };
            let running = &mut self.0[task];
            running.vruntime += running.virtual_ms(step);
            if running.vruntime >= running.deadline || ms <= 2.0 * RUN_NOISE {
                running.deadline = running.latest_deadline();
            }
            ms -= step;
            if ms <= 0.0 {
                return Ok((step - due).abs() < 2.0 * RUN_NOISE);
            }
        }
    }
}

/// The model knows no other tasks, not even the kernel's.
fn order(g: &mut Guest) -> Result<()> {
    g.keep_to_first_cpu()?;
    for &mix in MIXES {
        let (turns, on_time_pct) = replay(mix)?;
        g.expect("turns that the model agrees with", turns as f64)
            .at_least(50.0);
        g.expect("that also end where it says, %", on_time_pct)
            .at_least(80.0);
    }
    Ok(())
}

/// Runs `mix`. Returns its number of turns, and the percentage that ended where the model says.
fn replay(mix: Mix) -> Result<(usize, f64)> {
    let start =
        |&(nice, _, slice): &(i32, f64, u64)| task().cpu(1).nice(nice).slice(ms(slice)).recorder();
    let tasks = mix.iter().map(start).collect::<Result<Vec<_>>>()?;
    let groups = Vec::from_iter(tasks.iter().map(|tasks| &tasks[..]));
    // The model starts with no lag and whole requests, as tasks do that wake together.
    sleep(ms(500));
    tasks.iter().for_each(|task| task.signal(libc::SIGSTOP));
    sleep(secs(1));
    let window = Window::open(&groups)?;
    tasks.iter().for_each(|task| task.signal(libc::SIGCONT));
    sleep(secs(3));
    let window = window.close()?;
    // Not `run_order`, which joins runs: a kernel thread that comes between two causes a pick.
    let mut runs = Vec::new();
    for (task, recorder) in groups.iter().enumerate() {
        runs.extend(
            window
                .spans(&recorder[0])
                .iter()
                .map(|run| (run.start, task, run.length())),
        );
    }
    runs.sort();
    let turns = Vec::from_iter(runs.into_iter().map(|(_, task, ran)| (task, ran)));

    let (mut model, mut on_time) = (Model::new(mix), 0);
    for (index, &(task, ran)) in turns[..turns.len() - 1].iter().enumerate() {
        let ended = model.replay(task, ran.as_secs_f64() * 1e3);
        on_time +=
            usize::from(ended.with_context(|| format!("{mix:?} ran as {:?}", &turns[..=index]))?);
    }
    Ok((turns.len(), 100.0 * on_time as f64 / turns.len() as f64))
}
