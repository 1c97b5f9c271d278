//! FreeBSD's ULE. The algorithm is in `bpf/`.

mod policy;

scx_classics_loader::main!(policy::POLICY);
