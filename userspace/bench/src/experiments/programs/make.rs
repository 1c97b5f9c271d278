//! A parallel build of real C files.

use std::cmp::Reverse;
use std::fs;
use std::os::unix::fs::symlink;

use anyhow::{Context, Result, ensure};
use tempfile::TempDir;

use super::command::{command, output, scratch_folder};
use crate::experiments::{Figures, Setup, figures};
use crate::suite::TIME;
use crate::{Tasks, now, task};

pub struct Build {
    folder: TempDir,
    args: String,
}

impl Build {
    pub fn new(setup: &Setup) -> Result<Self> {
        let sources = setup
            .sources
            .as_ref()
            .context("name a folder of C files with --sources")?;
        let (sources, folder) = (sources.canonicalize()?, scratch_folder(setup)?);
        let mut files = Vec::new();
        for entry in fs::read_dir(&sources)? {
            let path = entry?.path();
            if path.extension().is_some_and(|extension| extension == "c") {
                files.push((Reverse(fs::metadata(&path)?.len()), path));
            }
        }
        ensure!(!files.is_empty(), "{} has no C files", sources.display());
        // The largest go first, or the time would be that of whichever came last.
        files.sort();
        // Links with names of our own keep the user's names out of make and its shell.
        symlink(&sources, folder.path().join("sources"))?;
        let mut args = format!(
            "-Bs -j{} CPPFLAGS=-Isources CFLAGS=-w",
            2 * setup.cpus.len()
        );
        for (index, (_, path)) in files.iter().enumerate() {
            symlink(path, folder.path().join(format!("{index}.c")))?;
            args += &format!(" {index}.o");
        }
        Ok(Self { folder, args })
    }

    fn run(&self) -> Result<()> {
        let mut make = command("make", &self.args)?;
        // A compiler that is killed leaves its temporary files behind.
        make.env("TMPDIR", self.folder.path());
        output(make.current_dir(&self.folder)).map(drop)
    }

    /// Builds again and again, until the task is dropped.
    pub fn endlessly(&self) -> Result<Tasks> {
        task().spawn(|_| {
            loop {
                self.run()?;
            }
        })
    }

    pub fn time_ms(&self) -> Result<f64> {
        let start = now();
        self.run()?;
        Ok((now() - start).as_secs_f64() * 1e3)
    }
}

pub fn make(setup: &Setup) -> Result<Figures> {
    figures([(TIME, Build::new(setup)?.time_ms()?)])
}
