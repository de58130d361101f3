//! Lowers Ignition 3 configs: files, directories, links and units. Any other section is refused by name.

mod config;
mod resource;

use std::{collections::HashSet, str::FromStr};

use serde::de::IgnoredAny;

use self::config::{Config, Owner};
use super::Lowered;
use crate::{
    command::{Account, Command, Directory, File, Link, Unit},
    document::{Fault, Node, Position},
    values::{AbsolutePath, Mode},
};

const VERSIONS: [&str; 6] = ["3.0.0", "3.1.0", "3.2.0", "3.3.0", "3.4.0", "3.5.0"];

/// The error holds every fault, each with its position in `text`.
pub fn lower_ignition(text: &str) -> Result<Lowered, Vec<Fault>> {
    let text = text.strip_prefix('\u{feff}').unwrap_or(text);
    let json: serde_json::Value = serde_json::from_str(text).map_err(|error| {
        let cause = error.to_string();
        let cause = format!("not valid JSON: {}", cause.split(" at line ").next().unwrap_or_default());
        vec![Fault { position: Some(Position { line: error.line(), column: error.column() }), ..Fault::new("", cause) }]
    })?;
    let root = Node::parse(text).map_err(|fault| vec![fault])?;
    let locate = |faults: Vec<Fault>| faults.into_iter().map(|fault| root.locate(fault)).collect::<Vec<_>>();

    let version = json["ignition"]["version"].as_str();
    if !version.is_some_and(|version| VERSIONS.contains(&version)) {
        let found = version.map_or("is missing".into(), |version| format!("{version:?} is not supported"));
        return Err(locate(vec![Fault::new("ignition.version", format!("{found}; expected 3.0.0 to 3.5.0"))]));
    }

    let mut warnings = Vec::new();
    let unknown = |path: serde_ignored::Path| {
        if let serde_ignored::Path::Map { .. } = path {
            warnings.push(Fault::new(field(&path), "unknown key, which has no effect"));
        }
    };
    let config: Config = root.placed(serde_ignored::deserialize(&root, unknown)).map_err(|fault| vec![fault])?;

    let mut lowering = Lowering {
        commands: Vec::new(),
        faults: unsupported(&config),
        claimed: HashSet::new(),
        budget: resource::MAX_TOTAL,
        // Before 3.4, Ignition drops the setuid, setgid and sticky bits.
        keeps_special_bits: config.ignition.version.as_str() >= "3.4.0",
    };
    let storage = config.storage.unwrap_or_default();
    lowering.each("storage.directories", storage.directories, Lowering::directory);
    lowering.each("storage.files", storage.files, Lowering::file);
    lowering.each("storage.links", storage.links, Lowering::link);
    // Parents first, since a parent may be one of the links; hard links last, after their targets.
    lowering.commands.sort_by_key(|command| match command {
        Command::Link(link) if link.hard => usize::MAX,
        command => command.paths().first().map_or(0, |path| path.as_path().components().count()),
    });
    lowering.each("systemd.units", config.systemd.unwrap_or_default().units, Lowering::unit);

    match lowering.faults.is_empty() {
        true => Ok(Lowered { commands: lowering.commands, warnings: locate(warnings) }),
        false => Err(locate(lowering.faults)),
    }
}

fn field(path: &serde_ignored::Path) -> String {
    use serde_ignored::Path::*;
    match path {
        Root => String::new(),
        Seq { parent, index } => format!("{}[{index}]", field(parent)),
        Map { parent: Root, key } => key.clone(),
        Map { parent, key } => format!("{}.{key}", field(parent)),
        Some { parent } | NewtypeStruct { parent } | NewtypeVariant { parent } => field(parent),
    }
}

fn unsupported(config: &Config) -> Vec<Fault> {
    fn any<T>(section: &Option<T>, list: fn(&T) -> &Option<Vec<IgnoredAny>>) -> bool {
        section.as_ref().and_then(|section| list(section).as_ref()).is_some_and(|list| !list.is_empty())
    }
    let (includes, volumes) = (&config.ignition.config, "not supported; declare a volume in its place");
    let replaces = includes.as_ref().and_then(|includes| includes.replace.as_ref()).is_some_and(|r| r.source.is_some());
    let arguments = &config.kernel_arguments;
    let has_arguments = any(arguments, |a| &a.should_exist) || any(arguments, |a| &a.should_not_exist);
    let sections = [
        ("ignition.config.merge", any(includes, |i| &i.merge), "not supported; put the other configs' contents here"),
        ("ignition.config.replace", replaces, "not supported; give the other config in place of this one"),
        ("storage.disks", any(&config.storage, |s| &s.disks), volumes),
        ("storage.filesystems", any(&config.storage, |s| &s.filesystems), volumes),
        ("storage.raid", any(&config.storage, |s| &s.raid), "RAID is not set up on a running system"),
        ("storage.luks", any(&config.storage, |s| &s.luks), "not supported"),
        ("passwd.users", any(&config.passwd, |p| &p.users), "not supported"),
        ("passwd.groups", any(&config.passwd, |p| &p.groups), "not supported"),
        ("kernelArguments", has_arguments, "kernel arguments cannot be set on a running system"),
    ];
    sections.into_iter().filter(|(_, present, _)| *present).map(|(field, _, cause)| Fault::new(field, cause)).collect()
}

struct Lowering {
    commands: Vec<Command>,
    faults: Vec<Fault>,
    claimed: HashSet<String>,
    budget: usize,
    keeps_special_bits: bool,
}

impl Lowering {
    fn each<T>(&mut self, section: &str, items: Option<Vec<T>>, lower: fn(&mut Self, T) -> Result<Command, Fault>) {
        for (index, item) in items.into_iter().flatten().enumerate() {
            let lowered = lower(self, item).and_then(|command| {
                let mut claims = command.paths().into_iter().map(|path| path.to_string()).chain([command.to_string()]);
                match claims.find(|claim| !self.claimed.insert(claim.clone())) {
                    Some(claim) => Err(Fault::new("", format!("{claim} is given twice"))),
                    None => Ok(command),
                }
            });
            match lowered {
                Ok(command) => self.commands.push(command),
                Err(fault) => self.faults.push(fault.under(&format!("{section}[{index}]"))),
            }
        }
    }

    fn file(&mut self, file: config::File) -> Result<Command, Fault> {
        let path = parse("path", &file.path)?;
        let contents = file.contents.map(|contents| resource::load(&contents, &mut self.budget));
        let contents = contents.transpose().map_err(|fault| fault.under("contents"))?.flatten();
        let overwrite = file.overwrite.unwrap_or(false);
        if overwrite && contents.is_none() {
            return Err(Fault::new("overwrite", "needs contents.source"));
        }
        let mut append = Vec::new();
        for (index, part) in file.append.iter().flatten().enumerate() {
            let bytes =
                resource::load(part, &mut self.budget).map_err(|fault| fault.under(&format!("append[{index}]")))?;
            append.extend(bytes.unwrap_or_default());
        }
        Ok(Command::File(File {
            path,
            // A file that Ignition writes anew does not inherit the old one's mode.
            mode: self.mode(file.mode)?.or(contents.is_some().then_some(Mode::PUBLIC)),
            contents: contents.map(Into::into),
            append: (!append.is_empty()).then(|| append.into()),
            user: account("user", file.user)?,
            group: account("group", file.group)?,
            overwrite,
        }))
    }

    fn directory(&mut self, directory: config::Directory) -> Result<Command, Fault> {
        Ok(Command::Directory(Directory {
            path: parse("path", &directory.path)?,
            mode: self.mode(directory.mode)?,
            user: account("user", directory.user)?,
            group: account("group", directory.group)?,
            overwrite: directory.overwrite.unwrap_or(false),
        }))
    }

    fn link(&mut self, link: config::Link) -> Result<Command, Fault> {
        let hard = link.hard.unwrap_or(false);
        if hard {
            parse::<AbsolutePath>("target", &link.target)?;
        } else if link.target.is_empty() || link.target.contains('\0') {
            return Err(Fault::new("target", "a link needs a path as its target"));
        }
        Ok(Command::Link(Link {
            path: parse("path", &link.path)?,
            target: link.target,
            hard,
            user: account("user", link.user)?,
            group: account("group", link.group)?,
            overwrite: link.overwrite.unwrap_or(false),
        }))
    }

    fn unit(&mut self, unit: config::Unit) -> Result<Command, Fault> {
        let mut dropins = std::collections::BTreeMap::new();
        for (index, dropin) in unit.dropins.into_iter().flatten().enumerate() {
            let field = format!("dropins[{index}].name");
            let name = parse(&field, &dropin.name)?;
            if dropin.contents.is_some_and(|contents| dropins.insert(name, contents.into()).is_some()) {
                return Err(Fault::new(field, format!("{} is given twice", dropin.name)));
            }
        }
        let masked = unit.mask == Some(true);
        Ok(Command::Unit(Unit {
            name: parse("name", &unit.name)?,
            // A mask takes the place of the unit file.
            contents: unit.contents.filter(|contents| !contents.is_empty() && !masked).map(Into::into),
            dropins,
            enabled: unit.enabled.filter(|_| !masked),
            mask: unit.mask,
            now: true,
        }))
    }

    fn mode(&self, mode: Option<u32>) -> Result<Option<Mode>, Fault> {
        match mode {
            Some(0o10000..) => Err(Fault::new("mode", "not a file mode; Ignition writes 0644 in decimal, as 420")),
            Some(bits @ 0o1000..) if !self.keeps_special_bits => Err(Fault::new(
                "mode",
                format!(
                    "{bits} is 0{bits:o} in octal, whose special bits need spec 3.4.0; Ignition writes 0644 as 420"
                ),
            )),
            _ => Ok(mode.map(Mode::from_bits)),
        }
    }
}

fn parse<T: FromStr<Err = String>>(field: &str, text: &str) -> Result<T, Fault> {
    text.parse().map_err(|cause| Fault::new(field, cause))
}

fn account(field: &str, owner: Option<Owner>) -> Result<Option<Account>, Fault> {
    match owner.map(|owner| (owner.id, owner.name.filter(|name| !name.is_empty()))) {
        Some((Some(_), Some(_))) => Err(Fault::new(field, "give an id or a name, not both")),
        Some((Some(id), None)) => parse(field, &id.to_string()).map(Some),
        Some((None, Some(name))) => parse(field, &name).map(Some),
        Some((None, None)) | None => Ok(None),
    }
}

#[cfg(test)]
mod tests;
