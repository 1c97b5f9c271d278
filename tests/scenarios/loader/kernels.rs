//! Kernels that are built or installed in unusual ways.

use scx_tests::Output;
use scx_tests::prelude::*;

use super::{POLICY, command, refused, small, sysfs};

pub fn scenarios() -> Vec<Scenario> {
    vec![
        Scenario::full("preempt_rt_is_refused", preempt_rt)
            .on(small())
            .kernels(&["7.3-rt"]),
        Scenario::full("no_kernel_configuration_is_needed", no_configuration)
            .on(small())
            .kernels(&["6.12", "6.18"])
            .needs(&["scx_ule", "scx_4bsd", "scx_muqss", "scx_fdl"])
            .own_boot(),
    ]
}

fn preempt_rt(g: &mut Guest) -> Result<()> {
    g.sh("grep -qx CONFIG_PREEMPT_RT=y /boot/config-*")?;
    for args in ["", "--replace", "check", "check --json"] {
        refused(&mut command(args), 5, "PREEMPT_RT")?;
    }
    ensure!(sysfs("enable_seq")? == "0");
    Ok(())
}

fn no_configuration(g: &mut Guest) -> Result<()> {
    g.sh("mv /boot/config-* /tmp/config
        touch /tmp/empty
        [ ! -e /proc/config.gz ] || mount --bind /tmp/empty /proc/config.gz
        echo '# CONFIG_PREEMPT_RCU is not set' >/tmp/unset")?;
    let is_set = read("/tmp/config")?.contains("CONFIG_PREEMPT_RCU=y");
    let truth = format!(
        "'CONFIG_PREEMPT_RCU': set to {}",
        if is_set { 'y' } else { 'n' }
    );
    for args in ["check -vv", "check -vv --kconfig /tmp/unset"] {
        let output = Output::of(&mut command(args))?;
        ensure!(
            output.stderr.contains(&truth),
            "{args} does not log {truth}"
        );
        output.success()?;
    }
    refused(&mut command("--kconfig /tmp/absent"), 2, "cannot read")?;
    g.load(POLICY, &["--kconfig", "/tmp/config"])?.stop()?;
    for policy in ["ule", "4bsd", "muqss", "fdl"] {
        g.load(policy, &[])?.stop()?;
    }
    Ok(())
}
