//! Signs kubelets' keys. What goes into a certificate comes from the stored plan, never from the node.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use slipway_installation::store::Store;
use slipway_messages::{
    link::{CertificateUse, SignReply, SignRequest},
    values::{NodeName, Period},
};
use slipway_model::pki::Subject;

const YEAR: Duration = Duration::from_secs(365 * 24 * 3600);
/// Only kubeadm needs it. The kubelet has one of its own, or trades this for one as soon as it starts.
const JOIN_LIFE: Duration = Duration::from_secs(2 * 3600);

pub fn sign(store: &Store, name: &NodeName, request: SignRequest) -> SignReply {
    match try_sign(store, name, &request) {
        Ok(certificate) => SignReply::Signed { certificate },
        Err(error) => SignReply::Refused { reason: format!("{error:#}") },
    }
}

fn try_sign(store: &Store, name: &NodeName, request: &SignRequest) -> Result<String> {
    let clusters = store.clusters.matching(|_, cluster| cluster.uid == request.cluster && !cluster.deleting);
    let found = clusters.values().find_map(|cluster| Some((cluster, cluster.members.get(name)?)));
    let (cluster, member) = found.with_context(|| format!("{name} is not a member of that cluster"))?;
    let user = format!("system:node:{name}");
    let life = cluster.spec.kubeadm.cluster_configuration.certificate_validity_period.map_or(YEAR, Period::duration);
    let assigned = store.assignments.get(name);
    let is_joining = cluster.live
        && assigned.as_ref().is_some_and(|assigned| !assigned.stage.joined && assigned.kubeadm_id().is_some());
    let (subject, life) = match request.purpose {
        CertificateUse::Serving => (
            Subject::Server {
                name: &user,
                hosts: [name.to_string()]
                    .into_iter()
                    .chain(member.serving_addresses().map(|address| address.to_string()))
                    .collect(),
            },
            life,
        ),
        CertificateUse::Client => {
            let has_joined = assigned.is_some_and(|assigned| assigned.stage.joined);
            ensure!(
                is_joining || (has_joined && member.leaving.is_none()),
                "{name} has not been told to join, or is leaving"
            );
            (Subject::Client { name: &user, group: "system:nodes" }, life)
        }
        CertificateUse::Join => {
            ensure!(is_joining, "{name} has not been told to join");
            (Subject::Client { name: &user, group: "system:nodes" }, JOIN_LIFE)
        }
    };
    let authorities = &cluster.keys.authorities;
    let certificate = authorities.ca.sign(&request.public_key, subject, life).context("that is not a public key")?;
    Ok(match request.purpose {
        CertificateUse::Serving => certificate + &authorities.cross_signed.concat(),
        CertificateUse::Client | CertificateUse::Join => certificate,
    })
}
