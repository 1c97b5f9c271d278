//! `save`. The command does the writing, since a loader under systemd may not touch /etc.

use std::fs::{self, File, Metadata, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::{MetadataExt, PermissionsExt, fchown};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use clap::ArgMatches;
use scx_classics_host::control::Request;

use crate::control::client;
use crate::exit::invalid;
use crate::output::to_stdout;
use crate::settings::report::{Change, Export, Outcome};
use crate::settings::{Layer, Layers, Machine, Schema, config, edit};
use crate::topology::Topology;

pub fn run(schema: &Schema, matches: &ArgMatches) -> Result<()> {
    let program = schema.program();
    let client = client(&program);
    let export = |without_flags| client.call::<Export>(&Request::Export { without_flags });
    let whole = export(false)?;
    let named = matches.get_one::<PathBuf>("file");
    let path = named.or(whole.config.as_ref()).ok_or_else(|| {
        invalid(format!(
            "{program} was started without --config; name a file to save to"
        ))
    })?;
    // Through any link, which thereby stays one.
    let real = |path: &Path| fs::canonicalize(path).or_else(|_| std::path::absolute(path));
    let path = real(path)?;
    let its_own = whole.config.as_deref().map(real).transpose()?.as_ref() == Some(&path);
    let toml = if its_own {
        export(true)?.toml
    } else {
        whole.toml
    };

    let wanted = config::parse(schema, toml.as_bytes())?;
    let text = update(schema, &path, wanted)
        .with_context(|| format!("nothing was saved to {}", path.display()))?;
    to_stdout(&text)?;
    if its_own {
        let outcome: Outcome = client.call(&Request::Reload { saved: true })?;
        outcome
            .warnings
            .iter()
            .for_each(|text| log::warn!("{text}"));
    }
    Ok(())
}

/// Makes the file say `wanted`, and returns what to tell the user.
fn update(schema: &Schema, path: &Path, wanted: Layer) -> Result<String> {
    let (name, metadata) = (path.display(), fs::metadata(path).ok());
    let bytes = metadata.as_ref().map(|_| config::read(path)).transpose()?;
    let old = config::decode(bytes.as_deref().unwrap_or_default());
    let said = config::parse(schema, old.as_bytes())?;
    if said == wanted && bytes.is_some() {
        return Ok(format!("{name} is up to date\n"));
    }
    let new = edit::rewrite(schema, &old, &wanted)?;

    let machine = Machine::new(&Topology::discover()?);
    let [before, after] = [said, wanted].map(|file| {
        let layers = Layers {
            file,
            ..Layers::default()
        };
        layers.resolve(schema, machine)
    });
    let changes = Change::between(schema, &before, &after).into_iter();
    let mut text = String::from_iter(changes.map(|change| format!("{change}\n")));
    text += &format!("saved to {name}");
    if let Some(bytes) = &bytes {
        let previous = path.with_added_extension("previous");
        replace(&previous, bytes, metadata.as_ref())?;
        text += &format!("; what it held is in {}", previous.display());
    }
    replace(path, new.as_bytes(), metadata.as_ref())?;
    Ok(text + "\n")
}

/// Even a crash leaves `path` whole: as it was, or with `bytes` and the owner and mode of `like`.
fn replace(path: &Path, bytes: &[u8], like: Option<&Metadata>) -> io::Result<()> {
    let folder = path.parent().unwrap_or(path);
    let mut draft = tempfile::NamedTempFile::new_in(folder)?;
    draft.write_all(bytes)?;
    let file = draft.as_file();
    fchown(file, like.map(Metadata::uid), like.map(Metadata::gid))?;
    file.set_permissions(like.map_or(Permissions::from_mode(0o644), Metadata::permissions))?;
    file.sync_all()?;
    draft.persist(path)?;
    File::open(folder)?.sync_all()
}
