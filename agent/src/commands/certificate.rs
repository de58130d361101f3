//! The kubelet's serving certificate, and its client certificate if it cannot renew that itself. The keys are made here
//! and stay here.

use std::{collections::BTreeSet, fmt, net::IpAddr};

use anyhow::{Context, Result};
use rcgen::{KeyPair, PublicKeyData};
use slipway_messages::{
    command::KubeletCertificate,
    facts::CertificateOwner,
    link::{CertificateUse, SignRequest},
    paths,
    values::Mode,
};
use uuid::Uuid;
use x509_parser::{
    extensions::GeneralName,
    pem::{Pem, parse_x509_pem},
};

use super::{Controller, Pass, renewal};
use crate::{facts, host::Host};

/// In the journal from before the certificate is replaced until the kubelet has restarted.
const UNREAD: &str = "kubelet-certificate";

/// Why a certificate will not do.
#[derive(Clone, Copy, PartialEq)]
enum Flaw {
    Missing,
    Damaged,
    OtherKey,
    OtherCa,
    OtherAddresses,
    Aged,
    NotRenewed,
}

impl fmt::Display for Flaw {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(match self {
            Self::Missing => "there is none",
            Self::Damaged => "it is damaged",
            Self::OtherKey => "it is not for this key",
            Self::OtherCa => "another CA signed it",
            Self::OtherAddresses => "it is for other addresses",
            Self::Aged => "two thirds of its life have passed",
            Self::NotRenewed => "the kubelet has not renewed it",
        })
    }
}

/// rcgen's default is P-384, which costs several times as much in each handshake.
pub fn new_key() -> Result<KeyPair, rcgen::Error> {
    KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256)
}

/// A certificate for a new key, and that key.
pub fn issue(controller: &dyn Controller, cluster: Uuid, purpose: CertificateUse) -> Result<(String, String)> {
    let key = new_key()?;
    Ok((controller.sign(SignRequest { cluster, purpose, public_key: key.public_key_pem() })?, key.serialize_pem()))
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
            Some(key) if why != Flaw::OtherCa => key,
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
        Flaw::OtherCa
    } else if now >= renewal::due(&dates) {
        Flaw::NotRenewed
    } else {
        return Ok(());
    };
    if !facts::traces(host).configured {
        return Ok(());
    }
    pass.fix(format!("issue {path}: {why}"), || {
        let (signed, key) = issue(controller, wanted.cluster, CertificateUse::Client)?;
        let file = write_client(host, (signed + &key).as_bytes())?;
        journal.put(UNREAD, &true)?;
        host.symlink(path, &file)
    })
}

/// Gives the file, for a link to it. That is how the kubelet keeps them, so it can go on from this one.
pub fn write_client(host: &Host, pair: &[u8]) -> Result<String> {
    let now = jiff::Timestamp::now().strftime("%F-%H-%M-%S").to_string();
    let file = paths::KUBELET_CLIENT_CERTIFICATE.replace("current", &now);
    host.write(&file, pair, Mode::PRIVATE).map(|()| file)
}

fn judge(host: &Host, wanted: &KubeletCertificate, key: Option<&KeyPair>) -> Result<(), Flaw> {
    let pem = certificates_in(host, paths::KUBELET_CERTIFICATE).into_iter().next().ok_or(Flaw::Missing)?;
    let certificate = pem.parse_x509().map_err(|_| Flaw::Damaged)?;
    if key.is_none_or(|key| key.subject_public_key_info() != certificate.public_key().raw) {
        return Err(Flaw::OtherKey);
    }
    if !is_from_trusted_ca(host, paths::KUBELET_CERTIFICATE, wanted) {
        return Err(Flaw::OtherCa);
    }

    let covered = names(host, paths::KUBELET_CERTIFICATE);
    if covered != wanted.addresses.iter().map(IpAddr::to_string).chain([wanted.name.to_string()]).collect() {
        return Err(Flaw::OtherAddresses);
    }
    let dates = facts::certificate(host, paths::KUBELET_CERTIFICATE, CertificateOwner::Kubelet).ok_or(Flaw::Damaged)?;
    match jiff::Timestamp::now() < dates.renewal() {
        true => Ok(()),
        false => Err(Flaw::Aged),
    }
}

fn certificates_in(host: &Host, path: &str) -> Vec<Pem> {
    facts::pem_certificates(host.text(path).unwrap_or_default().as_bytes()).collect()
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
