//! The kubelet's serving certificate, and its client certificate if it cannot renew that itself. The keys are made here
//! and stay here.

use std::{collections::BTreeSet, net::IpAddr};

use anyhow::{Context, Result};
use rcgen::{KeyPair, PublicKeyData};
use slipway_messages::{
    command::KubeletCertificate,
    facts::CertificateOwner,
    link::{CertificateUse, SignRequest},
    paths,
    values::Mode,
};
use x509_parser::{
    extensions::GeneralName,
    pem::{Pem, parse_x509_pem},
};

use super::{Pass, renewal};
use crate::{facts, host::Host};

/// In the journal from before the certificate is replaced until the kubelet has restarted.
const UNREAD: &str = "kubelet-certificate";
const OF_ANOTHER_CA: &str = "another CA signed it";

/// rcgen's default is P-384, which costs several times as much in each handshake.
pub fn new_key() -> Result<KeyPair, rcgen::Error> {
    KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256)
}

pub fn converge(pass: &mut Pass, wanted: &KubeletCertificate) -> Result<()> {
    let (host, journal) = (pass.host, pass.journal);
    issue_if_needed(pass, wanted)?;
    replace_client_if_needed(pass, wanted)?;
    if journal.get::<bool>(UNREAD)?.is_none() {
        return Ok(());
    }
    // A kubelet does read a new file, but shows it only to clients that ask by name. The API server asks by address.
    pass.fix("restart the kubelet", || {
        host.systemctl("try-restart", "kubelet.service")?;
        journal.remove(UNREAD)
    })
}

fn issue_if_needed(pass: &mut Pass, wanted: &KubeletCertificate) -> Result<()> {
    let (host, journal, controller) = (pass.host, pass.journal, pass.controller);
    let key = host.text(paths::KUBELET_KEY).and_then(|pem| KeyPair::from_pem(&pem).ok());
    let Err(why) = judge(host, wanted, key.as_ref()) else { return Ok(()) };
    let controller = controller.context("a kubelet certificate comes from a controller, and there is none")?;
    pass.fix(format!("issue {}: {why}", paths::KUBELET_CERTIFICATE), || {
        // Whoever has stolen the old CA may have this key too.
        let key = match key {
            Some(key) if why != OF_ANOTHER_CA => key,
            _ => new_key()?,
        };
        let request =
            SignRequest { cluster: wanted.cluster, purpose: CertificateUse::Serving, public_key: key.public_key_pem() };
        let certificate = controller.sign(request)?;
        if host.runs_systemd() && facts::traces(host).configured {
            journal.put(UNREAD, &true)?;
        }
        host.write(paths::KUBELET_KEY, key.serialize_pem().as_bytes(), Mode::PRIVATE)?;
        host.write(paths::KUBELET_CERTIFICATE, certificate.as_bytes(), Mode::PUBLIC)
    })
}

/// A kubelet renews it through the API server, which no longer lets it in once it has expired.
fn replace_client_if_needed(pass: &mut Pass, wanted: &KubeletCertificate) -> Result<()> {
    let (host, journal, path) = (pass.host, pass.journal, paths::KUBELET_CLIENT_CERTIFICATE);
    let Some((dates, controller)) = facts::certificate(host, path, CertificateOwner::Kubelet).zip(pass.controller)
    else {
        return Ok(());
    };
    let now = jiff::Timestamp::now();
    let why = if wanted.only_first_ca && !is_from_trusted_ca(host, path, wanted) {
        OF_ANOTHER_CA
    } else if now >= renewal::due(&dates) {
        "the kubelet has not renewed it"
    } else {
        return Ok(());
    };
    if !facts::traces(host).configured {
        return Ok(());
    }
    pass.fix(format!("issue {path}: {why}"), || {
        let key = new_key()?;
        let request =
            SignRequest { cluster: wanted.cluster, purpose: CertificateUse::Client, public_key: key.public_key_pem() };
        let pair = controller.sign(request)? + &key.serialize_pem();
        // As the kubelet keeps them, so that it can go on from this one.
        let file = path.replace("current", &now.strftime("%F-%H-%M-%S").to_string());
        host.write(&file, pair.as_bytes(), Mode::PRIVATE)?;
        journal.put(UNREAD, &true)?;
        host.symlink(path, &file)
    })
}

/// Why the certificate in place will not do.
fn judge(host: &Host, wanted: &KubeletCertificate, key: Option<&KeyPair>) -> Result<(), &'static str> {
    let pem = certificates_in(host, paths::KUBELET_CERTIFICATE).into_iter().next().ok_or("there is none")?;
    let certificate = pem.parse_x509().map_err(|_| "it is damaged")?;
    if key.is_none_or(|key| key.subject_public_key_info() != certificate.public_key().raw) {
        return Err("it is not for this key");
    }
    if !is_from_trusted_ca(host, paths::KUBELET_CERTIFICATE, wanted) {
        return Err(OF_ANOTHER_CA);
    }

    let covered = names(host, paths::KUBELET_CERTIFICATE);
    if covered != wanted.addresses.iter().map(IpAddr::to_string).chain([wanted.name.to_string()]).collect() {
        return Err("it is for other addresses");
    }
    let dates =
        facts::certificate(host, paths::KUBELET_CERTIFICATE, CertificateOwner::Kubelet).ok_or("it is damaged")?;
    match jiff::Timestamp::now() < dates.renewal() {
        true => Ok(()),
        false => Err("two thirds of its life have passed"),
    }
}

fn certificates_in(host: &Host, path: &str) -> Vec<Pem> {
    let text = host.text(path).unwrap_or_default();
    Pem::iter_from_buffer(text.as_bytes()).flatten().filter(|block| block.label == "CERTIFICATE").collect()
}

fn is_from_trusted_ca(host: &Host, path: &str, wanted: &KubeletCertificate) -> bool {
    let (own, mut authorities) = (certificates_in(host, path), certificates_in(host, paths::CA_CERTIFICATE));
    if wanted.only_first_ca {
        authorities.truncate(1);
    }
    let Some(Ok(certificate)) = own.first().map(Pem::parse_x509) else { return false };
    authorities.iter().flat_map(Pem::parse_x509).any(|ca| certificate.verify_signature(Some(ca.public_key())).is_ok())
}

/// The DNS names and addresses that the first certificate of this file is for.
pub fn names(host: &Host, path: &str) -> BTreeSet<String> {
    let read = || {
        let (_, pem) = parse_x509_pem(host.text(path)?.as_bytes()).ok()?;
        Some(
            pem.parse_x509()
                .ok()?
                .subject_alternative_name()
                .ok()??
                .value
                .general_names
                .iter()
                .filter_map(spell)
                .collect(),
        )
    };
    read().unwrap_or_default()
}

fn spell(name: &GeneralName) -> Option<String> {
    match *name {
        GeneralName::DNSName(name) => Some(name.into()),
        GeneralName::IPAddress(bytes) => {
            let address =
                <[u8; 4]>::try_from(bytes).map(IpAddr::from).or(<[u8; 16]>::try_from(bytes).map(IpAddr::from));
            address.ok().map(|address| address.to_string())
        }
        _ => None,
    }
}
