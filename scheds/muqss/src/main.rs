//! The Multiple Queue Skiplist Scheduler. The algorithm is in `bpf/`.

mod iso;
mod policy;

scx_classics_loader::main!(policy::POLICY, iso::SUBCOMMAND);
