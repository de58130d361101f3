//! Upgrades containerd, runc and the CNI plugins, and keeps the programs from before, so that a rollback needs no network.

use std::{collections::BTreeMap, fs::File};

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};
use slipway_messages::{
    command::{Component, Runtime},
    paths,
    values::Version,
};
use tracing::warn;

use super::{
    Final, Pass,
    install::{self, KEPT},
};
use crate::{
    facts::{self, Containerd},
    host::Host,
    journal::Journal,
};

const KEY: &str = "runtime";
/// The versions that the last command left in place.
const REACHED: &str = "runtime reached";
const UNIT: &str = "containerd.service";

/// A program's last replacement. It is written when the copies are whole, and before any program is touched.
#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Replaced {
    directory: String,
    before: Version,
    after: Version,
    /// Unset while the directory may hold programs of both, or containerd has yet to restart.
    is_whole: bool,
}

type Record = BTreeMap<Component, Replaced>;

fn kept(component: Component, what: &str) -> String {
    format!("{KEPT}/{}/{what}", component.as_str().replace(' ', "-"))
}

pub fn prefetch(pass: &mut Pass, runtime: &Runtime) -> Result<()> {
    let (host, found) = (pass.host, facts::software(pass.host).unpackaged);
    for (component, version) in runtime.versions.iter().filter(|(one, version)| found.get(one) != Some(version)) {
        pass.fix(format!("fetch {} {version}", component.as_str()), || release(host, runtime, *component).map(drop))?;
    }
    Ok(())
}

/// As its maker released it. Any other that was fetched goes.
fn release(host: &Host, runtime: &Runtime, component: Component) -> Result<File> {
    let version = &runtime.versions[&component];
    let path = kept(component, version.as_str());
    if !host.exists(&path) {
        let artifact = runtime.artifacts.get(&component);
        let artifact =
            artifact.with_context(|| format!("there is nowhere to fetch {} {version} from", component.as_str()))?;
        let file = install::download(host, &runtime.source, artifact, "program")?;
        let others = host.list(kept(component, ""))?.into_iter().filter(|name| name.parse::<Version>().is_ok());
        others.into_iter().try_for_each(|name| host.remove(kept(component, &name)))?;
        install::put_program(host, path.clone(), file)?;
        install::remove_downloads(host)?;
    }
    host.reader(&path)?.with_context(|| format!("{path} is gone"))
}

pub fn converge(pass: &mut Pass, runtime: &Runtime) -> Result<()> {
    let (host, journal) = (pass.host, pass.journal);
    let (found, record) = (facts::software(host).unpackaged, journal.get::<Record>(KEY)?.unwrap_or_default());
    let reached = journal.get::<BTreeMap<Component, Version>>(REACHED)?.unwrap_or_default();
    // containerd is last, so that it restarts with the others in place.
    for component in Component::RUNTIME.into_iter().rev() {
        let (name, found, wanted) = (component.as_str(), found.get(&component), runtime.versions.get(&component));
        // What somebody else has installed since is not Slipway's to undo.
        let last = record.get(&component).filter(|last| !last.is_whole || found == Some(&last.after));
        if let Some(last) = last.filter(|last| !last.is_whole || wanted.is_none_or(|wanted| *wanted == last.before)) {
            pass.fix(format!("go back to {name} {}", last.before), || {
                // It may refuse a configuration that a later step has yet to take back. That step starts it.
                if let Err(error) = go_back(host, journal, component, last)? {
                    warn!("{name} {} is back, and does not start yet: {error:#}", last.before);
                }
                Ok(())
            })?;
        }
        let has = if last.is_some_and(|last| !last.is_whole || wanted == Some(&last.before)) {
            last.map(|last| &last.before)
        } else {
            found
        };
        let is_somebody_elses = |has: &Version, wanted: &Version| {
            has.numbers() > wanted.numbers()
                && (has.series() != wanted.series() || reached.get(&component) == Some(wanted))
        };
        if let Some((has, wanted)) =
            has.zip(wanted).filter(|(has, wanted)| has != wanted && !is_somebody_elses(has, wanted))
        {
            pass.fix(format!("install {name} {wanted}"), || replace(host, journal, runtime, component, has))?;
        } else if has.is_none() && wanted.is_some() && pass.applying {
            // Otherwise it has become a package's, and is left to that.
            ensure!(directory_of(host, component).is_none(), "{name} does not say its version");
        }
    }
    if pass.applying && reached != runtime.versions { journal.put(REACHED, &runtime.versions) } else { Ok(()) }
}

/// For a node that leaves. In its next cluster, what it has is what it came with, and nothing to be taken back.
pub fn keep_as_they_are(host: &Host, journal: &Journal) -> Result<()> {
    for (component, _) in journal.get::<Record>(KEY)?.unwrap_or_default().into_iter().filter(|(_, last)| last.is_whole)
    {
        note(journal, component, None)?;
        host.remove_tree(kept(component, "before"))?;
    }
    journal.remove(REACHED)
}

fn directory_of(host: &Host, component: Component) -> Option<String> {
    facts::unpackaged_directory(host, component, &Containerd::ask(host).cni_directories())
}

fn note(journal: &Journal, component: Component, replaced: Option<Replaced>) -> Result<()> {
    let mut record = journal.get::<Record>(KEY)?.unwrap_or_default();
    record.remove(&component);
    record.extend(replaced.map(|replaced| (component, replaced)));
    journal.put(KEY, &record)
}

fn copy_program(host: &Host, from: &str, to: &str, name: &str) -> Result<()> {
    let Some(file) = host.reader(format!("{from}/{name}"))? else { return Ok(()) };
    install::put_program(host, format!("{to}/{name}"), file)
}

fn replace(host: &Host, journal: &Journal, runtime: &Runtime, component: Component, before: &Version) -> Result<()> {
    let (name, after) = (component.as_str(), &runtime.versions[&component]);
    let (file, copies) = (release(host, runtime, component)?, kept(component, "before"));
    let directory =
        directory_of(host, component).with_context(|| format!("{name} is no longer in {}", paths::PROGRAM_DIR))?;
    note(journal, component, None)?;
    host.remove_tree(&copies)?;
    match component {
        Component::Runc => copy_program(host, &directory, &copies, name)?,
        _ => install::for_each_program(&file, |name, _| copy_program(host, &directory, &copies, name))?,
    }
    let replaced = Replaced { directory, before: before.clone(), after: after.clone(), is_whole: false };
    note(journal, component, Some(replaced.clone()))?;

    let placed = (|| {
        match component {
            Component::CniPlugins => install::extract(host, &file, &replaced.directory, |_| true)?,
            _ => install::unpack(host, component, file)?,
        }
        let found = facts::software(host).unpackaged.remove(&component);
        let said = found.as_ref().map_or("does not run here".into(), |found| format!("says that it is {found}"));
        ensure!(found.as_ref() == Some(after), "it {said}");
        restart(host, component)
    })();
    // A mirror may have served the wrong file, and be put right.
    host.remove(kept(component, after.as_str()))?;
    match placed {
        Ok(()) => note(journal, component, Some(Replaced { is_whole: true, ..replaced })),
        // Now, since the controller may be away, and the node has no runtime meanwhile.
        Err(error) => {
            go_back(host, journal, component, &replaced)?.with_context(|| {
                format!("{name} {after} does not work ({error:#}), and {before} does not start either")
            })?;
            Err(Final(format!("{name} {after} does not work, so {before} is back: {error:#}")).into())
        }
    }
}

/// The inner result is that of the restart.
fn go_back(host: &Host, journal: &Journal, component: Component, last: &Replaced) -> Result<Result<()>> {
    let copies = kept(component, "before");
    let names = host.list(&copies)?;
    ensure!(!names.is_empty(), "the copies of {} {} are gone from {copies}", component.as_str(), last.before);
    note(journal, component, Some(Replaced { is_whole: false, ..last.clone() }))?;
    names.iter().try_for_each(|name| copy_program(host, &copies, &last.directory, name))?;
    let restarted = restart(host, component);
    note(journal, component, None)?;
    host.remove_tree(&copies)?;
    Ok(restarted)
}

/// runc and the plugins are started anew for each use.
fn restart(host: &Host, component: Component) -> Result<()> {
    let has_run = host.is_running(UNIT)? || facts::traces(host).configured;
    if component == Component::Containerd && has_run { host.systemctl("restart", UNIT) } else { Ok(()) }
}
