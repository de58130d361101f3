//! Takes a control plane out of service that has come back after its cluster was restored without it.

use anyhow::Result;
use slipway_messages::paths;

use super::Context;

/// The public key of the identity that was last found to be lost, and whether its pods have been stopped. What an
/// operator does after that is left alone.
const KEY: &str = "fenced";

/// Then no command of its cluster is carried out, since one could start the control plane again.
pub fn holds(context: &Context, public_key: &str) -> Result<bool> {
    Ok(context.journal.get::<(String, bool)>(KEY)?.is_some_and(|(key, _)| key == public_key))
}

/// Its data stays. Says whether that was yet to be done.
pub fn stop_serving(context: &Context, public_key: &str) -> Result<bool> {
    let (host, journal) = (&context.host, &context.journal);
    if journal.get(KEY)? == Some((public_key.to_owned(), true)) || !host.runs_systemd() {
        return Ok(false);
    }
    journal.put(KEY, &(public_key, false))?;
    let _alone = context.lock_changes()?;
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
    journal.put(KEY, &(public_key, true)).map(|()| true)
}
