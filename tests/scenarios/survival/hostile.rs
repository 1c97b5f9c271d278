//! Hostile load on CPUs that truly run in parallel, while the settings change.

use fastrand::Rng;
use scx_tests::enable_seq;
use scx_tests::prelude::*;

use super::{
    BOUND_S, MODES, allow_hotplug_messages, await_cpus, endure, set_online, stress_ng, suspend,
    under_each_mode, watching, with_canaries,
};
use crate::fiddler::Fiddler;

type Ingredient = fn(&Guest, &mut Rng, Duration) -> Result<()>;

const INGREDIENTS: [(&str, Ingredient); 9] = [
    ("stress-ng", scheduler_stressors),
    ("affinity", |_, _, length| {
        endure(&stress_ng("--affinity 16 --affinity-rand --cpu 4")?, length)
    }),
    ("meddling", |g, random, length| {
        meddle(g, random, length, ms(4))
    }),
    ("extremes", extremes),
    ("higher classes", higher_classes),
    ("cgroups", cgroups),
    ("crowd", crowd),
    ("hotplug", hotplug),
    ("suspend", |g, _, _| {
        let _sleepers = task().count(8).sleeper()?;
        suspend().and_then(|()| await_cpus(g))
    }),
];

/// stress-ng's scheduler class, less those that need what the guests lack.
const STRESSORS: &[&str] = &[
    "affinity",
    "clone",
    "cyclic",
    "daemon",
    "dnotify",
    "eventfd",
    "exit-group",
    "fault",
    "fifo",
    "fork",
    "futex",
    "hrtimers",
    "inotify",
    "kill",
    "loadavg",
    "mmapfork",
    "msg",
    "mutex",
    "nanosleep",
    "nice",
    "pipe",
    "poll",
    "pthread",
    "resched",
    "schedpolicy",
    "sem",
    "sem-sysv",
    "session",
    "sleep",
    "softlockup",
    "spawn",
    "switch",
    "tee",
    "vfork",
    "wait",
    "yield",
    "zombie",
];

pub fn scenarios() -> Vec<Scenario> {
    let machine = || Machine::cpus(3).parallel().memory_mib(2048);
    let mut all = Vec::from(under_each_mode("each_hostility", machine(), each_hostility));
    let policies = MODES.into_iter().filter(|(_, _, args)| args.is_empty());
    all.extend(policies.map(|(_, policy, _)| {
        Scenario::full(format!("random_mix_{policy}"), random_mix)
            .on(machine())
            .kernels(&["7.3"])
            .under(policy, &[])
            .needs(&["stress-ng"])
            .own_boot()
            .timeout(3 * mix_length().unwrap_or_default() + secs(20 * 60))
    }));
    all
}

fn mix_length() -> Result<Duration> {
    let seconds = variable("SCX_TEST_MIX_SECONDS").map_or(Ok(60), |text| text.parse());
    seconds
        .map(secs)
        .context("SCX_TEST_MIX_SECONDS takes whole seconds")
}

/// Runs ingredients beside canaries and a task that keeps changing the settings.
fn with_fiddling(
    g: &mut Guest,
    seed: u64,
    sparing: &str,
    body: impl FnOnce(&Guest) -> Result<()>,
) -> Result<()> {
    for harmless in [
        "RT throttling",
        "uses obsolete",
        "Breaking affinity",
        "no longer affine",
        // A stressor that is killed within setsid() fails an allocation.
        "autogroup_create",
    ] {
        g.allow_kernel_message(harmless);
    }
    allow_hotplug_messages(g)?;
    let policy = g.scheduler()?.policy().to_owned();
    let fiddling = task().spawn(|probe| {
        // Above 10 s that setting would raise the bound.
        let fresh = |round| {
            anyhow::Ok(
                Fiddler::new(&policy, seed.wrapping_add(round))?
                    .sparing("max-wait-ms")
                    .sparing(sparing),
            )
        };
        // The scheduler hangs up on a client that is starved for long, and is away during a restart.
        for round in 0.. {
            let mut fiddler = fresh(round);
            while let Ok(Ok(change)) = fiddler.as_mut().map(|fiddler| fiddler.change(&[])) {
                change.iter().for_each(|_| probe.count());
                sleep(ms(100));
            }
            sleep(ms(500));
        }
        Ok(())
    })?;
    body(g)?;
    g.expect(
        "changes of settings",
        fiddling[0].usage()?.operations as f64,
    )
    .at_least(10.0);
    // So that no later scenario inherits them.
    drop(fiddling);
    g.scheduler()?.run(&["reset"]).map(drop)
}

fn serve(
    g: &Guest,
    (name, ingredient): (&str, Ingredient),
    random: &mut Rng,
    length: Duration,
) -> Result<()> {
    print!("{name}: ");
    with_canaries(g, || ingredient(g, random, length)).context(name.to_owned())?;
    g.scheduler()?.assert_attached()
}

fn each_hostility(g: &mut Guest) -> Result<()> {
    with_fiddling(g, 1, "mode", |g| {
        let mut random = Rng::with_seed(1);
        INGREDIENTS
            .into_iter()
            .try_for_each(|ingredient| serve(g, ingredient, &mut random, secs(2)))
    })
}

fn random_mix(g: &mut Guest) -> Result<()> {
    let seed = variable("SCX_TEST_SEED")
        .map_or(Ok(1), |text| text.parse())
        .context("SCX_TEST_SEED takes a number")?;
    let (length, policy) = (mix_length()?, g.scheduler()?.policy().to_owned());
    let (major, minor) = g.kernel()?;
    println!(
        "to replay: scripts/soak --seed {seed} --seconds {} --kernel {major}.{minor} {policy}",
        length.as_secs()
    );
    with_fiddling(g, seed, "", |g| {
        let (mut endured, mut order) = (Duration::ZERO, Rng::with_seed(seed));
        while endured < length {
            // How often an ingredient draws depends on timing, so each gets a generator of its own.
            let mut random = order.fork();
            let background = [
                task().count(order.usize(..6)).hog()?,
                task().count(order.usize(..6)).sleeper()?,
            ];
            let length = ms([2000, 5000, 10_000, 35_000][order.usize(..4)]);
            let (start, loads) = (now(), enable_seq()?);
            serve(
                g,
                INGREDIENTS[order.usize(..INGREDIENTS.len())],
                &mut random,
                length,
            )?;
            // Most of a round with a restart passes under the kernel's scheduler.
            if enable_seq()? == loads {
                endured += now() - start;
            }
            drop(background);
        }
        Ok(())
    })
}

fn scheduler_stressors(_: &Guest, random: &mut Rng, length: Duration) -> Result<()> {
    let mut stressors = STRESSORS.to_vec();
    random.shuffle(&mut stressors);
    // Some leave their process group, and some would fill the memory.
    let pen = Cgroup::new("stress")?;
    let limits =
        "--clone-max 100 --pthread-max 100 --sleep-max 100 --zombie-max 100 --loadavg-max 100";
    for some in stressors.chunks(10) {
        let flags = String::from_iter(some.iter().map(|name| format!(" --{name} 1")));
        let line = format!("exec stress-ng --temp-path /tmp -t 0 {limits}{flags} 2>/dev/null");
        endure(
            &task().cgroup(&pen).program("sh", &["-c", &line])?,
            length / 2,
        )?;
        pen.set("cgroup.kill", 1)?;
    }
    Ok(())
}

/// Changes everything about running, waiting, sleeping and throttled tasks, up to `pause` apart.
pub fn meddle(g: &Guest, random: &mut Rng, length: Duration, pause: Duration) -> Result<()> {
    let groups = [Cgroup::new("weighted")?, Cgroup::new("limited")?];
    groups[0].set_weight(300)?;
    groups[1].set_max(ms(5), ms(10))?;
    let workloads = [
        task().count(8).hog()?,
        task().count(6).sleeper()?,
        task().count(2).pipe_pair()?,
    ];
    let tasks = Vec::from_iter(workloads.iter().flat_map(|tasks| tasks.iter()));
    watching(g, "a changed task", &tasks, || {
        let end = now() + length;
        while now() < end {
            let mask = random.u32(1..1 << g.cpus());
            let change = match random.u32(..8) {
                0 => task().nice(random.i32(-20..20)),
                1 => {
                    task().policy([Policy::Idle, Policy::Batch, Policy::Normal][random.usize(..3)])
                }
                2 => task().cgroup(&groups[random.usize(..2)]),
                _ => task().cpus((0..g.cpus()).filter(|cpu| mask >> cpu & 1 == 1)),
            };
            change.apply_to_pid(tasks[random.usize(..tasks.len())].pid())?;
            sleep(pause.mul_f64(random.f64()));
        }
        Ok(())
    })
}

fn extremes(g: &Guest, _: &mut Rng, length: Duration) -> Result<()> {
    let (heavy, light) = (Cgroup::new("heavy")?, Cgroup::new("light")?);
    heavy.set_weight(10_000)?;
    light.set_weight(1)?;
    let _bullies = task().count(2 * g.cpus()).nice(-20).cgroup(&heavy).hog()?;
    let _loose = task().count(g.cpus()).nice(-20).duty_cycle(ms(2), ms(1))?;
    endure(&task().count(20).nice(19).cgroup(&light).hog()?, length)
}

/// Real-time and deadline tasks take whole CPUs, but never for good.
fn higher_classes(g: &Guest, random: &mut Rng, length: Duration) -> Result<()> {
    let _ordinary = [task().count(g.cpus()).hog()?, task().count(2).pipe_pair()?];
    let shape = Sleeper {
        work: ms(random.u64(1..800)),
        sleep: ms(1)..=ms(400),
    };
    let _real_time = task()
        .count(g.cpus() - 1)
        .policy(Policy::Fifo(10))
        .sleeper_with(shape)?;
    endure(
        &task().policy(Policy::Deadline(ms(4), ms(10))).hog()?,
        length,
    )
}

/// Cgroups come and go, change their cpusets and freeze.
fn cgroups(g: &Guest, random: &mut Rng, length: Duration) -> Result<()> {
    let (top, end) = (Cgroup::new("churn")?, now() + length);
    let home = top.child("home")?;
    let tasks = [
        task().count(4).cgroup(&home).hog()?,
        task().count(4).cgroup(&home).sleeper()?,
    ];
    while now() < end {
        let passing = top.child("passing")?;
        passing.set_weight(random.u32(1..=10_000))?;
        passing.set_max(ms(random.u64(1..50)), ms(random.u64(1..50)))?;
        let guests = &tasks[random.usize(..2)];
        task().cgroup(&passing).apply(guests)?;
        for group in [&passing, &home] {
            group.set_cpuset(&format!("{}-{}", random.usize(..g.cpus()), g.cpus() - 1))?;
            group.set("cgroup.freeze", 1)?;
            sleep(ms(random.u64(..20)));
            group.set("cgroup.freeze", 0)?;
            sleep(ms(random.u64(..20)));
        }
        task().cgroup(&home).apply(guests)?;
    }
    Ok(())
}

fn crowd(g: &Guest, random: &mut Rng, length: Duration) -> Result<()> {
    let count = [300, 10_000][random.usize(..2)];
    let crowd = task().cpus(0..2).thread_crowd(count)?;
    endure(&crowd, length)?;
    // Dying threads pass a kernel mutex along, and each may wait out a slice of up to 100 ms.
    // The kernel would call the last of them hung well within the limit.
    const HUNG_AFTER_S: &str = "/proc/sys/kernel/hung_task_timeout_secs";
    let limit_s = (0.06 * count as f64).max(BOUND_S);
    let usual = read(HUNG_AFTER_S).ok().filter(|_| limit_s > BOUND_S);
    if usual.is_some() {
        write(HUNG_AFTER_S, limit_s as u64)?;
    }
    let start = now();
    drop(crowd);
    g.expect(
        &format!("{count} threads die in, s"),
        (now() - start).as_secs_f64(),
    )
    .at_most(limit_s);
    usual.map_or(Ok(()), |usual| write(HUNG_AFTER_S, usual))
}

fn hotplug(g: &Guest, random: &mut Rng, _: Duration) -> Result<()> {
    let cpu = random.usize(1..g.cpus());
    let _pinned = task().count(2).cpu(cpu).sleeper()?;
    for online in [false, true] {
        set_online(cpu, online)?;
        sleep(ms(random.u64(..1500)));
    }
    await_cpus(g)
}
