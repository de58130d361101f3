//! Lowers systemd's units, and the networkd files of spec 2.

use std::collections::{BTreeMap, HashMap};

use base64::{Engine, prelude::BASE64_STANDARD};

use super::{
    config::{self, Config, Node, Resource},
    merge::Keyed,
};
use crate::{
    command::{Command, DropinName, File, Unit},
    document::Fault,
    userdata::lowering::parse,
    values::{Contents, Mode},
};

fn dropins(unit: &config::Unit) -> Result<BTreeMap<DropinName, Contents>, Fault> {
    let mut dropins = BTreeMap::new();
    for (index, dropin) in &unit.dropins.0 {
        let field = format!("dropins[{index}].name");
        let name = parse(&field, &dropin.name)?;
        if dropin.contents.clone().is_some_and(|contents| dropins.insert(name, contents.into()).is_some()) {
            return Err(Fault::new(field, format!("{} is given twice", dropin.name)));
        }
    }
    Ok(dropins)
}

pub fn systemd(unit: &config::Unit) -> Result<Vec<Command>, Fault> {
    let masked = unit.mask == Some(true);
    Ok(vec![Command::Unit(Unit {
        name: parse("name", &unit.name)?,
        // A mask takes the place of the unit file.
        contents: unit.contents.clone().filter(|contents| !contents.is_empty() && !masked).map(Into::into),
        dropins: dropins(unit)?,
        enabled: if masked { None } else { unit.enabled },
        mask: unit.mask,
        now: true,
    })])
}

/// Ignition writes every unit before any starts. Here each starts as it is written, so those that are not enabled
/// go first, and an enabled one goes after those that it names.
pub fn in_order(units: &Keyed<config::Unit>) -> Vec<&(usize, config::Unit)> {
    let (enabled, mut ordered): (Vec<_>, Vec<_>) = units.0.iter().partition(|(_, unit)| unit.enabled == Some(true));
    let places: HashMap<&str, usize> = enabled.iter().map(|(_, unit)| unit.name.as_str()).zip(0..).collect();
    let needed_by = |unit: &config::Unit| -> Vec<usize> {
        let texts = unit.contents.iter().chain(unit.dropins.iter().flat_map(|dropin| &dropin.contents));
        let settings = texts.flat_map(|text| text.lines()).filter_map(|line| line.split_once('='));
        let needs =
            settings.filter(|(key, _)| ["Requires", "Requisite", "BindsTo", "Wants", "After"].contains(&key.trim()));
        // A timer or a path does not start without the service of its name.
        let stem = unit.name.strip_suffix(".timer").or(unit.name.strip_suffix(".path"));
        let service = stem.map(|stem| format!("{stem}.service"));
        let names = needs.flat_map(|(_, names)| names.split_whitespace()).chain(service.as_deref());
        names.filter_map(|name| places.get(name).copied()).collect()
    };
    let mut seen = vec![false; enabled.len()];
    let mut pending: Vec<(usize, bool)> = (0..enabled.len()).rev().map(|place| (place, false)).collect();
    while let Some((place, is_ready)) = pending.pop() {
        if is_ready {
            ordered.push(enabled[place]);
        } else if !std::mem::replace(&mut seen[place], true) {
            pending.push((place, true));
            pending.extend(needed_by(&enabled[place].1).into_iter().rev().map(|needed| (needed, false)));
        }
    }
    ordered
}

fn networkd_files(unit: &config::Unit) -> Result<Vec<File>, Fault> {
    if unit.name.contains('/') || ![".network", ".netdev", ".link"].iter().any(|end| unit.name.ends_with(end)) {
        return Err(Fault::new("name", "expected a file name that ends in .network, .netdev or .link"));
    }
    let path = format!("/etc/systemd/network/{}", unit.name);
    let own = unit.contents.iter().filter(|text| !text.is_empty()).map(|text| (path.clone(), text.as_str().into()));
    let dropins = dropins(unit)?.into_iter().map(|(name, text)| (format!("{path}.d/{name}"), text));
    own.chain(dropins)
        .map(|(path, text): (_, Contents)| Ok(File::new(parse("name", &path)?, text, Mode::PUBLIC)))
        .collect()
}

pub fn networkd(unit: &config::Unit) -> Result<Vec<Command>, Fault> {
    Ok(networkd_files(unit)?.into_iter().map(Command::File).collect())
}

/// For writing a config that has been lowered as spec 3, which has no such section.
pub fn networkd_to_files(config: &mut Config) {
    for file in std::mem::take(&mut config.networkd).units.iter().flat_map(networkd_files).flatten() {
        let source = format!("data:;base64,{}", BASE64_STANDARD.encode(file.contents.unwrap_or_default().bytes()));
        let contents = Resource { source: Some(source.into()), ..Resource::default() };
        let node = Node { path: file.path.to_string(), overwrite: Some(true), contents, ..Node::default() };
        config.storage.files.0.push((0, node));
    }
}
