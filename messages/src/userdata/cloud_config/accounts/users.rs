//! `users` and `user`, with their sudo rules.

use super::{Accounts, Declared, Who, authorized_keys, passwords::Password};
use crate::{
    command::{Account, AccountName, File, User},
    document::{Fault, Node},
    userdata::{
        cloud_config::{
            fields::{Fields, Modules, names},
            scripts::quote,
        },
        lowering::Lowering,
    },
    values::{AbsolutePath, Mode},
};

pub(super) fn read(modules: &mut Modules, accounts: &mut Accounts) {
    // The image's own list is `[default]`, and the file's takes its place.
    let mut wants_default = modules.node("users").is_none();
    let listed: Vec<(String, &Node)> = match modules.node("users").map(|users| (users, users.items())) {
        Some((_, Some(items))) => items.iter().enumerate().map(|(at, item)| (format!("users[{at}]"), item)).collect(),
        Some((alone, None)) => vec![("users".into(), alone)],
        None => Vec::new(),
    };
    let of_system = modules.read("system_info", |info, _| Ok(Fields::of(info)?.node("default_user"))).flatten();
    if let Some((user, _)) = modules.node("user").zip(of_system) {
        let cause = "system_info.default_user describes the default user too; keep one of them";
        modules.lowering.entry("user", |_| Err(user.fault(cause)));
    }
    let named_default =
        (modules.node("user").map(|node| ("user", node))).or(of_system.map(|node| ("system_info.default_user", node)));

    for (field, item) in listed {
        modules.lowering.entry(&field, |lowering| {
            let (names, fields) = entry(item)?;
            for name in names {
                if name.as_str() != "default" {
                    let declared = declare(&field, name, &fields, accounts, lowering)?;
                    accounts.users.push(declared);
                    continue;
                }
                wants_default = true;
                if named_default.is_none() {
                    lowering.warn("", "the default user is the image's own, and is not made if it is missing");
                }
            }
            Ok(Vec::new())
        });
    }
    match named_default {
        Some((field, node)) if wants_default || field == "user" => {
            modules.lowering.entry(field, |lowering| default_user(field, node, accounts, lowering).map(|()| Vec::new()))
        }
        Some((field, _)) => modules.lowering.warn(field, "has no effect, since `users` leaves out `default`"),
        None => accounts.default_user = wants_default.then_some(Who::DefaultOfImage),
    }
}

fn entry(item: &Node) -> Result<(Vec<AccountName>, Fields<'_>), Fault> {
    match Fields::of(item) {
        Ok(fields) => Ok((vec![fields.require("name")?], fields)),
        Err(_) => Ok((names(item)?, Fields::default())),
    }
}

/// What it leaves unsaid is what the default users of Debian and Ubuntu have in common.
fn default_user(field: &str, node: &Node, accounts: &mut Accounts, lowering: &mut Lowering) -> Result<(), Fault> {
    let (names, fields) = entry(node)?;
    let [name] = &names[..] else { return Err(node.fault("expected one user")) };
    let who = Who::Named(name.clone());
    accounts.default_user = Some(who.clone());
    if node.text().is_some() && accounts.declared(&who, field).is_some() {
        return Ok(());
    }
    let mut declared = declare(field, name.clone(), &fields, accounts, lowering)?;
    declared.user.shell.get_or_insert_with(|| "/bin/bash".parse().expect("a path"));
    if !fields.has("groups") {
        declared.user.groups = ["adm", "sudo"].map(|group| group.parse().expect("a group's name")).into();
        accounts.groups.extend(["adm", "sudo"].map(|group| group.parse::<AccountName>().expect("a group's name")));
    }
    if !fields.has("sudo") {
        declared.sudo = Some(sudo(name, vec!["ALL=(ALL) NOPASSWD:ALL".into()])?);
    }
    accounts.users.push(declared);
    Ok(())
}

/// A user who only has to exist.
pub fn unchanged(name: AccountName) -> User {
    User {
        name,
        should_exist: true,
        uid: None,
        gecos: None,
        home_dir: None,
        shell: None,
        primary_group: None,
        groups: Vec::new(),
        password_hash: None,
        lock_password: false,
        ssh_authorized_keys: Vec::new(),
        system: false,
        no_create_home: false,
        no_user_group: false,
        no_log_init: false,
    }
}

fn declare(
    field: &str,
    name: AccountName,
    fields: &Fields,
    accounts: &mut Accounts,
    lowering: &mut Lowering,
) -> Result<Declared, Fault> {
    let mut user = user(name, fields)?;
    leave_out_what_would_leak(&mut user, fields, lowering);
    if fields.take("create_groups")?.unwrap_or(true) {
        let named = user.groups.iter().chain(&user.primary_group);
        accounts.groups.extend(named.filter_map(|group| group.as_str().parse().ok()));
    }
    // useradd will not make a user's own group if it is there already.
    let own = user.groups.iter().find(|group| group.as_str() == user.name.as_str());
    user.primary_group = user.primary_group.or(own.cloned());

    let who = Who::Named(user.name.clone());
    match fields.read("plain_text_passwd", |node| Password::plain(who, node))? {
        Some(_) if user.lock_password => lowering.warn("plain_text_passwd", "has no effect without lock_passwd: false"),
        Some(_) if fields.has("hashed_passwd") => lowering.warn("plain_text_passwd", "gives way to hashed_passwd"),
        password => accounts.passwords.extend(password),
    }
    if let Some(date) = fields.read("expiredate", date)? {
        accounts.expiry_dates += &format!("usermod --expiredate {date} -- {}\n", quote(user.name.as_str()));
    }
    let sudo = Some(sudo(&user.name, fields.texts("sudo")?)?);
    Ok(Declared { field: field.into(), user, sudo })
}

/// cloud-init writes these as they are, where they let nobody in and are kept in the clear.
fn leave_out_what_would_leak(user: &mut User, fields: &Fields, lowering: &mut Lowering) {
    if user.password_hash.take_if(|hash| !hash.expose().starts_with(['$', '!', '*'])).is_some() {
        let field = if fields.node("hashed_passwd").is_some() { "hashed_passwd" } else { "passwd" };
        lowering.warn(field, "this is not a hash, and is left out\nhelp: `openssl passwd -6` makes one");
    }
    authorized_keys::keep_public(&mut user.ssh_authorized_keys, "ssh_authorized_keys", lowering);
}

fn user(name: AccountName, fields: &Fields) -> Result<User, Fault> {
    let system = fields.flag("system")?;
    Ok(User {
        name,
        should_exist: true,
        uid: fields.take("uid")?,
        gecos: fields.take("gecos")?,
        home_dir: fields.take("homedir")?,
        shell: fields.take("shell")?,
        primary_group: fields.take("primary_group")?,
        groups: fields.read("groups", names::<Account>)?.unwrap_or_default(),
        password_hash: fields.take("hashed_passwd")?.or(fields.take("passwd")?),
        lock_password: fields.take("lock_passwd")?.unwrap_or(true),
        ssh_authorized_keys: fields.texts("ssh_authorized_keys")?,
        system,
        no_create_home: fields.flag("no_create_home")? || system,
        no_user_group: fields.flag("no_user_group")?,
        no_log_init: fields.flag("no_log_init")?,
    })
}

fn date(node: &Node) -> Result<jiff::civil::Date, Fault> {
    let date = node.read::<String>()?.parse::<jiff::civil::Date>().ok().filter(|date| date.year() >= 1970);
    date.ok_or_else(|| node.fault("expected a date, such as 2030-12-31"))
}

/// With no rules the file is empty, so that a user whose rules are taken out of the configuration loses them.
fn sudo(name: &AccountName, mut rules: Vec<String>) -> Result<File, Fault> {
    rules.retain(|rule| !["", "false", "no"].contains(&rule.trim().to_lowercase().as_str()));
    if rules.iter().any(|rule| !rule.contains('=') || rule.trim().contains(char::is_control)) {
        return Err(Fault::new("sudo", "expected rules of one line each, such as ALL=(ALL) NOPASSWD:ALL"));
    }
    // sudo passes over a file with a dot in its name. No user's name has a '+'.
    let path = AbsolutePath::known(format!("/etc/sudoers.d/90-slipway-{}", name.as_str().replace('.', "+")));
    let text: String = rules.iter().map(|rule| format!("{name} {}\n", rule.trim())).collect();
    Ok(File::new(path, text, Mode::from_bits(0o440)))
}
