//! A user: the line in /etc/passwd, memberships, the password and the home directory.

use std::path::Path;

use anyhow::{Result, bail, ensure};
use slipway_messages::{
    command::{Account, User},
    values::Mode,
};

use super::{GROUP, PASSWD, additions::Additions, change, keys, password, reserve_id, set_password};
use crate::{commands::Pass, host::Attributes};

type Line = [String; 7];

pub fn user(pass: &mut Pass, user: &User) -> Result<()> {
    let (host, name) = (pass.host, &user.name);
    let before = host.account(PASSWD, name.as_str())?;
    if !user.should_exist {
        return before.map_or(Ok(()), |line| delete(pass, user, &line));
    }
    let (names, options): (Vec<&str>, Vec<String>) = differences(pass, user, before.as_ref())?.into_iter().unzip();
    match before {
        None => create(pass, user, options)?,
        Some(_) if options.is_empty() => {}
        Some(_) => change(pass, format!("change the {} of {name}", names.join(" and ")), "usermod", options, name)?,
    }
    memberships(pass, user)?;

    // Unset only in a pass that checks, for a user who would be made.
    let line = host.account(PASSWD, name.as_str())?;
    if user.password_hash.is_some() || user.lock_password {
        let current = line.as_ref().map_or(Ok("*".into()), |line| password(pass, "/etc/shadow", line))?;
        let hash = user.password_hash.as_ref().map_or(current.as_str(), |hash| hash.expose());
        let wanted = if user.lock_password && !hash.starts_with(['!', '*']) { format!("!{hash}") } else { hash.into() };
        if wanted != current {
            set_password(pass, "chpasswd", name, &wanted)?;
        }
    }
    let Some(line) = line else { return keys::announce(pass, user) };
    let owner = Attributes { mode: None, uid: Some(line[2].parse()?), gid: Some(line[3].parse()?) };
    let home = Path::new(&line[5]);
    let needs_home = !user.ssh_authorized_keys.is_empty() || (user.home_dir.is_some() && !user.no_create_home);
    if needs_home && home.parent().is_some() && !host.exists(home) {
        pass.fix(format!("create {}/", home.display()), || {
            host.make_directory(home, Mode::from_bits(0o700)).and_then(|_| host.set_attributes(home, owner))
        })?;
    }
    keys::converge(pass, user, home, owner)
}

/// None if an earlier command would make it.
fn find_group(pass: &Pass, group: &Account) -> Result<Option<Line>> {
    let found = pass.host.accounts(GROUP)?.into_iter().find(|line| [&line[0], &line[2]].contains(&&group.to_string()));
    let is_promised =
        [format!("group {group}"), format!("group id {group}")].iter().any(|key| pass.promised.contains(key));
    ensure!(found.is_some() || is_promised, "there is no group {group} in /etc/group\nhelp: declare that group too");
    Ok(found)
}

/// What differs from the user's line, each with the option of useradd and usermod that sets it.
fn differences(pass: &mut Pass, user: &User, line: Option<&Line>) -> Result<Vec<(&'static str, String)>> {
    let differs = |field: usize, wanted: &str| line.is_none_or(|line| line[field] != wanted);
    if let Some(uid) = user.uid.filter(|uid| differs(2, &uid.to_string())) {
        ensure!(line.is_none_or(|line| line[2] != "0"), "the uid of the superuser is never changed");
        reserve_id(pass, "user", &user.name, uid)?;
    }
    let gid = |group: &Account| anyhow::Ok(find_group(pass, group)?.map_or(group.to_string(), |line| line[2].clone()));
    let home = if line.is_some() { "--home" } else { "--home-dir" };
    let settings = [
        ("uid", 2, "--uid", user.uid.map(|uid| uid.to_string())),
        ("primary group", 3, "--gid", user.primary_group.as_ref().map(gid).transpose()?),
        ("gecos", 4, "--comment", user.gecos.as_ref().map(ToString::to_string)),
        ("home directory", 5, home, user.home_dir.as_ref().map(ToString::to_string)),
        ("shell", 6, "--shell", user.shell.as_ref().map(ToString::to_string)),
    ];
    let options = settings.into_iter().filter_map(|(name, field, option, wanted)| {
        wanted.filter(|wanted| differs(field, wanted)).map(|wanted| (name, format!("{option}={wanted}")))
    });
    Ok(options.collect())
}

fn create(pass: &mut Pass, user: &User, mut options: Vec<String>) -> Result<()> {
    let (name, own_group) = (&user.name, format!("group {}", user.name));
    if user.primary_group.is_none() {
        // useradd refuses to make a group that is there already.
        let is_there = pass.promised.contains(&own_group) || pass.host.account(GROUP, name.as_str())?.is_some();
        options.push(match (user.no_user_group, is_there) {
            (true, _) => "--no-user-group".into(),
            (false, true) => format!("--gid={name}"),
            (false, false) => "--user-group".into(),
        });
        pass.promised.extend((!user.no_user_group).then_some(own_group));
    }
    options.push(if user.no_create_home { "--no-create-home" } else { "--create-home" }.into());
    options.extend(user.system.then(|| "--system".into()));
    options.extend(user.no_log_init.then(|| "--no-log-init".into()));
    // useradd's own '!' is a locked account, which an sshd without PAM refuses even a key.
    options.push("--password=*".into());
    pass.promised.insert(user.to_string());
    change(pass, format!("create {user}"), "useradd", options, name)
}

fn memberships(pass: &mut Pass, user: &User) -> Result<()> {
    let (name, groups) = (&user.name, pass.host.accounts(GROUP)?);
    let is_member = |line: &&Line| line[3].split(',').any(|member| member == name.as_str());
    let present: Vec<&str> = groups.iter().filter(is_member).map(|line| line[0].as_str()).collect();
    let wanted =
        user.groups.iter().map(|group| Ok(find_group(pass, group)?.map_or(group.to_string(), |line| line[0].clone())));
    let wanted = wanted.collect::<Result<Vec<_>>>()?;
    let wanted: Vec<&str> = wanted.iter().map(String::as_str).collect();

    let additions = Additions::compare(pass, format!("memberships/{name}"), &present, &wanted)?;
    let kept = present.into_iter().filter(|group| !additions.withdrawn.iter().any(|withdrawn| withdrawn == group));
    let all = kept.chain(additions.missing.iter().map(String::as_str)).collect::<Vec<_>>().join(",");
    additions.record(pass, |pass| {
        change(pass, format!("set the groups of {name} to [{all}]"), "usermod", vec![format!("--groups={all}")], name)
    })
}

fn delete(pass: &mut Pass, user: &User, line: &Line) -> Result<()> {
    if line[2] == "0" {
        bail!("the superuser is never deleted");
    }
    pass.promised.insert(format!("no {user}"));
    change(pass, format!("delete {user}, and keep {}", line[5]), "userdel", Vec::new(), &user.name)
}
