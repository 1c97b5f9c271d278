//! A BPF array in this process's memory, which the kernel's programs may be writing meanwhile.

use std::marker::PhantomData;
use std::os::fd::{AsFd, AsRawFd};
use std::{io, ptr};

use anyhow::{Context, Result};
use libbpf_rs::Map;

use super::types;

/// # Safety
/// Any bytes are a valid value, so a torn read is merely a wrong one.
pub unsafe trait Plain: Copy {}

macro_rules! plain {
    ($($name:ty),*) => {$(
        // SAFETY: it is made of integers alone.
        unsafe impl Plain for $name {}
    )*};
}

plain!(u16, u32, u64);
plain!(
    types::ended_wait,
    types::run,
    types::tally_entry,
    types::wait_sum
);

pub struct Mapped<Element> {
    start: *mut u8,
    size: usize,
    element: PhantomData<Element>,
}

impl<Element> Mapped<Element> {
    pub fn new(map: &Map) -> Result<Self> {
        let size = libbpf_rs::MapCore::max_entries(map) as usize * size_of::<Element>();
        let (access, fd) = (libc::PROT_READ | libc::PROT_WRITE, map.as_fd().as_raw_fd());
        // SAFETY: the kernel chooses the address, and refuses more than the array has.
        let start = unsafe { libc::mmap(ptr::null_mut(), size, access, libc::MAP_SHARED, fd, 0) };
        if start == libc::MAP_FAILED {
            return Err(io::Error::last_os_error()).context("cannot map the probes' memory");
        }
        Ok(Self {
            start: start.cast(),
            size,
            element: PhantomData,
        })
    }

    pub fn len(&self) -> usize {
        self.size / size_of::<Element>()
    }

    fn field<T>(&self, index: usize, offset: usize) -> *mut T {
        let at = index * size_of::<Element>() + offset;
        assert!(at + size_of::<T>() <= self.size && at.is_multiple_of(align_of::<T>()));
        self.start.wrapping_add(at).cast()
    }

    /// The field at `offset` in the element at `index`.
    pub fn read<T: Plain>(&self, index: usize, offset: usize) -> T {
        // SAFETY: `field` has checked the bounds and the alignment.
        unsafe { self.field::<T>(index, offset).read_volatile() }
    }

    pub fn write<T: Plain>(&self, index: usize, offset: usize, value: T) {
        // SAFETY: as for `read`; no reference to this memory exists.
        unsafe { self.field::<T>(index, offset).write_volatile(value) }
    }
}

impl<Element> Drop for Mapped<Element> {
    fn drop(&mut self) {
        // SAFETY: `new` mapped exactly this.
        unsafe { libc::munmap(self.start.cast(), self.size) };
    }
}
