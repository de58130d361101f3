//! One CA. It signs public keys, never requests: a request could ask to be a CA itself.

use std::time::Duration;

use anyhow::Result;
use rcgen::{
    BasicConstraints, CertificateParams, DistinguishedName, DnType, ExtendedKeyUsagePurpose, IsCa, Issuer, KeyPair,
    KeyUsagePurpose, SerialNumber, SubjectPublicKeyInfo,
};
use serde::{Deserialize, Serialize};
use slipway_messages::values::Secret;
use time::OffsetDateTime;

/// So that a machine whose clock is a little behind does not find a certificate "not valid yet".
const BACKDATE: Duration = Duration::from_secs(5 * 60);
const CA_LIFE: Duration = Duration::from_secs(3650 * 24 * 3600);

/// Both in PEM.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Authority {
    pub certificate: String,
    pub key: Secret,
}

pub struct Credential {
    pub certificate: String,
    pub key: Secret,
}

pub enum Subject<'a> {
    /// `hosts` are DNS names and addresses.
    Server {
        name: &'a str,
        hosts: Vec<String>,
    },
    /// A server that is also the client of others like it.
    Peer {
        name: &'a str,
        hosts: Vec<String>,
    },
    Client {
        name: &'a str,
        group: &'a str,
    },
}

/// P-256, as kubeadm is told to use. The library's default is P-384, with which a handshake costs several times as much.
fn new_key() -> Result<KeyPair> {
    Ok(KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256)?)
}

fn params(name: &str, hosts: Vec<String>, life: Duration) -> Result<CertificateParams> {
    let mut params = CertificateParams::new(hosts)?;
    params.distinguished_name = DistinguishedName::new();
    params.distinguished_name.push(DnType::CommonName, name);
    params.serial_number = Some(SerialNumber::from_slice(&(rand::random::<u128>() >> 1).to_be_bytes()));
    let now = OffsetDateTime::now_utc();
    (params.not_before, params.not_after) = (now - BACKDATE, now + life);
    params.key_usages = vec![KeyUsagePurpose::DigitalSignature];
    Ok(params)
}

impl Authority {
    pub fn generate(name: &str) -> Result<Self> {
        let (key, mut params) = (new_key()?, params(name, Vec::new(), CA_LIFE)?);
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        params.key_usages.push(KeyUsagePurpose::KeyCertSign);
        Ok(Self { certificate: params.self_signed(&key)?.pem(), key: key.serialize_pem().into() })
    }

    /// `public_key` is a SubjectPublicKeyInfo in PEM.
    pub fn sign(&self, public_key: &str, subject: Subject, life: Duration) -> Result<String> {
        use ExtendedKeyUsagePurpose::{ClientAuth, ServerAuth};
        let (mut params, purposes) = match subject {
            Subject::Server { name, hosts } => (params(name, hosts, life)?, vec![ServerAuth]),
            Subject::Peer { name, hosts } => (params(name, hosts, life)?, vec![ServerAuth, ClientAuth]),
            Subject::Client { name, group } => {
                let mut params = params(name, Vec::new(), life)?;
                params.distinguished_name.push(DnType::OrganizationName, group);
                (params, vec![ClientAuth])
            }
        };
        params.extended_key_usages = purposes;
        params.is_ca = IsCa::ExplicitNoCa;
        params.use_authority_key_identifier_extension = true;
        let issuer = Issuer::from_ca_cert_pem(&self.certificate, KeyPair::from_pem(self.key.expose())?)?;
        Ok(params.signed_by(&SubjectPublicKeyInfo::from_pem(public_key)?, &issuer)?.pem())
    }

    /// Makes the key too.
    pub fn issue(&self, subject: Subject, life: Duration) -> Result<Credential> {
        let key = new_key()?;
        Ok(Credential {
            certificate: self.sign(&key.public_key_pem(), subject, life)?,
            key: key.serialize_pem().into(),
        })
    }
}

#[cfg(test)]
mod tests {
    use x509_parser::pem::parse_x509_pem;

    use super::*;

    #[test]
    fn a_serving_certificate_is_backdated_and_good_for_nothing_else() {
        let subject = Subject::Server { name: "n1", hosts: vec!["n1".into(), "192.0.2.1".into()] };
        let issued = Authority::generate("ca").unwrap().issue(subject, Duration::from_secs(3600)).unwrap();
        let (_, pem) = parse_x509_pem(issued.certificate.as_bytes()).unwrap();
        let certificate = pem.parse_x509().unwrap();

        let validity = certificate.validity();
        assert_eq!(validity.not_after.timestamp() - validity.not_before.timestamp(), 3600 + 300);
        let usage = certificate.extended_key_usage().unwrap().unwrap().value;
        assert!(usage.server_auth && !usage.client_auth && !certificate.is_ca());
    }

    #[test]
    fn does_not_take_a_certificate_request_for_a_key() {
        let mut spec = CertificateParams::new(["kubernetes".to_owned()]).unwrap();
        spec.key_usages = vec![KeyUsagePurpose::KeyCertSign];
        let request = spec.serialize_request(&KeyPair::generate().unwrap()).unwrap().pem().unwrap();
        let subject = Subject::Server { name: "n1", hosts: Vec::new() };
        assert!(Authority::generate("ca").unwrap().sign(&request, subject, Duration::from_secs(1)).is_err());
    }
}
