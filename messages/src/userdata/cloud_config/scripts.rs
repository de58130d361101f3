//! `bootcmd`, `runcmd`, and the scripts that other modules come to. As in cloud-init, each is one script, so a `cd` or
//! a variable lasts to its end.

use crate::{
    command::{Command, Shell},
    document::{Fault, Node},
    userdata::lowering::Lowering,
    values::{Period, digest},
};

const TIMEOUT: Period = Period::seconds(3600);

/// When a script of cloud-config runs. Its id is derived from its text, and may be replaced; its name must be kept.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ScriptStage {
    /// `bootcmd`, before all else.
    Early,
    /// Among the files, for what no command can say of an account or a host key.
    Settings,
    /// Among the files. It may need a proxy to reach apt's sources.
    Packages,
    /// `package_upgrade`, which is like `Packages` but may restart any service.
    Upgrade,
    /// `runcmd`, after all else.
    Late,
}

impl ScriptStage {
    /// None for a script from elsewhere.
    pub fn of(shell: &Shell) -> Option<Self> {
        match shell.name.as_str() {
            "bootcmd" => Some(Self::Early),
            "groups" | "ssh_authorized_keys" | "chpasswd" | "expiredate" | "ssh_keys" => Some(Self::Settings),
            "apt" | "locale" | "packages" => Some(Self::Packages),
            "package_upgrade" => Some(Self::Upgrade),
            "runcmd" => Some(Self::Late),
            _ => None,
        }
    }
}

/// `name` is one that [`ScriptStage::of`] knows.
pub fn shell(name: &str, script: String) -> Command {
    let id = format!("{}-{}", name.replace('_', "-"), &digest(&script)[..16]).parse().expect("a name and hex digits");
    Shell { id, name: name.into(), script: script.into(), timeout: TIMEOUT }.into()
}

/// Any text as one word of shell.
pub fn quote(text: &str) -> String {
    format!("'{}'", text.replace('\'', r"'\''"))
}

pub fn bootcmd(list: &Node, lowering: &mut Lowering) -> Result<Vec<Command>, Fault> {
    let commands = script(list, "bootcmd")?;
    if !commands.is_empty() {
        lowering.warn("", "runs once, where cloud-init runs it at every boot\nhelp: for every boot, write a unit");
    }
    Ok(commands)
}

pub fn runcmd(list: &Node, _: &mut Lowering) -> Result<Vec<Command>, Fault> {
    script(list, "runcmd")
}

fn script(list: &Node, name: &str) -> Result<Vec<Command>, Fault> {
    let mut script = String::new();
    let items = list.items().ok_or_else(|| list.fault("expected a list"))?;
    for (index, item) in items.iter().enumerate().filter(|(_, item)| !item.is_null()) {
        script += &line(item).map_err(|fault| fault.under(&format!("[{index}]")))?;
        script.push('\n');
    }
    Ok(if script.is_empty() { Vec::new() } else { vec![shell(name, script)] })
}

fn line(item: &Node) -> Result<String, Fault> {
    if item.entries().is_some() {
        return Err(item.fault("YAML reads this command as a map, because of a ': ' in it\nhelp: put it in quotes"));
    } else if item.items().is_none() {
        return item.read();
    }
    let words: Vec<String> = item.read()?;
    Ok(words.iter().map(|word| quote(word)).collect::<Vec<_>>().join(" "))
}
