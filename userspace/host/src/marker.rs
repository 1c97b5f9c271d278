//! An ELF note that marks our schedulers' programs. Asking a program what it is would mean running
//! a stranger's scheduler unguarded.

use std::fs::File;
use std::path::Path;

use elf::ElfStream;
use elf::endian::AnyEndian;

/// An ELF note with an owner and no description: the sizes of those two, its type, and the owner.
#[repr(C)]
pub struct Note([u32; 3], [u8; 16]);

/// What [`mark_program!`](crate::mark_program) puts into a program.
pub const NOTE: Note = Note([13, 0, 1], *b"scx-classics\0\0\0\0");

/// Marks the program as one of our schedulers. Stripping it keeps the note.
#[macro_export]
macro_rules! mark_program {
    () => {
        #[used]
        #[unsafe(link_section = ".note.scx-classics")]
        static MARKER: $crate::marker::Note = $crate::marker::NOTE;
    };
}

/// Whether the file at `program` has the mark.
pub fn is_on(program: &Path) -> bool {
    let find = || {
        let mut elf = ElfStream::<AnyEndian, _>::open_stream(File::open(program).ok()?).ok()?;
        elf.section_header_by_name(".note.scx-classics")
            .ok()?
            .copied()
    };
    find().is_some()
}

#[cfg(test)]
mod tests {
    crate::mark_program!();

    #[test]
    fn only_a_marked_program_is_recognised() {
        assert!(super::is_on(&std::env::current_exe().unwrap()));
        for other in ["/bin/sh", file!(), "/", "/absent"] {
            assert!(!super::is_on(other.as_ref()), "{other}");
        }
    }
}
