//! Users and groups.

mod additions;
mod keys;
mod users;

use anyhow::{Result, bail};
use slipway_messages::command::{AccountName, Group};
pub use users::user;

use super::Pass;

const PASSWD: &str = "/etc/passwd";
const GROUP: &str = "/etc/group";

/// Runs a shadow tool on an account.
fn change(pass: &mut Pass, what: String, tool: &str, mut options: Vec<String>, name: &AccountName) -> Result<()> {
    let host = pass.host;
    host.require_account_tool(tool)?;
    options.extend(["--".into(), name.to_string()]);
    pass.fix(what, || host.change_accounts(tool, &options, ""))
}

/// On standard input, since every user of the machine can read a program's arguments.
fn set_password(pass: &mut Pass, tool: &str, name: &AccountName, hash: &str) -> Result<()> {
    let host = pass.host;
    host.require_account_tool(tool)?;
    pass.fix(format!("set the password of {name}"), || {
        host.change_accounts(tool, &["--encrypted".into()], &format!("{name}:{hash}\n"))
    })
}

/// The hash of an account that has this line in /etc/passwd or /etc/group.
fn password(pass: &Pass, shadow: &str, line: &[String; 7]) -> Result<String> {
    let shadowed = if line[1] == "x" { pass.host.account(shadow, &line[0])? } else { None };
    Ok(shadowed.as_ref().unwrap_or(line)[1].clone())
}

/// Refuses an id that another account has or would get, unless that one would be deleted first.
fn reserve_id(pass: &mut Pass, kind: &str, name: &AccountName, id: u32) -> Result<()> {
    let lines = pass.host.accounts(if kind == "user" { PASSWD } else { GROUP })?;
    let stays = |line: &&[String; 7]| !pass.promised.contains(&format!("no {kind} {}", line[0]));
    if let Some(other) = lines.iter().filter(stays).find(|line| line[2] == id.to_string() && line[0] != name.as_str()) {
        bail!("the {kind} {} already has the id {id}\nhelp: choose another, or leave the id out", other[0]);
    }
    match pass.promised.insert(format!("{kind} id {id}")) {
        true => Ok(()),
        false => bail!("the id {id} is given to two {kind}s"),
    }
}

pub fn group(pass: &mut Pass, group: &Group) -> Result<()> {
    let (name, found) = (&group.name, pass.host.account(GROUP, group.name.as_str())?);
    if !group.should_exist {
        return found.map_or(Ok(()), |line| delete_group(pass, name, &line[2]));
    }
    let mut options = Vec::new();
    if let Some(gid) = group.gid.filter(|gid| found.as_ref().is_none_or(|line| line[2] != gid.to_string())) {
        reserve_id(pass, "group", name, gid)?;
        options.push(format!("--gid={gid}"));
    }
    if found.is_none() {
        options.extend(group.system.then(|| "--system".into()));
        pass.promised.insert(group.to_string());
        change(pass, format!("create {group}"), "groupadd", options, name)?;
    } else if !options.is_empty() {
        change(pass, format!("change the gid of {name}"), "groupmod", options, name)?;
    }
    let Some(wanted) = &group.password_hash else { return Ok(()) };
    match found.map(|line| password(pass, "/etc/gshadow", &line)).transpose()? {
        Some(current) if current == wanted.expose() => Ok(()),
        _ => set_password(pass, "chgpasswd", name, wanted.expose()),
    }
}

fn delete_group(pass: &mut Pass, name: &AccountName, gid: &str) -> Result<()> {
    let users = pass.host.accounts(PASSWD)?;
    let stays = |line: &&[String; 7]| !pass.promised.contains(&format!("no user {}", line[0]));
    if let Some(user) = users.iter().filter(stays).find(|line| line[3] == gid) {
        bail!("it is the primary group of {}\nhelp: give that user another first", user[0]);
    }
    change(pass, format!("delete group {name}"), "groupdel", Vec::new(), name)
}
