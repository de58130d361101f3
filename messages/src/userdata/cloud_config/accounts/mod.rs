//! Users, groups, passwords and authorized keys, which several modules say of one account.
//!
//! What is said of a user whom the file declares goes into that user's command. Of any other it goes into a script,
//! since a command would make the user where cloud-init only changes one.

mod authorized_keys;
mod groups;
mod passwords;
mod users;

use std::collections::BTreeSet;

use super::{
    fields::Modules,
    scripts::{quote, shell},
};
use crate::command::{AccountName, Command, File, Group, User};

/// Sets `$default_user`.
const FIND_DEFAULT_USER: &str = include_str!("default_user.sh");

#[derive(Clone, PartialEq)]
enum Who {
    Named(AccountName),
    /// `debian`, `ubuntu` or another, which only the machine knows.
    DefaultOfImage,
}

impl Who {
    fn in_shell(&self) -> String {
        match self {
            Self::Named(name) => quote(name.as_str()),
            Self::DefaultOfImage => "\"$default_user\"".into(),
        }
    }
}

struct Declared {
    /// Where in the file.
    field: String,
    user: User,
    sudo: Option<File>,
}

#[derive(Default)]
struct Accounts {
    users: Vec<Declared>,
    groups: BTreeSet<AccountName>,
    /// None if `users` leaves it out.
    default_user: Option<Who>,
    passwords: Vec<passwords::Password>,
    /// Lines of shell, for what the command for a user has no field for.
    expiry_dates: String,
}

impl Accounts {
    /// Every machine has root, who therefore needs no declaring.
    fn declared(&mut self, who: &Who, field: &str) -> Option<&mut User> {
        let Who::Named(name) = who else { return None };
        if name.as_str() == "root" && !self.users.iter().any(|known| known.user.name == *name) {
            self.users.push(Declared { field: field.into(), user: users::unchanged(name.clone()), sudo: None });
        }
        self.users.iter_mut().map(|known| &mut known.user).find(|user| user.name == *name)
    }
}

pub fn lower(modules: &mut Modules) {
    let mut accounts = Accounts::default();
    users::read(modules, &mut accounts);
    let scripts = [
        ("groups", groups::read(modules, &mut accounts)),
        ("ssh_authorized_keys", authorized_keys::read(modules, &mut accounts)),
        ("chpasswd", passwords::read(modules, &mut accounts)),
        ("expiredate", accounts.expiry_dates),
    ];
    for Declared { field, user, sudo } in accounts.users {
        modules.add(&field, [user.into()].into_iter().chain(sudo.map(Command::File)));
    }
    let group = |name| Group { name, should_exist: true, gid: None, password_hash: None, system: false }.into();
    modules.add("groups", accounts.groups.into_iter().map(group));
    // Each by itself, so that a new key does not set a password again.
    for (name, lines) in scripts.into_iter().filter(|(_, lines)| !lines.is_empty()) {
        modules.add(name, [shell(name, format!("set -eu\n{lines}"))]);
    }
}
