//! `bootcmd` and `runcmd`. As in cloud-init, each is one script, so a `cd` or a variable lasts to its end.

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
    /// `runcmd`, after all else.
    Late,
}

impl ScriptStage {
    /// None for a script from elsewhere.
    pub fn of(shell: &Shell) -> Option<Self> {
        [Self::Early, Self::Late].into_iter().find(|stage| stage.name() == shell.name)
    }

    fn name(self) -> &'static str {
        match self {
            Self::Early => "bootcmd",
            Self::Late => "runcmd",
        }
    }
}

pub fn bootcmd(list: &Node, lowering: &mut Lowering) -> Result<Vec<Command>, Fault> {
    let commands = script(list, ScriptStage::Early)?;
    if !commands.is_empty() {
        lowering.warn("", "runs once, where cloud-init runs it at every boot\nhelp: for every boot, write a unit");
    }
    Ok(commands)
}

pub fn runcmd(list: &Node, _: &mut Lowering) -> Result<Vec<Command>, Fault> {
    script(list, ScriptStage::Late)
}

fn script(list: &Node, stage: ScriptStage) -> Result<Vec<Command>, Fault> {
    let mut script = String::new();
    let items = list.items().ok_or_else(|| list.fault("expected a list"))?;
    for (index, item) in items.iter().enumerate().filter(|(_, item)| !item.is_null()) {
        script += &line(item).map_err(|fault| fault.under(&format!("[{index}]")))?;
        script.push('\n');
    }
    let id = format!("{}-{}", stage.name(), &digest(&script)[..16]).parse().expect("a name and hex digits");
    let shell =
        (!script.is_empty()).then(|| Shell { id, name: stage.name().into(), script: script.into(), timeout: TIMEOUT });
    Ok(shell.map(Command::Shell).into_iter().collect())
}

fn line(item: &Node) -> Result<String, Fault> {
    if item.entries().is_some() {
        return Err(item.fault("YAML reads this command as a map, because of a ': ' in it\nhelp: put it in quotes"));
    } else if item.items().is_none() {
        return item.read();
    }
    let words: Vec<String> = item.read()?;
    Ok(words.iter().map(|word| format!("'{}'", word.replace('\'', r"'\''"))).collect::<Vec<_>>().join(" "))
}
