//! Lowers each section of a config that stands alone, and its files and accounts in particular.

use std::str::FromStr;

use super::{
    config::{self, Config, Node, Owner},
    disks,
    merge::{Keyed, Merge},
    modes, resource, units,
};
use crate::{
    command::{Access, Account, Command, Directory, File, Group, Link, Part, User},
    document::Fault,
    userdata::lowering::{Lowering, parse},
    values::{AbsolutePath, Mode, Secret},
};

pub fn lower(config: &Config, access: &Access, lowering: &mut Lowering) {
    let storage = &config.storage;
    let impossible = [
        (
            "storage.raid",
            storage.raid.is_empty(),
            "RAID is not set up on a running system\nhelp: make the array with mdadm first",
        ),
        ("storage.luks", storage.luks.is_empty(), "Ignition's LUKS is not set up on a running system"),
        ("kernelArguments", config.kernel_arguments.is_unset(), "kernel arguments cannot be set on a running system"),
    ];
    impossible
        .into_iter()
        .filter(|(_, is_absent, _)| !is_absent)
        .for_each(|(field, _, cause)| lowering.refuse(field, cause));

    each(lowering, "storage.disks", &storage.disks, disks::disk);
    each(lowering, "storage.filesystems", &storage.filesystems, disks::filesystem);
    let is_unmounted = |given: &config::Filesystem| given.path.as_deref().is_none_or(str::is_empty);
    for (index, _) in
        storage.filesystems.0.iter().filter(|(_, given)| is_unmounted(given) && !given.mount_options.is_empty())
    {
        lowering.warn(format!("storage.filesystems[{index}].mountOptions"), "has no effect without a path");
    }
    each(lowering, "passwd.groups", &config.passwd.groups, group);
    each(lowering, "passwd.users", &config.passwd.users, user);

    let nodes = Nodes { access, is_spec_2: config.is_spec_2() };
    let lists = [("directories", &storage.directories), ("files", &storage.files), ("links", &storage.links)];
    let mut all: Vec<_> =
        lists.iter().flat_map(|(section, list)| list.0.iter().map(move |item| (*section, item))).collect();
    // Parents first, since a parent may be one of the links; hard links last, after their targets.
    all.sort_by_cached_key(|(_, (_, node))| {
        (node.hard == Some(true), std::path::Path::new(&node.path).components().count())
    });
    for (section, (index, node)) in all {
        lowering.entry(&format!("storage.{section}[{index}]"), |lowering| {
            Ok(vec![match section {
                "directories" => nodes.directory(node, lowering)?.into(),
                "files" => nodes.file(node, lowering)?.into(),
                _ => link(node, lowering)?.into(),
            }])
        });
    }
    each(lowering, "networkd.units", &config.networkd.units, units::networkd);
    for (index, unit) in units::in_order(&config.systemd.units) {
        lowering.entry(&format!("systemd.units[{index}]"), |_| units::systemd(unit));
    }
}

fn each<T>(lowering: &mut Lowering, section: &str, list: &Keyed<T>, lower: fn(&T) -> Result<Vec<Command>, Fault>) {
    list.0.iter().for_each(|(index, item)| lowering.entry(&format!("{section}[{index}]"), |_| lower(item)));
}

/// Ignition takes empty text for none.
pub fn optional<T: FromStr<Err = String>>(field: &str, text: &Option<String>) -> Result<Option<T>, Fault> {
    text.as_deref().filter(|text| !text.is_empty()).map(|text| parse(field, text)).transpose()
}

struct Nodes<'a> {
    access: &'a Access,
    is_spec_2: bool,
}

impl Nodes<'_> {
    fn file(&self, node: &Node, lowering: &mut Lowering) -> Result<File, Fault> {
        let mut file = File {
            user: account("user", &node.user)?,
            group: account("group", &node.group)?,
            overwrite: node.overwrite.unwrap_or(false),
            ..File::untouched(parse("path", &node.path)?)
        };
        match resource::part(&node.contents, self.access, &mut lowering.budget)
            .map_err(|fault| fault.under("contents"))?
        {
            Some(part) => file.start_with(part),
            None if file.overwrite => return Err(Fault::new("overwrite", "needs contents.source")),
            None => {}
        }
        if node.append.flag.is_some() {
            return Err(Fault::new("append", "expected a list; true or false belongs to spec 2"));
        }
        for (index, resource) in node.append.parts.iter().enumerate() {
            let field = if self.is_spec_2 { "contents".into() } else { format!("append[{index}]") };
            let part = resource::part(resource, self.access, &mut lowering.budget);
            file.append_parts.extend(part.map_err(|fault| fault.under(&field))?);
        }
        let plain = file
            .append_parts
            .iter()
            .map(|part| if let Part::Contents(text) = part { Some(text.bytes()) } else { None });
        if let Some(bytes) = plain.collect::<Option<Vec<_>>>().map(|parts| parts.concat()) {
            (file.append, file.append_parts) = ((!bytes.is_empty()).then(|| bytes.into()), Vec::new());
        }
        // A file that Ignition writes anew does not inherit the old one's mode.
        file.mode = mode(node, lowering)?.or(file.replaces().then_some(Mode::PUBLIC));
        Ok(file)
    }

    fn directory(&self, node: &Node, lowering: &mut Lowering) -> Result<Directory, Fault> {
        Ok(Directory {
            path: parse("path", &node.path)?,
            mode: mode(node, lowering)?,
            user: account("user", &node.user)?,
            group: account("group", &node.group)?,
            overwrite: node.overwrite.unwrap_or(false),
        })
    }
}

fn mode(node: &Node, lowering: &mut Lowering) -> Result<Option<Mode>, Fault> {
    if let Some(slip) = modes::slip(node) {
        lowering.warn("mode", slip);
    }
    modes::of(node)
}

fn link(node: &Node, lowering: &mut Lowering) -> Result<Link, Fault> {
    let (hard, target) = (node.hard.unwrap_or(false), node.target.clone().unwrap_or_default());
    if hard {
        parse::<AbsolutePath>("target", &target)?;
        if !node.user.is_unset() || !node.group.is_unset() {
            lowering.warn("", "a hard link's owner is its target's, so user and group have no effect");
        }
    } else if target.is_empty() || target.contains('\0') {
        return Err(Fault::new("target", "a link needs a path as its target"));
    }
    Ok(Link {
        path: parse("path", &node.path)?,
        target,
        hard,
        user: account("user", &node.user)?,
        group: account("group", &node.group)?,
        overwrite: node.overwrite.unwrap_or(false),
    })
}

fn account(field: &str, owner: &Owner) -> Result<Option<Account>, Fault> {
    match (owner.id, optional(field, &owner.name)?) {
        (Some(_), Some(_)) => Err(Fault::new(field, "give an id or a name, not both")),
        (Some(id), None) => parse(field, &id.to_string()).map(Some),
        (None, name) => Ok(name),
    }
}

fn password<T: FromStr<Err = String>>(hash: &Option<Secret>) -> Result<Option<T>, Fault> {
    hash.as_ref().map(|hash| parse("passwordHash", hash.expose())).transpose()
}

fn user(user: &config::User) -> Result<Vec<Command>, Fault> {
    let groups = user.groups.0.iter().map(|(index, name)| parse(&format!("groups[{index}]"), name));
    Ok(vec![Command::User(User {
        name: parse("name", &user.name)?,
        should_exist: user.should_exist.unwrap_or(true),
        uid: user.uid,
        gecos: optional("gecos", &user.gecos)?,
        home_dir: optional("homeDir", &user.home_dir)?,
        shell: optional("shell", &user.shell)?,
        primary_group: optional("primaryGroup", &user.primary_group)?,
        groups: groups.collect::<Result<_, _>>()?,
        password_hash: password(&user.password_hash)?,
        lock_password: false,
        ssh_authorized_keys: user.ssh_authorized_keys.iter().cloned().collect(),
        system: user.system.unwrap_or(false),
        no_create_home: user.no_create_home.unwrap_or(false),
        no_user_group: user.no_user_group.unwrap_or(false),
        no_log_init: user.no_log_init.unwrap_or(false),
    })])
}

fn group(group: &config::Group) -> Result<Vec<Command>, Fault> {
    Ok(vec![Command::Group(Group {
        name: parse("name", &group.name)?,
        should_exist: group.should_exist.unwrap_or(true),
        gid: group.gid,
        password_hash: password(&group.password_hash)?,
        system: group.system.unwrap_or(false),
    })])
}
