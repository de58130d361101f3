//! Takes a control plane out of service that has come back after its cluster was restored without it.

use anyhow::Result;
use slipway_messages::paths;

use super::Context;

/// The public key of the identity that was last found to be lost, so that what an operator does afterwards is left alone.
const KEY: &str = "fenced";

/// Its data stays. Says whether that was yet to be done.
pub fn stop_serving(context: &Context, public_key: &str) -> Result<bool> {
    let (host, journal, _alone) = (&context.host, &context.journal, context.lock_changes()?);
    if journal.get::<String>(KEY)?.as_deref() == Some(public_key) || !host.runs_systemd() {
        return Ok(false);
    }
    for unit in [paths::VIP_UNIT, "kubelet.service"]
        .into_iter()
        .filter(|unit| host.exists(format!("{}/{unit}", paths::UNIT_DIR)))
    {
        host.systemctl("disable", unit)?;
        host.systemctl("stop", unit)?;
    }
    // An API server that is asked to stop goes on serving for a while.
    host.kill_container("kube-apiserver")?;
    host.stop_pods()?;
    journal.put(KEY, &public_key).map(|()| true)
}
