//! The running settings against the configuration file. The file is read with the tuner unlocked,
//! so that a disk that hangs holds up only whoever asked.

use std::sync::Mutex;

use anyhow::Result;
use log::info;

use crate::exit::{Status, invalid};
use crate::settings::report::{Drift, Outcome};
use crate::settings::{Layer, config};
use crate::sys::lock;
use crate::tuner::{Basis, Tuner};

/// Empty without `--config`.
fn read(tuner: &Mutex<Tuner>) -> Result<Layer> {
    let (schema, path) = {
        let tuner = lock(tuner);
        (tuner.schema().clone(), tuner.config())
    };
    path.map_or(Ok(Layer::default()), |path| config::load(&schema, &path))
}

pub fn drift(tuner: &Mutex<Tuner>) -> Result<Drift> {
    let file = read(tuner)?;
    Ok(lock(tuner).drift(&file))
}

pub fn reload(tuner: &Mutex<Tuner>, saved: bool) -> Result<Outcome> {
    let path = lock(tuner).config();
    let path = path.ok_or_else(|| invalid("the scheduler was started without --config"))?;
    let file = read(tuner)?;
    let outcome = lock(tuner).replace_file(file, saved)?;
    info!("reread {}", path.display());
    Ok(outcome)
}

/// A file that has gone bad must not stand in the way of an undo.
pub fn reset(tuner: &Mutex<Tuner>, names: &[String], cause: &str) -> Result<Outcome> {
    match read(tuner).and_then(|file| lock(tuner).reset(names, Basis::File(file), cause)) {
        Err(error) if Status::of(&error) == Status::Invalid => {
            let mut outcome = lock(tuner).reset(names, Basis::LastRead, cause)?;
            let warning = format!("{error:#}; the file counts as it was last read");
            outcome.warnings.push(warning);
            Ok(outcome)
        }
        result => result,
    }
}
