//! What kubeadm leaves out once a cluster has had more than one CA: it puts only the first into a kubeconfig, and no chain
//! after the API server's certificate.

use anyhow::Result;
use base64::{Engine, prelude::BASE64_STANDARD};
use slipway_messages::{paths, values::Mode};

use super::Pass;
use crate::host::{Host, Kubeconfig};

const API_SERVER: &str = "/etc/kubernetes/pki/apiserver.crt";
const FIELD: &str = "certificate-authority-data";

pub fn converge(pass: &mut Pass) -> Result<()> {
    let host = pass.host;
    if stale_kubeconfigs(host).is_empty() && lacking_chain(host).is_none() {
        return Ok(());
    }
    pass.fix("put the cluster's CAs in the kubeconfigs and the API server's chain", || complete(host))
}

pub fn complete(host: &Host) -> Result<()> {
    if let Some(chain) = lacking_chain(host) {
        host.write(API_SERVER, chain.as_bytes(), Mode::PUBLIC)?;
    }
    let authorities = BASE64_STANDARD.encode(host.read(paths::CA_CERTIFICATE)?.unwrap_or_default());
    stale_kubeconfigs(host).into_iter().try_for_each(|file| host.set_in_kubeconfig(file, FIELD, &authorities).map(drop))
}

fn stale_kubeconfigs(host: &Host) -> Vec<Kubeconfig> {
    let Some(wanted) = host.text(paths::CA_CERTIFICATE) else { return Vec::new() };
    let is_stale = |file: &Kubeconfig| {
        let held = host.kubeconfig_value(*file, FIELD).and_then(|data| BASE64_STANDARD.decode(data).ok());
        held.is_some_and(|held| held.trim_ascii() != wanted.as_bytes())
    };
    Kubeconfig::ALL.into_iter().filter(is_stale).collect()
}

/// What the API server's file should hold, unless it does.
fn lacking_chain(host: &Host) -> Option<String> {
    const END: &str = "-----END CERTIFICATE-----";
    let (held, cross_signed) = (host.text(API_SERVER)?, host.text(paths::CROSS_SIGNED)?);
    let wanted = format!("{}{END}\n{cross_signed}", held.split_once(END)?.0);
    (wanted != held).then(|| wanted + "\n")
}
