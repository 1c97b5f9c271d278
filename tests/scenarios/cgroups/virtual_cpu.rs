//! A KVM guest that spins: one system call that never returns, and holds no lock.

use std::fs::OpenOptions;
use std::os::fd::AsRawFd;
use std::ptr;

use scx_tests::prelude::*;

const CREATE_VM: u64 = 0xae01;
const SET_USER_MEMORY_REGION: u64 = 0x4020_ae46;
const CREATE_VCPU: u64 = 0xae41;
const RUN: u64 = 0xae80;

const PAGE: usize = 4096;

/// An x86 CPU starts 16 bytes below 4 GiB.
const LAST_PAGE: u64 = 0xffff_f000;
const JUMP_TO_SELF: [u8; 2] = [0xeb, 0xfe];

fn ioctl(fd: i32, request: u64, argument: u64) -> Result<i32> {
    // SAFETY: each caller's argument is what its request takes.
    let result = unsafe { libc::ioctl(fd, request as _, argument) };
    ensure!(
        result >= 0,
        "KVM request {request:x}: {}",
        std::io::Error::last_os_error()
    );
    Ok(result)
}

pub fn start(g: &Guest, member: Builder) -> Result<Tasks> {
    g.sh(
        "cd /modules; [ -e /dev/kvm ] || for m in irqbypass kvm ccp kvm-amd; do insmod $m.ko; done",
    )
    .context("if the cached kernel has no KVM modules, delete it")?;
    member.spawn(|_| {
        let kvm = OpenOptions::new().read(true).write(true).open("/dev/kvm")?;
        let machine = ioctl(kvm.as_raw_fd(), CREATE_VM, 0)?;
        let (access, flags) = (
            libc::PROT_READ | libc::PROT_WRITE,
            libc::MAP_SHARED | libc::MAP_ANONYMOUS,
        );
        // SAFETY: a new mapping, which aliases nothing.
        let memory = unsafe { libc::mmap(ptr::null_mut(), PAGE, access, flags, -1, 0) };
        ensure!(memory != libc::MAP_FAILED);
        // SAFETY: within the page.
        unsafe {
            memory
                .byte_add(PAGE - 16)
                .cast::<[u8; 2]>()
                .write(JUMP_TO_SELF)
        };
        let region = [0, LAST_PAGE, PAGE as u64, memory as u64];
        ioctl(machine, SET_USER_MEMORY_REGION, region.as_ptr() as u64)?;
        ioctl(ioctl(machine, CREATE_VCPU, 0)?, RUN, 0)?;
        bail!("the virtual CPU stopped")
    })
}
