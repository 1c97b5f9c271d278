//! What each arm lets be varied, from its scheduler's own declarations.

use std::process::Command;

use anyhow::{Context, Result, ensure};

use crate::job::output_of;
use crate::plan::{Plan, Tune};
use crate::run::classics;
use crate::run::equipment::Equipment;
use crate::run::launch::Program;
use crate::status::Status;
use crate::tune::declarations::{Declarations, Range};

/// Refuses a search that could not be carried out, while nothing has changed yet.
pub fn check(plan: &Plan, equipment: &Equipment) -> Result<()> {
    let program = |arm: usize| equipment.programs[arm].as_ref();
    plan.tune
        .iter()
        .try_for_each(|tune| of(tune, program).map(drop))
}

fn declarations(program: &Program) -> Result<Declarations> {
    let mut command = Command::new(&program.path);
    command.arg("describe");
    let parse = |text: String| Ok(serde_json::from_str(&text)?);
    let declared = output_of(command, classics::TIMEOUT).and_then(parse);
    let path = program.path.display();
    declared.with_context(|| format!("{path} does not describe its settings; upgrade it"))
}

/// By arm. The kernel's scheduler and other people's have nothing to vary.
pub fn of<'a>(
    tune: &Tune,
    program: impl Fn(usize) -> Option<&'a Program>,
) -> Result<Vec<Vec<Range>>> {
    let ours = |arm| program(arm).filter(|program| program.check.is_some());
    let declared = (0..tune.arms.len()).map(|arm| ours(arm).map(declarations).transpose());
    choose(tune, &declared.collect::<Result<Vec<_>>>()?).map_err(|why| Status::Usage.because(why))
}

fn choose(tune: &Tune, declared: &[Option<Declarations>]) -> Result<Vec<Vec<Range>>> {
    ensure!(
        declared.iter().any(Option::is_some),
        "there is nothing to tune; give one of this collection's schedulers as an --arm, or compare others with `run`"
    );
    let marked = |own: &Option<Declarations>| {
        let own = own.iter().filter(|_| tune.vary.is_empty());
        own.flat_map(Declarations::worth_tuning).collect()
    };
    let mut arms: Vec<Vec<Range>> = declared.iter().map(marked).collect();
    for vary in &tune.vary {
        let mut known = false;
        for (ranges, own) in arms.iter_mut().zip(declared) {
            let range = own.as_ref().map_or(Ok(None), |own| own.range(vary));
            let Some(range) = range.with_context(|| format!("--vary {vary}"))? else {
                continue;
            };
            let same =
                |other: &Range| (&other.matcher, &other.name) == (&range.matcher, &range.name);
            ensure!(
                !ranges.iter().any(same),
                "--vary names {} twice",
                range.name
            );
            ranges.push(range);
            known = true;
        }
        let offers = Vec::from_iter(declared.iter().flatten().map(|own| own.offer(vary)));
        ensure!(
            known,
            "--vary {vary}: no arm has `{}`; {}",
            vary.name,
            offers.join("; ")
        );
    }
    ensure!(
        arms.len() > 1 || !arms[0].is_empty(),
        "that scheduler marks no setting as worth tuning; name some with --vary"
    );
    Ok(arms)
}
