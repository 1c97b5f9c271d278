//! The decay-usage scheduler of 4BSD. The algorithm is in `bpf/`.

mod policy;

scx_classics_loader::main!(policy::POLICY);
