//! The column `tuned` must change the kernel's settings, and leave none changed.

use scx_tests::prelude::*;

pub fn scenario() -> Scenario {
    Scenario::full("tuning_is_undone", is_undone)
        .needs(&["scx_bench"])
        .own_boot()
}

fn settings() -> Result<[String; 4]> {
    let debug = |name| read(format!("/sys/kernel/debug/sched/{name}"));
    let autogroup = read("/proc/sys/kernel/sched_autogroup_enabled")?;
    Ok([
        debug("base_slice_ns")?,
        debug("preempt")?,
        debug("features")?,
        autogroup,
    ])
}

fn is_undone(_: &mut Guest) -> Result<()> {
    const LINE: &str = "tuned base_slice_ns=5000000 preempt=full NO_PLACE_LAG autogroup=0";
    let before = settings()?;
    for killed in [false, true] {
        let args = [
            "run",
            "idle",
            "--repeats",
            "1",
            "--length-pct",
            "20",
            "--scheduler",
            LINE,
        ];
        let bench = task().program("scx_bench", &args)?;
        wait_until("every setting to change", secs(10), || {
            Ok(settings()?
                .iter()
                .zip(&before)
                .all(|(now, before)| now != before))
        })?;
        if killed {
            bench.signal(libc::SIGKILL);
            sleep(ms(500));
        } else {
            bench.wait()?;
        }
        let after = settings()?;
        ensure!(
            after == before,
            "killed: {killed}; {before:?} became {after:?}"
        );
    }
    Ok(())
}
