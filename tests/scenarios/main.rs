//! Black-box scenarios, a module per area. An area named after a policy gets its program in the guest.

mod ab;
mod cgroups;
mod control;
mod cost;
mod demo;
mod eevdf;
mod example;
mod fdl;
mod fiddler;
mod field;
mod freebsd;
mod frequency;
mod guard;
mod harness;
mod install;
mod kubernetes;
mod latency;
mod loader;
mod lockstep;
mod muqss;
mod overhead;
mod policies;
mod power;
mod programs;
mod real_time;
mod redis;
mod survival;
mod wakeups;

fn main() -> std::process::ExitCode {
    scx_tests::main([
        ("4bsd", freebsd::four_bsd()),
        ("ab", ab::scenarios()),
        ("control", control::scenarios()),
        ("cost", cost::scenarios()),
        ("demo", demo::scenarios()),
        ("eevdf", eevdf::scenarios()),
        ("example", example::scenarios()),
        ("fdl", fdl::scenarios()),
        ("field", field::scenarios()),
        ("frequency", frequency::scenarios()),
        ("guard", guard::scenarios()),
        ("harness", harness::scenarios()),
        ("install", install::scenarios()),
        ("kubernetes", kubernetes::scenarios()),
        ("latency", latency::scenarios()),
        ("loader", loader::scenarios()),
        ("lockstep", lockstep::scenarios()),
        ("muqss", muqss::scenarios()),
        ("overhead", overhead::scenarios()),
        ("power", power::scenarios()),
        ("programs", programs::scenarios()),
        ("quota", cgroups::quota()),
        ("real_time", real_time::scenarios()),
        ("shares", cgroups::shares()),
        ("survival", survival::scenarios()),
        ("ule", freebsd::ule()),
        ("wakeups", wakeups::scenarios()),
    ])
}
