//! `groups`, and their members.

use super::{Accounts, Who};
use crate::{
    command::AccountName,
    document::{Fault, Node},
    userdata::{
        cloud_config::{
            fields::{Modules, names, one_or_many},
            scripts::quote,
        },
        lowering::parse,
    },
};

/// Returns the lines of shell for members whom the file does not declare.
pub(super) fn read(modules: &mut Modules, accounts: &mut Accounts) -> String {
    let mut script = String::new();
    let groups = modules.read("groups", |node, _| one_or_many(node, with_members));
    for (group, members) in groups.into_iter().flatten().flatten() {
        for member in members.into_iter().map(Who::Named) {
            let (user, name) = (member.in_shell(), quote(group.as_str()));
            match accounts.declared(&member, "groups") {
                Some(user) if user.groups.iter().any(|known| known.as_str() == group.as_str()) => {}
                Some(user) => user.groups.push(group.as_str().parse().expect("a group's name names an account")),
                // As in cloud-init, a member who does not exist is passed over.
                None => script += &format!("if id -- {user}; then usermod --append --groups {name} -- {user}; fi\n"),
            }
        }
        accounts.groups.insert(group);
    }
    script
}

/// `a, b` or `{a: [member], b: member}`.
fn with_members(item: &Node) -> Result<Vec<(AccountName, Vec<AccountName>)>, Fault> {
    let Some(entries) = item.entries() else {
        return Ok(names(item)?.into_iter().map(|group| (group, Vec::new())).collect());
    };
    let group = |(name, members): (&str, &Node)| {
        let members = if members.is_null() { Vec::new() } else { names(members).map_err(|fault| fault.under(name))? };
        Ok((parse(name, name)?, members))
    };
    entries.map(group).collect()
}
