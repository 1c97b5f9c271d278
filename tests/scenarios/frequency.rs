//! The frequency hints in a closed loop: under the real schedutil, with the driver of
//! tests/mockfreq, and with the kernel's scheduler as the control.

use std::fs::File;
use std::os::unix::fs::FileExt;

use scx_tests::prelude::*;

use crate::policies::with_each_policy;

const FULL_MHZ: f64 = 2000.0;

pub fn scenarios() -> Vec<Scenario> {
    let shape = |extra: &'static str| {
        move |scenario: Scenario| {
            // The flag of APERF and MPERF, without which the kernel offers no frequency invariance.
            let machine = Machine::cpus(2).boot_arg("setcpuid=104").boot_arg(extra);
            scenario
                .on(machine)
                .kernels(&["7.3"])
                .needs(&["target/mockfreq"])
        }
    };
    let mut all = Vec::from(with_each_policy(
        "follows_the_load",
        follows_the_load,
        shape("nohz=on"),
    ));
    for (name, extra) in [
        ("cap_is_lifted", "nohz=on"),
        ("cap_is_lifted_nohz", "nohz_full=1"),
    ] {
        all.push(shape(extra)(
            Scenario::full(name, cap_is_lifted).needs(&["scx_eevdf"]),
        ));
    }
    all
}

fn start_driver(g: &mut Guest) -> Result<()> {
    g.allow_kernel_message("mockfreq: loading out-of-tree module");
    g.allow_kernel_message("mockfreq: module verification failed");
    g.sh(
        "[ -d /sys/module/mockfreq ] || insmod /src/target/mockfreq/mockfreq.ko \
          key=0x$(awk '$3 == \"arch_scale_freq_key\" { print $1 }' /proc/kallsyms)",
    )?;
    set_policies("scaling_governor", "schedutil")
}

fn set_policies(file: &str, value: &str) -> Result<()> {
    let path = |cpu| format!("/sys/devices/system/cpu/cpu{cpu}/cpufreq/{file}");
    (0..2).try_for_each(|cpu| write(path(cpu), value))
}

struct Meter(File);

impl Meter {
    fn open() -> Result<Self> {
        Ok(Self(File::open("/sys/module/mockfreq/parameters/mhz")?))
    }

    fn mhz(&self, cpu: usize) -> Result<f64> {
        let mut text = [0; 64];
        let length = self.0.read_at(&mut text, 0)?;
        let mut all = str::from_utf8(&text[..length])?.split(',');
        Ok(all.nth(cpu).context("too few CPUs")?.parse()?)
    }
}

#[derive(Clone, Copy, Debug)]
enum Burst {
    /// CPU time, however slow the CPU is.
    Lasting(Duration),
    /// Work that takes this long at full speed, and longer below.
    Worth(Duration),
}

/// The mean frequency at which a task runs that has a `burst` in every `period`. One that `hops`
/// has each on the other CPU.
fn mean_mhz(burst: Burst, period: Duration, hops: bool) -> Result<f64> {
    const STEP: Duration = us(250);
    let worker = task().cpu(1).spawn(|probe| {
        let (meter, mut cpu) = (Meter::open()?, 1);
        loop {
            let due = now() + period;
            let (Burst::Lasting(mut left) | Burst::Worth(mut left)) = burst;
            while !left.is_zero() {
                spin_until(now() + STEP);
                let mhz = meter.mhz(cpu)?;
                // A microsecond stands for a megahertz.
                let end = now();
                probe.record(end - us(mhz as u64), end);
                left = left.saturating_sub(match burst {
                    Burst::Lasting(_) => STEP,
                    Burst::Worth(_) => STEP.mul_f64(mhz / FULL_MHZ),
                });
            }
            cpu ^= usize::from(hops);
            task().cpu(cpu).apply_to_pid(0)?;
            sleep_until(due);
        }
    })?;
    sleep(secs(1));
    Ok(measure(secs(2), &[&worker])?.samples(&worker).mean_us())
}

/// How long a hog that has `slept` first takes to bring an idle CPU to full speed, in ms.
fn climb_ms(slept: Duration) -> Result<f64> {
    task().cpu(1).duty_cycle(us(100), ms(5))?.samples(100)?;
    let hog = task().cpu(1).spawn(|probe| {
        let meter = Meter::open()?;
        let asleep_until = now() + slept;
        while now() < asleep_until {
            sleep(ms(20));
        }
        let start = now();
        while meter.mhz(1)? < FULL_MHZ && now() - start < secs(2) {
            spin_until(now() + ms(1));
        }
        probe.record(start, now());
        Ok(())
    })?;
    hog.wait()?;
    Ok(hog.samples(1)?.max_us() / 1e3)
}

fn follows_the_load(g: &mut Guest, policy: &str) -> Result<()> {
    use Burst::{Lasting, Worth};
    let bursts = [
        (Lasting(ms(50)), ms(250), false),
        (Lasting(ms(50)), ms(250), true),
        (Worth(ms(20)), ms(200), false),
        (Worth(ms(100)), ms(500), true),
    ];
    let light = [
        (Worth(us(500)), ms(10)),
        (Worth(ms(2)), ms(10)),
        (Worth(ms(1)), ms(4)),
    ];
    let sleeps = [Duration::ZERO, secs(1)];
    start_driver(g)?;
    // This task is real-time, and schedutil gives full speed to any CPU on which it runs.
    g.keep_to_first_cpu()?;
    let figures = g.compare(policy, &[], |_| {
        let bursts = bursts.map(|(burst, period, hops)| mean_mhz(burst, period, hops));
        let light = light.map(|(burst, period)| mean_mhz(burst, period, false));
        Result::<Vec<_>>::from_iter(bursts.into_iter().chain(light).chain(sleeps.map(climb_ms)))
    })?;
    let mut pairs = figures.kernel.into_iter().zip(figures.ours);
    for (case, (kernel, ours)) in bursts.iter().zip(&mut pairs) {
        g.expect(&format!("{case:?}, MHz"), ours).at_least(kernel);
    }
    for (case, (kernel, ours)) in light.iter().zip(&mut pairs) {
        g.expect(&format!("{case:?}, MHz"), ours)
            .at_most(1.1 * kernel);
    }
    for (slept, (kernel, ours)) in sleeps.iter().zip(&mut pairs) {
        g.expect(
            &format!("the climb after {slept:?} of light work, ms"),
            ours,
        )
        .at_most(kernel);
    }
    Ok(())
}

/// The governor learns of a new limit only when the scheduler calls it.
fn cap_is_lifted(g: &mut Guest) -> Result<()> {
    start_driver(g)?;
    for hints in ["off", "on"] {
        set_policies("scaling_max_freq", "800000")?;
        g.under("eevdf", &["--freq-hints", hints], |g| {
            let hogs_speed = || {
                let _hog = task().cpu(1).hog()?;
                sleep(ms(300));
                Meter::open()?.mhz(1)
            };
            g.expect("a hog under the cap, MHz", hogs_speed()?)
                .near(800.0, 0.0);
            set_policies("scaling_max_freq", "2000000")?;
            sleep(ms(100));
            g.expect("and without, MHz", hogs_speed()?)
                .near(FULL_MHZ, 0.0);
            Ok(())
        })?;
    }
    Ok(())
}
