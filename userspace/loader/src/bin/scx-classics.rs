//! Chooses the scheduler of a host, and reports on whichever runs.

fn main() -> std::process::ExitCode {
    scx_classics_loader::manage()
}
