//! `users`, with their groups and sudo rules.

use std::collections::BTreeSet;

use super::fields::{Fields, each};
use crate::{
    command::{Account, AccountName, Command, File, Group, User},
    document::{Fault, Node},
    userdata::lowering::{Lowering, parse},
    values::{AbsolutePath, Mode},
};

pub fn users(list: &Node, lowering: &mut Lowering) -> Result<Vec<Command>, Fault> {
    // cloud-init makes the groups that its users name.
    let mut groups = BTreeSet::<AccountName>::new();
    each(list, lowering, |item, lowering| {
        let (name, mut fields): (AccountName, _) = match Fields::of(item) {
            Ok(mut fields) => (fields.require("name")?, fields),
            Err(_) => (item.read()?, Fields::none()),
        };
        if name.as_str() == "default" {
            lowering.warn("", "the default user is the image's own, and is left as it is");
            return Ok(Vec::new());
        }
        let mut user = user(name, &mut fields)?;
        if fields.take("create_groups")?.unwrap_or(true) {
            let named = user.groups.iter().chain(&user.primary_group);
            groups.extend(named.filter_map(|group| group.as_str().parse().ok()));
        }
        // useradd will not make a user's own group if it is there already.
        let own = user.groups.iter().find(|group| group.as_str() == user.name.as_str());
        user.primary_group = user.primary_group.or(own.cloned());
        let sudo = sudo(&user.name, &mut fields)?;
        fields.warn_of_the_rest(lowering);
        Ok([user.into()].into_iter().chain(sudo.map(Command::File)).collect())
    })?;
    let group = |name| Group { name, should_exist: true, gid: None, password_hash: None, system: false }.into();
    Ok(groups.into_iter().map(group).collect())
}

fn user(name: AccountName, fields: &mut Fields) -> Result<User, Fault> {
    fields.refuse("plain_text_passwd", "give `passwd` a hash, as `openssl passwd -6` makes one")?;
    fields.refuse("expiredate", "set it in runcmd, with chage")?;
    let groups = fields.texts("groups")?;
    let groups = groups.iter().flat_map(|names| names.split(',')).map(str::trim).filter(|name| !name.is_empty());
    let system = fields.flag("system")?;
    Ok(User {
        name,
        should_exist: true,
        uid: fields.take("uid")?,
        gecos: fields.take("gecos")?,
        home_dir: fields.take("homedir")?,
        shell: fields.take("shell")?,
        primary_group: fields.take("primary_group")?,
        groups: groups.map(|name| parse::<Account>("groups", name)).collect::<Result<_, _>>()?,
        password_hash: fields.take("hashed_passwd")?.or(fields.take("passwd")?),
        lock_password: fields.take("lock_passwd")?.unwrap_or(true),
        ssh_authorized_keys: fields.texts("ssh_authorized_keys")?,
        system,
        no_create_home: fields.flag("no_create_home")? || system,
        no_user_group: fields.flag("no_user_group")?,
        no_log_init: fields.flag("no_log_init")?,
    })
}

fn sudo(name: &AccountName, fields: &mut Fields) -> Result<Option<File>, Fault> {
    let mut rules = fields.texts("sudo")?;
    rules.retain(|rule| !["", "false", "no"].contains(&rule.trim().to_lowercase().as_str()));
    if rules.iter().any(|rule| !rule.contains('=') || rule.trim().contains(char::is_control)) {
        return Err(Fault::new("sudo", "expected rules of one line each, such as ALL=(ALL) NOPASSWD:ALL"));
    }
    // sudo passes over a file with a dot in its name. No user's name has a '+'.
    let path = AbsolutePath::known(format!("/etc/sudoers.d/90-slipway-{}", name.as_str().replace('.', "+")));
    let text: String = rules.iter().map(|rule| format!("{name} {}\n", rule.trim())).collect();
    Ok((!rules.is_empty()).then(|| File::new(path, text, Mode::from_bits(0o440))))
}
