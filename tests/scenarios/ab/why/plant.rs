//! Causes of waiting, planted on one CPU, and the truth about them from the tasks' own logs.

use std::collections::BTreeMap;
use std::ops::Range;

use scx_tests::prelude::*;

pub const KINDS: [&str; 5] = ["behind", "own", "throttled", "realtime", "interrupts"];
pub const SUBJECT: &str = "/shop.slice/web.service";

/// Nothing else that is planted keeps the subject from the CPU for this long.
const THROTTLED_GAP: Duration = ms(25);

type Interval = Range<Duration>;

/// The tasks come first, as they must end before their cgroups.
pub struct Plant {
    sleeper: Option<Tasks>,
    has_storms: bool,
    own: Option<Tasks>,
    behind: Option<Tasks>,
    realtime: Option<Tasks>,
    cgroups: [Cgroup; 3],
}

fn between(rng: &mut fastrand::Rng, low: u64, high: u64) -> Duration {
    us(rng.u64(low..high))
}

/// A timer whose interrupt lasts some hundred microseconds, as it has thousands of watchers to tell.
fn stormy_timer() -> i32 {
    // SAFETY: the event outlives the calls. The descriptors last as long as the process.
    unsafe {
        let timer = libc::timerfd_create(libc::CLOCK_MONOTONIC, 0);
        let copies = [(); 60].map(|()| libc::dup(timer));
        for epoll in [(); 60].map(|()| libc::epoll_create1(0)) {
            let mut event = libc::epoll_event {
                events: libc::EPOLLIN as u32,
                u64: 0,
            };
            for copy in copies {
                libc::epoll_ctl(epoll, libc::EPOLL_CTL_ADD, copy, &mut event);
            }
        }
        timer
    }
}

fn arm(timer: i32, at: Duration) {
    // SAFETY: all zeros is a valid itimerspec, which outlives the call.
    unsafe {
        let mut time: libc::itimerspec = std::mem::zeroed();
        time.it_value.tv_sec = at.as_secs() as _;
        time.it_value.tv_nsec = at.subsec_nanos().into();
        libc::timerfd_settime(timer, libc::TFD_TIMER_ABSTIME, &time, std::ptr::null_mut());
    }
}

/// Logs its waits. With `storms`, the interrupt that wakes it goes on for long.
fn sleeper(probe: &Probe, storms: bool) -> Result<()> {
    let (timer, mut rng) = (storms.then(stormy_timer), fastrand::Rng::with_seed(1));
    loop {
        let due = now() + between(&mut rng, 1000, if storms { 9000 } else { 3000 });
        timer.inspect(|&timer| arm(timer, due + Duration::from_nanos(50)));
        sleep_until(due);
        probe.record(due, now());
        work(us(20));
    }
}

/// Logs its runs.
fn bursts(probe: &Probe) -> Result<()> {
    let mut rng = fastrand::Rng::with_seed(2);
    loop {
        sleep(between(&mut rng, 4000, 12_000));
        let start = now();
        work(between(&mut rng, 1000, 3000));
        probe.record(start, now());
    }
}

fn intervals(tasks: &[Task]) -> Result<Vec<Interval>> {
    let mut all = Vec::new();
    for task in tasks {
        all.extend(task.spans()?.iter().map(|span| span.start..span.end));
    }
    all.sort_by_key(|interval| interval.start);
    Ok(all)
}

fn gaps(runs: &[Interval]) -> impl Iterator<Item = Interval> {
    runs.windows(2).map(|pair| pair[0].end..pair[1].start)
}

fn contains(sorted: &[Interval], time: Duration) -> bool {
    let after = sorted.partition_point(|interval| interval.start <= time);
    after > 0 && sorted[after - 1].contains(&time)
}

impl Plant {
    pub fn new(kinds: &[&str]) -> Result<Self> {
        let has = |kind| kinds.contains(&kind);
        let (shop, batch) = (Cgroup::new("shop.slice")?, Cgroup::new("batch.service")?);
        let web = shop.child("web.service")?;
        if has("throttled") {
            // The limit that bites is not the nearest.
            shop.set_max(ms(25), ms(100))?;
            web.set_max(ms(90), ms(100))?;
        }
        let hogs = usize::from(has("own") || has("throttled")) + usize::from(has("own"));
        let inside = |comm| task().cgroup(&web).comm(comm);
        let has_storms = has("interrupts");
        let sleeper = || inside("web").spawn(|probe| sleeper(probe, has_storms));
        let rival = || task().cgroup(&batch).comm("ffmpeg").recorder();
        let audio = || task().policy(Policy::Fifo(1)).comm("audio").spawn(bursts);
        Ok(Self {
            sleeper: (hogs == 0 || has_storms).then(sleeper).transpose()?,
            has_storms,
            own: (hogs > 0)
                .then(|| inside("worker").count(hogs).recorder())
                .transpose()?,
            behind: has("behind").then(rival).transpose()?,
            realtime: has("realtime").then(audio).transpose()?,
            cgroups: [web, shop, batch],
        })
    }

    /// The kernel lets a light sleeper pass a hog at once, more than 99 times in 100.
    pub fn with_a_busy_server() -> Result<Self> {
        let mut plant = Self::new(&["behind"])?;
        plant.sleeper = Some(task().cgroup(&plant.cgroups[0]).duty_cycle(ms(2), ms(1))?);
        Ok(plant)
    }

    /// Two workers that sleep. Hogs with a CPU each would wait too seldom to have a p99.
    pub fn with_a_pool() -> Result<Self> {
        let mut plant = Self::new(&[])?;
        let shape = Sleeper {
            work: ms(1),
            ..Sleeper::default()
        };
        plant.sleeper = Some(
            task()
                .cgroup(&plant.cgroups[0])
                .count(2)
                .sleeper_with(shape)?,
        );
        Ok(plant)
    }

    /// The interrupts belong to another task, so the subject does not take them along if it moves.
    pub fn with_foreign_storms() -> Result<Self> {
        let beat = || ms(5) * (now().as_millis() as u32 / 5 + 1);
        let mut plant = Self::new(&[])?;
        plant.sleeper = Some(task().cgroup(&plant.cgroups[0]).spawn(|_| {
            loop {
                sleep_until(beat());
            }
        })?);
        plant.behind = Some(task().spawn(|_| {
            let timer = stormy_timer();
            loop {
                let due = beat();
                arm(timer, due + Duration::from_nanos(50));
                sleep_until(due + ms(3));
            }
        })?);
        Ok(plant)
    }

    /// Each kind's percentage of the time in the waits above `quantile`, of those within `window`.
    pub fn truth(&self, window: Interval, quantile: f64) -> Result<BTreeMap<&'static str, f64>> {
        let of = |tasks: &Option<Tasks>| intervals(tasks.as_deref().unwrap_or_default());
        let (mut waits, own) = (of(&self.sleeper)?, of(&self.own)?);
        // The sleeper's shortest wait is the interrupt alone.
        let storm = waits.iter().map(|wait| wait.end - wait.start).min();
        let storm = storm.filter(|_| self.has_storms).unwrap_or_default();
        let storms = Vec::from_iter(waits.iter().map(|wait| wait.start..wait.start + storm));
        for hog in self.own.iter().flat_map(|hogs| hogs.chunks(1)) {
            waits.extend(gaps(&intervals(hog)?).map(|gap| {
                // The task that an interrupt finds on the CPU is not waiting yet.
                let hit = storms
                    .iter()
                    .find(|storm| storm.start.abs_diff(gap.start) < us(50));
                hit.map_or(gap.start, |storm| storm.end.min(gap.end))..gap.end
            }));
        }
        waits.retain(|wait| window.contains(&wait.start) && window.contains(&wait.end));
        waits.sort_by_key(|wait| wait.end - wait.start);
        let tail = &waits[(quantile * waits.len() as f64) as usize..];

        let throttled = gaps(&own).filter(|gap| gap.end - gap.start > THROTTLED_GAP);
        let by_precedence = [
            ("throttled", throttled.collect()),
            ("interrupts", storms),
            ("realtime", of(&self.realtime)?),
            ("behind", of(&self.behind)?),
            ("own", own),
        ];
        let total: Duration = tail.iter().map(|wait| wait.end - wait.start).sum();
        let mut shares = BTreeMap::new();
        for wait in tail {
            let step = (wait.end - wait.start) / 50;
            for time in (0..50).map(|i| wait.start + step * i + step / 2) {
                let cause = by_precedence
                    .iter()
                    .find(|(_, times)| contains(times, time));
                let share = shares.entry(cause.map_or("unlogged", |cause| cause.0));
                *share.or_insert(0.0) += 100.0 * step.div_duration_f64(total);
            }
        }
        Ok(shares)
    }
}
