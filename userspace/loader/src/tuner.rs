//! The one place where settings change: judged as a whole, published, and only then kept.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use log::{info, warn};

use crate::cgroups::Resolver;
use crate::exit::invalid;
use crate::extension::{Extension, Situation};
use crate::latency::ByRule;
use crate::matches::Matches;
use crate::settings::report::{Change, Difference, Drift, Export, Outcome, Report};
use crate::settings::{
    Effective, Layer, Layers, Machine, Rule, Schema, Source, Temporary, config, doubts,
};

const MAX_TEMPORARY: usize = 128;
const MAX_TRIAL: Duration = Duration::from_secs(30 * 24 * 3600);

/// Whatever must follow the settings and the cgroups that rules name: in practice, BPF maps.
pub trait Target: Send {
    /// Puts all of it into effect at once, or fails and changes nothing.
    fn publish(&mut self, effective: &Effective, matches: &Matches) -> Result<()>;

    /// How the rules' latency targets have been met.
    fn wakeups(&self) -> ByRule {
        ByRule::new()
    }
}

/// How long a change lasts. The default is until the process ends.
#[derive(Clone, Copy, Debug, Default)]
pub struct Term {
    pub duration: Option<Duration>,
    /// The control connection that it is leased to.
    pub connection: Option<u64>,
}

/// What `reset` returns to.
pub enum Basis {
    Defaults,
    /// The flags, and a file that says this.
    File(Layer),
    /// The flags, and the file as it was at the start or the last reload.
    LastRead,
}

pub struct Tuner {
    schema: Arc<Schema>,
    extension: Option<&'static dyn Extension>,
    machine: Machine,
    /// The flags and the file, untouched by `set` and `reset`.
    given: Layers,
    layers: Layers,
    effective: Effective,
    resolver: Resolver,
    matches: Matches,
    /// Absent until the BPF is loaded.
    target: Option<Box<dyn Target>>,
    /// How many updates have changed a value.
    pub updates: u64,
}

impl Tuner {
    pub fn new(
        schema: Arc<Schema>,
        extension: Option<&'static dyn Extension>,
        machine: Machine,
        layers: Layers,
        mut resolver: Resolver,
    ) -> Result<Self> {
        let effective = layers.resolve(&schema, machine);
        effective.validate(&schema, machine)?;
        let tuner = Self {
            matches: resolver.resolve(&effective),
            schema,
            extension,
            machine,
            given: layers.clone(),
            layers,
            effective,
            resolver,
            target: None,
            updates: 0,
        };
        tuner.extend(&tuner.effective, &tuner.matches)?;
        Ok(tuner)
    }

    /// Tells the policy's extension, if it has one.
    fn extend(&self, effective: &Effective, matches: &Matches) -> Result<()> {
        let situation = Situation {
            schema: &self.schema,
            effective,
            matches,
            online_cpus: self.machine.online_cpus,
        };
        self.extension.map_or(Ok(()), |e| e.update(&situation))
    }

    fn publish(&mut self, effective: &Effective, matches: &Matches) -> Result<()> {
        self.extend(effective, matches)?;
        self.target
            .as_mut()
            .map_or(Ok(()), |target| target.publish(effective, matches))
    }

    pub fn schema(&self) -> &Arc<Schema> {
        &self.schema
    }

    pub fn effective(&self) -> &Effective {
        &self.effective
    }

    pub fn matches(&self) -> &Matches {
        &self.matches
    }

    pub fn report(&self) -> Report {
        let temporary = &self.layers.temporary;
        let cgroups = self.extension.map(|e| e.report()).unwrap_or_default();
        Report::new(
            &self.schema,
            &self.effective,
            &self.matches,
            temporary,
            cgroups,
        )
    }

    pub fn wakeups(&self) -> ByRule {
        self.target
            .as_ref()
            .map(|t| t.wakeups())
            .unwrap_or_default()
    }

    /// What is doubtful about the rules as they stand.
    pub fn warnings(&self) -> Vec<String> {
        let doubts =
            doubts::about_rules(&self.schema, self.machine, &self.effective, &self.matches);
        let extension = self.extension.into_iter().flat_map(|e| e.warnings());
        doubts
            .into_iter()
            .chain(self.matches.warnings.clone())
            .chain(extension)
            .collect()
    }

    /// Hands the settings to newly loaded BPF. Defaults follow `machine`, which hotplug may have
    /// changed, unless the operator's own values would then be contradicted.
    pub fn retarget(&mut self, mut target: Box<dyn Target>, machine: Machine) -> Result<()> {
        let mut effective = self.layers.resolve(&self.schema, machine);
        match effective.validate(&self.schema, machine) {
            Ok(()) => self.machine = machine,
            Err(error) => {
                warn!("defaults stay as they were before the CPUs changed: {error:#}");
                effective = self.effective.clone();
            }
        }
        self.extend(&effective, &self.matches)?;
        target.publish(&effective, &self.matches)?;
        for change in Change::between(&self.schema, &self.effective, &effective) {
            info!("{change} (the CPUs changed)");
        }
        self.effective = effective;
        self.target = Some(target);
        Ok(())
    }

    /// Applies `change` for `term`. A connection's new lease replaces its old one.
    pub fn set(&mut self, change: Layer, term: Term, cause: &str) -> Result<Outcome> {
        if term.duration.is_some_and(|d| d.is_zero() || d > MAX_TRIAL) {
            return Err(invalid("a temporary change lasts from 1 ms to 30 days"));
        }
        let mut layers = self.layers.clone();
        let lasting = term.duration.is_none() && term.connection.is_none();
        if term.connection.is_some() {
            layers.temporary.retain(|t| t.connection != term.connection);
        }
        let beneath = if lasting {
            layers.lasting()
        } else {
            layers.clone()
        };
        let beneath = beneath.resolve(&self.schema, self.machine);
        if let Some(matcher) = change.dropped.iter().find(|m| beneath.rule(m).is_none()) {
            return Err(invalid(match self.effective.rule(matcher) {
                Some(_) => format!("rule {matcher} is temporary; `reset rules` ends it early"),
                None => format!("there is no rule {matcher} to drop; `get` lists the rules"),
            }));
        }

        let policy = &self.schema.policy;
        let lost = |new: &Rule| new.losses(policy, beneath.rule(&new.matcher)?);
        let losses = Vec::from_iter(change.rules.iter().filter_map(lost));

        if lasting {
            layers.absorb(change.clone());
        } else if layers.temporary.len() == MAX_TEMPORARY {
            return Err(invalid(format!(
                "{MAX_TEMPORARY} temporary changes are in effect; wait, or end them with `reset`"
            )));
        } else {
            layers.temporary.push(Temporary {
                layer: change.clone(),
                expires: term.duration.map(|duration| Instant::now() + duration),
                connection: term.connection,
            });
        }
        let mut outcome = self.commit(layers, cause)?;
        outcome.warnings.extend(losses);
        if lasting {
            outcome.warnings.extend(self.masked(&change));
        }
        Ok(outcome)
    }

    /// A warning for each part of a lasting `change` that a temporary one hides.
    fn masked(&self, change: &Layer) -> impl Iterator<Item = String> {
        let hidden = |&&index: &&usize| self.effective.entries[index].source == Source::Temporary;
        let settings = change.values.keys().filter(hidden);
        let settings = settings.map(|&index| self.schema.settings[index].name.to_owned());
        let rules = change.rules.iter();
        let rules = rules.filter(|rule| self.effective.rule(&rule.matcher) != Some(rule));
        settings
            .chain(rules.map(|rule| format!("rule {}", rule.matcher)))
            .map(|name| format!("{name} takes its new value when the temporary change to it ends"))
    }

    /// Returns the named settings, or `rules`, to what `basis` says; or all that can change.
    pub fn reset(&mut self, names: &[String], basis: Basis, cause: &str) -> Result<Outcome> {
        let is_rules = |name: &&String| matches!(name.as_str(), "rules" | "rule");
        let named = names.iter().filter(|name| !is_rules(name));
        let mut settings: Vec<usize> = named.map(|n| self.schema.find(n)).collect::<Result<_>>()?;
        if names.is_empty() {
            let all = self.schema.settings.iter().enumerate();
            settings.extend(all.filter(|(_, s)| s.load_time.is_none()).map(|(i, _)| i));
        }
        let rules = names.is_empty() || names.iter().any(|n| is_rules(&n));
        let mut layers = self.layers.clone();
        layers.forget(&settings, rules);
        let file = match &basis {
            Basis::Defaults => return self.commit(layers, cause),
            Basis::File(file) => file,
            Basis::LastRead => &self.given.file,
        };
        layers.file.copy_from(file, &settings, rules);
        layers.flags.copy_from(&self.given.flags, &settings, rules);
        self.commit(layers, cause)
    }

    /// The configuration file's path.
    pub fn config(&self) -> Option<PathBuf> {
        self.given.config.clone()
    }

    /// With `saved`, each `set` that `file` makes needless is forgotten. The warnings name what the
    /// file does not get its way with.
    pub fn replace_file(&mut self, file: Layer, saved: bool) -> Result<Outcome> {
        let mut layers = Layers {
            file: file.clone(),
            ..self.layers.clone()
        };
        if saved {
            layers.prune_set(&self.schema, self.machine);
        }
        let mut outcome = self.commit(layers, "the file was reread")?;
        let kept = self.drift(&file).differences.into_iter().map(|difference| {
            let (name, [given, live]) = (&difference.name, difference.sides());
            format!("{name} stays {live}, where a restart would give {given}; `reset` applies that")
        });
        let flags = file.contradictions(&self.schema, &self.given.flags);
        let overridden = flags.map(|name| format!("a flag overrides the file's {name}"));
        let unapplied = Vec::from_iter(kept.chain(overridden));
        unapplied.iter().for_each(|text| warn!("{text}"));
        outcome.warnings.extend(unapplied);
        self.given.file = file;
        Ok(outcome)
    }

    /// What a start with `file` and the same flags would give.
    fn restarted_with(&self, file: &Layer) -> Effective {
        let layers = Layers {
            file: file.clone(),
            ..self.given.clone()
        };
        layers.resolve(&self.schema, self.machine)
    }

    /// How the settings in effect differ from those of a start with `file`.
    pub fn drift(&self, file: &Layer) -> Drift {
        let given = self.restarted_with(file);
        let lasting = self.layers.lasting().resolve(&self.schema, self.machine);
        let lasting = Change::between(&self.schema, &given, &lasting);
        let difference = |change: Change| Difference {
            temporary: !lasting.contains(&change),
            name: change.name,
            given: change.old,
            live: change.new,
        };
        let live = Change::between(&self.schema, &given, &self.effective);
        Drift {
            config: self.config(),
            differences: live.into_iter().map(difference).collect(),
            lasting: lasting.len(),
        }
    }

    /// The settings that will be left when every temporary change has ended.
    pub fn export(&self, without_flags: bool) -> Result<Export> {
        let mut layers = self.layers.lasting();
        if without_flags {
            layers.flags = Layer::default();
        }
        let effective = layers.resolve(&self.schema, self.machine);
        let report = Report::new(
            &self.schema,
            &effective,
            &Matches::default(),
            &[],
            Vec::new(),
        );
        let toml = report.to_toml();
        if without_flags {
            let next_start = self.restarted_with(&config::parse(&self.schema, toml.as_bytes())?);
            let valid = next_start.validate(&self.schema, self.machine);
            valid.context("with the flags, the next start would fail")?;
        }
        let config = self.config();
        Ok(Export { config, toml })
    }

    pub fn next_expiry(&self) -> Option<Instant> {
        self.layers.temporary.iter().filter_map(|t| t.expires).min()
    }

    /// Ends the temporary changes whose time is up at `now`.
    pub fn expire(&mut self, now: Instant) -> Result<()> {
        self.end(|t| t.expires.is_some_and(|at| at <= now), "its time is up")
    }

    /// Ends the lease of a connection that has closed. Should publishing fail, the lease is left
    /// expired, so that it is tried again.
    pub fn release(&mut self, connection: u64) -> Result<()> {
        let leased = |t: &Temporary| t.connection == Some(connection);
        for temporary in self.layers.temporary.iter_mut().filter(|t| leased(t)) {
            temporary.expires = Some(Instant::now());
        }
        self.end(leased, "its lease ended")
    }

    fn end(&mut self, ends: impl Fn(&Temporary) -> bool, cause: &str) -> Result<()> {
        if !self.layers.temporary.iter().any(&ends) {
            return Ok(());
        }
        let mut layers = self.layers.clone();
        layers.temporary.retain(|temporary| !ends(temporary));
        // Another temporary change may have been valid only beside the one that ended.
        while self.judge(&layers).is_err() && layers.temporary.pop().is_some() {
            warn!("a temporary change ends early, because it depended on another");
        }
        let effective = layers.resolve(&self.schema, self.machine);
        self.adopt(layers, effective, cause).map(drop)
    }

    /// Follows cgroups that were made or removed.
    pub fn refresh_cgroups(&mut self) -> Result<()> {
        self.adopt(self.layers.clone(), self.effective.clone(), "")
            .map(drop)
    }

    fn judge(&self, layers: &Layers) -> Result<Effective> {
        let effective = layers.resolve(&self.schema, self.machine);
        for (index, setting) in self.schema.settings.iter().enumerate() {
            if let Some(reason) = setting.load_time
                && effective.entries[index].value != self.effective.entries[index].value
            {
                return Err(invalid(format!(
                    "{} cannot change while running: {reason}; restart the scheduler with it",
                    setting.name
                )));
            }
        }
        effective.validate(&self.schema, self.machine)?;
        Ok(effective)
    }

    fn commit(&mut self, layers: Layers, cause: &str) -> Result<Outcome> {
        let effective = self.judge(&layers)?;
        if !layers.temporary.is_empty() {
            // So that there is always something valid to go back to.
            let lasting = self.judge(&layers.lasting());
            lasting.map_err(|error| error.context("once the temporary changes end"))?;
        }
        self.adopt(layers, effective, cause)
    }

    fn adopt(&mut self, layers: Layers, effective: Effective, cause: &str) -> Result<Outcome> {
        let matches = self.resolver.resolve(&effective);
        let changes = Change::between(&self.schema, &self.effective, &effective);
        let known = self.warnings();
        if (!changes.is_empty() || matches.by_rule != self.matches.by_rule)
            && let Err(error) = self.publish(&effective, &matches)
        {
            // Go back to watching what the rules in effect need.
            self.resolver.resolve(&self.effective);
            let _ = self.extend(&self.effective, &self.matches);
            return Err(error);
        }
        (self.layers, self.effective, self.matches) = (layers, effective, matches);
        self.updates += u64::from(!changes.is_empty());

        let mut warnings = self.warnings();
        warnings.retain(|warning| !known.contains(warning));
        changes
            .iter()
            .for_each(|change| info!("{change} ({cause})"));
        warnings.iter().for_each(|warning| warn!("{warning}"));
        Ok(Outcome { changes, warnings })
    }
}
