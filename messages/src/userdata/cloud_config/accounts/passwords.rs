//! `password` and `chpasswd`. No fault quotes a password, and none is ever in a program's arguments.

use super::{Accounts, FIND_DEFAULT_USER, Who};
use crate::{
    command::PasswordHash,
    document::{Fault, Node},
    userdata::cloud_config::{
        fields::{Fields, Modules, one_or_many},
        scripts::quote,
    },
    values::Secret,
};

const RANDOM: &str = "a random password is not supported, since nobody would be shown it\nhelp: give a hash";

pub struct Password {
    who: Who,
    value: Value,
    /// Whether it must be changed at the first login.
    expires: bool,
}

enum Value {
    Plain(Secret),
    Hash(PasswordHash),
}

impl Password {
    pub(super) fn plain(who: Who, node: &Node) -> Result<Self, Fault> {
        let value = plain(&node.read::<String>()?).map_err(|cause| node.fault(cause))?;
        Ok(Self { who, value, expires: false })
    }
}

fn plain(text: &str) -> Result<Value, String> {
    match text.is_empty() || text.contains(char::is_control) {
        true => Err("expected a password of one line, which is not empty".into()),
        false => Ok(Value::Plain(text.to_owned().into())),
    }
}

/// Where nothing says which it is, a hash is known by its form.
fn plain_or_hash(text: &str) -> Result<Value, String> {
    match text.split('$').collect::<Vec<_>>()[..] {
        ["R" | "RANDOM"] => Err(RANDOM.into()),
        ["", "1" | "2a" | "2b" | "2y" | "5" | "6" | "y", _, _, ..] if !text.contains(':') => {
            text.parse().map(Value::Hash)
        }
        _ => plain(text),
    }
}

/// Returns the lines of shell for the passwords that no user's command holds.
pub(super) fn read(modules: &mut Modules, accounts: &mut Accounts) -> String {
    let (mut given, expires) = modules.read("chpasswd", |node, _| chpasswd(node)).unwrap_or((Vec::new(), true));
    let of_default =
        modules.read("password", |node, _| plain_or_hash(&node.read::<String>()?).map_err(|cause| node.fault(cause)));
    match (of_default, &accounts.default_user) {
        (None, _) => {}
        (Some(value), Some(who)) if given.is_empty() => given.push((who.clone(), value)),
        (Some(_), Some(_)) => modules.lowering.warn("password", "has no effect beside the users of chpasswd"),
        (Some(_), None) => modules.lowering.warn("password", "has no effect, since `users` leaves out `default`"),
    }
    let mut passwords = std::mem::take(&mut accounts.passwords);
    passwords.extend(given.into_iter().map(|(who, value)| Password { who, value, expires }));

    let is_for_default = passwords.iter().any(|password| password.who == Who::DefaultOfImage);
    let mut script = String::from(if is_for_default { FIND_DEFAULT_USER } else { "" });
    for Password { who, value, expires } in passwords {
        if let Some(user) = accounts.declared(&who, "chpasswd") {
            // Or the user's command would undo the script, or the change that an expired password asks for.
            (user.lock_password, user.password_hash) = (false, None);
            if let (Value::Hash(hash), false) = (&value, expires) {
                user.password_hash = Some(hash.clone());
                continue;
            }
        }
        let (text, option) = match &value {
            Value::Plain(text) => (text.expose(), ""),
            Value::Hash(hash) => (hash.expose(), " --encrypted"),
        };
        // printf is part of the shell.
        script += &format!("printf '%s:%s\\n' {} {} | chpasswd{option}\n", who.in_shell(), quote(text));
        if expires {
            script += &format!("passwd --expire -- {}\n", who.in_shell());
        }
    }
    script
}

/// The passwords, and whether they expire.
fn chpasswd(node: &Node) -> Result<(Vec<(Who, Value)>, bool), Fault> {
    let fields = Fields::of(node)?;
    let mut passwords = fields.read("users", |users| one_or_many(users, user))?.unwrap_or_default();
    passwords.extend(fields.read("list", |list| one_or_many(list, lines))?.into_iter().flatten().flatten());
    Ok((passwords, fields.take("expire")?.unwrap_or(true)))
}

fn user(item: &Node) -> Result<(Who, Value), Fault> {
    let fields = Fields::of(item)?;
    let password = || fields.require::<String>("password");
    let value = match fields.take::<String>("type")?.as_deref() {
        Some("text") => plain(&password()?),
        None | Some("hash") => match password()? {
            hash if hash.starts_with(['$', '!', '*']) => hash.parse().map(Value::Hash),
            _ => Err("this is not a hash\nhelp: for plain text, add `type: text`".into()),
        },
        Some("RANDOM") => return Err(Fault::new("type", RANDOM)),
        Some(_) => return Err(Fault::new("type", "expected hash or text")),
    };
    Ok((Who::Named(fields.require("name")?), value.map_err(|cause| Fault::new("password", cause))?))
}

/// Each is `USER:PASSWORD`.
fn lines(item: &Node) -> Result<Vec<(Who, Value)>, Fault> {
    let line = |line: &str| {
        let parts = line.split_once(':').and_then(|(name, password)| Some((name.trim().parse().ok()?, password)));
        let (name, password) = parts.ok_or_else(|| item.fault("expected USER:PASSWORD on each line"))?;
        Ok((Who::Named(name), plain_or_hash(password).map_err(|cause| item.fault(cause))?))
    };
    item.read::<String>()?.lines().filter(|line| !line.trim().is_empty()).map(line).collect()
}
