//! The remedies that a repair tries through the agent.

use anyhow::{Result, ensure};
use slipway_messages::repair::{Remedy, Request};

use super::{Context, upgrade::COMMANDS_LOCK};
use crate::doctor;

pub fn try_remedy(context: &Context, Request { remedy, expires }: Request) -> Result<()> {
    let host = &context.host;
    ensure!(host.is_live(), "nothing is started under --root");
    ensure!(jiff::Timestamp::now() < expires, "by this machine's clock, the request has expired");
    // To wait for these might be to reboot a node that has been healthy for hours by then.
    let locks = [context.journal.lock_file("changes")?, context.journal.lock_file(COMMANDS_LOCK)?];
    ensure!(locks.iter().all(|lock| lock.try_lock().is_ok()), "the agent is changing this machine, or runs a command");
    match remedy {
        Remedy::RestartServices => {
            ["containerd.service", "kubelet.service"].iter().try_for_each(|unit| host.systemctl("restart", unit))
        }
        Remedy::Reboot { boot_id } if boot_id != host.boot_id() => Ok(()),
        Remedy::Reboot { .. } => doctor::ensure_it_would_come_back(context).and_then(|()| host.reboot()),
    }
}
