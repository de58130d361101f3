//! Runs a driver's program, with its input and output in memory.

use std::{
    fs::File,
    io::{self, Seek, Write},
    os::unix::process::CommandExt,
    process::{Child, Command, ExitStatus},
    time::Duration,
};

use anyhow::Result;
use nix::{
    sys::{
        memfd::{MFdFlags, memfd_create},
        signal::{Signal, killpg},
    },
    unistd::Pid,
};

use crate::http::wait_for;

pub struct Process {
    child: Child,
    pub output: File,
    pub errors: File,
}

/// In memory, since it holds secrets. Unlike a pipe it cannot fill, and outlives a controller that dies.
fn scratch() -> io::Result<File> {
    Ok(memfd_create("slipway-driver", MFdFlags::MFD_CLOEXEC)?.into())
}

impl Process {
    pub fn start(command: &mut Command, input: &[u8]) -> io::Result<Self> {
        let (mut given, output, errors) = (scratch()?, scratch()?, scratch()?);
        given.write_all(input)?;
        given.rewind()?;
        command.env_remove("NOTIFY_SOCKET").process_group(0);
        let child = command.stdin(given).stdout(output.try_clone()?).stderr(errors.try_clone()?).spawn()?;
        Ok(Self { child, output, errors })
    }

    /// One that takes longer is killed, with all that it has started.
    pub fn finish(&mut self, what: &str, patience: Duration) -> Result<ExitStatus> {
        wait_for(what, patience, || Ok(self.child.try_wait()?)).inspect_err(|_| {
            killpg(Pid::from_raw(self.child.id().cast_signed()), Signal::SIGKILL).ok();
            self.child.wait().ok();
        })
    }
}
