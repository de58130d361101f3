//! The remedies that a repair tries through the agent.

use anyhow::{Result, anyhow, ensure};
use slipway_messages::repair::Remedy;

use super::Context;
use crate::doctor;

pub fn try_remedy(context: &Context, remedy: Remedy) -> Result<()> {
    let host = &context.host;
    ensure!(host.is_live(), "nothing is started under --root");
    // To wait for it might be to reboot a node that has been healthy for hours by then.
    let alone = context.journal.lock_file("changes")?;
    alone.try_lock().map_err(|_| anyhow!("the agent is changing this machine"))?;
    match remedy {
        Remedy::RestartServices => {
            ["containerd.service", "kubelet.service"].iter().try_for_each(|unit| host.systemctl("restart", unit))
        }
        Remedy::Reboot { boot_id } if boot_id != host.boot_id() => Ok(()),
        Remedy::Reboot { .. } => doctor::ensure_it_would_come_back(context).and_then(|()| host.reboot()),
    }
}
