//! Renews a control plane's certificates where they are, when no rollout has done so in time.
//!
//! etcd and the API server read theirs anew as they change. So this needs no turn, and no quorum.

use anyhow::Result;
use jiff::Timestamp;
use slipway_messages::{
    command::{KubePart, KubeadmSettings, Takeover},
    facts::{Certificate, CertificateOwner},
    paths,
    values::Mode,
};

use super::{Context, settings};
use crate::facts;

/// In the journal from before the certificates are replaced until those that do not read them anew have restarted.
pub const UNREAD: &str = "renewed";

/// When the agent is to replace it.
pub fn due(certificate: &Certificate) -> Timestamp {
    let life = certificate.not_after.duration_since(certificate.not_before);
    match certificate.owner {
        CertificateOwner::Authority => Timestamp::MAX,
        // A rollout begins with a third left, and `status` warns with a sixth.
        CertificateOwner::ControlPlane => certificate.not_after - life / 5,
        // The kubelet tries with a tenth left, at the latest.
        CertificateOwner::Kubelet if certificate.path == paths::KUBELET_CLIENT_CERTIFICATE => {
            certificate.not_after - life / 11
        }
        CertificateOwner::Kubelet => certificate.renewal(),
    }
}

/// Whether there was anything to do.
pub fn renew_control_plane(context: &Context, settings: &KubeadmSettings) -> Result<bool> {
    let (host, journal, _alone) = (&context.host, &context.journal, context.lock_changes()?);
    let is_as_found = settings.stamps.values().any(|stamp| stamp == Takeover::FOUND);
    let is_due = |found: &Certificate| {
        let due = if is_as_found { found.last_renewal() } else { due(found) };
        found.owner == CertificateOwner::ControlPlane && due <= Timestamp::now()
    };
    if !facts::certificates(host).iter().any(is_due) && journal.get::<bool>(UNREAD)?.is_none() {
        return Ok(false);
    }
    journal.put(UNREAD, &true)?;
    let config = format!("{}/renewal.yaml", paths::KUBEADM_DIR);
    host.write(&config, settings.input.config.bytes(), Mode::PRIVATE)?;
    let renewed = settings::renew_all(host, &config);
    host.remove(config).and(renewed)?;
    [KubePart::KubeControllerManager, KubePart::KubeScheduler]
        .iter()
        .try_for_each(|part| host.restart_container(part.as_str()))?;
    journal.remove(UNREAD).map(|()| true)
}
