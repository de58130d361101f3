//! A user's shell script.

use anyhow::{Result, ensure};
use slipway_messages::command::Shell;

use super::{Context, OUTPUT_LIMIT};
use crate::{
    host::{Output, Program},
    settings::Settings,
};

pub fn prepare(context: &Context) -> Result<()> {
    let path = Settings::path(&context.journal);
    ensure!(Settings::read(&context.journal)?.allow_shell, "this node forbids shell commands, in {}", path.display());
    Ok(())
}

pub fn execute(context: &Context, shell: &Shell) -> Result<Output> {
    // In a file rather than an argument, which every user of the machine could read.
    let name = format!("once/{}.sh", shell.id);
    let script = context.journal.put_file(&name, shell.script.expose().as_bytes())?;
    let output = Program::new("/bin/sh", [script]).timeout(shell.timeout.duration()).keep_last(OUTPUT_LIMIT).output();
    context.journal.remove_file(&name)?;
    output
}
