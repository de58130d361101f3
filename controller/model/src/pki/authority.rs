//! One CA. It signs public keys, never requests: a request could ask to be a CA itself.

use std::time::Duration;

use anyhow::Result;
use rcgen::{
    BasicConstraints, CertificateParams, DistinguishedName, DnType, ExtendedKeyUsagePurpose, IsCa, Issuer, KeyPair,
    KeyUsagePurpose, PublicKeyData, SerialNumber, SubjectPublicKeyInfo,
};
use serde::{Deserialize, Serialize};
use slipway_messages::values::Secret;
use time::OffsetDateTime;
use x509_parser::pem::parse_x509_pem;

/// So that a machine whose clock is a little behind does not find a certificate "not valid yet".
const BACKDATE: Duration = Duration::from_secs(5 * 60);
const CA_LIFE: Duration = Duration::from_secs(3650 * 24 * 3600);
/// TLS libraries limit the length of a chain; rustls to six between the server's and the CA's.
const MAX_CROSS_SIGNED: usize = 4;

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

fn ca_params(name: &str) -> Result<CertificateParams> {
    let mut params = params(name, Vec::new(), CA_LIFE)?;
    params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    params.key_usages.push(KeyUsagePurpose::KeyCertSign);
    Ok(params)
}

/// A CA that replaces another has a name of its own, so that no library takes the one for the other.
pub fn dated(name: &str) -> String {
    format!("{name} {:.3}", jiff::Timestamp::now())
}

impl Authority {
    pub fn generate(name: &str) -> Result<Self> {
        let key = new_key()?;
        Ok(Self { certificate: ca_params(name)?.self_signed(&key)?.pem(), key: key.serialize_pem().into() })
    }

    /// A new CA, and the chain by which a client that trusts only this one, or one of the last before it, can check the
    /// new one's servers. `cross_signed` is this one's chain.
    pub fn successor(&self, name: &str, cross_signed: &[String]) -> Result<(Self, Vec<String>)> {
        let name = dated(name);
        let (successor, mut params) = (Self::generate(&name)?, ca_params(&name)?);
        params.use_authority_key_identifier_extension = true;
        let link = params.signed_by(&KeyPair::from_pem(successor.key.expose())?, &self.issuer()?)?.pem();
        Ok((successor, [link].into_iter().chain(cross_signed.iter().cloned()).take(MAX_CROSS_SIGNED).collect()))
    }

    /// Whether its key is that of its certificate, and of a kind that can be used.
    pub fn can_sign(&self) -> bool {
        let (Ok(key), Ok((_, pem))) =
            (KeyPair::from_pem(self.key.expose()), parse_x509_pem(self.certificate.as_bytes()))
        else {
            return false;
        };
        self.issuer().is_ok() && pem.parse_x509().is_ok_and(|own| own.public_key().raw == key.subject_public_key_info())
    }

    fn issuer(&self) -> Result<Issuer<'static, KeyPair>> {
        Ok(Issuer::from_ca_cert_pem(&self.certificate, KeyPair::from_pem(self.key.expose())?)?)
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
        Ok(params.signed_by(&SubjectPublicKeyInfo::from_pem(public_key)?, &self.issuer()?)?.pem())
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
    fn a_chain_leads_from_the_newest_ca_to_each_of_the_last_four() {
        let (mut all, mut chain) = (vec![Authority::generate("ca").unwrap()], Vec::new());
        for _ in 0..6 {
            let (successor, longer) = all[0].successor("ca", &chain).unwrap();
            all.insert(0, successor);
            chain = longer;
        }
        assert_eq!(chain.len(), 4);
        for (link, pair) in chain.iter().zip(all.windows(2)) {
            let pems = [link, &pair[0].certificate, &pair[1].certificate].map(|pem| parse_x509_pem(pem.as_bytes()));
            let [link, newer, older] = pems.each_ref().map(|pem| pem.as_ref().unwrap().1.parse_x509().unwrap());
            assert_eq!((link.subject(), link.public_key()), (newer.subject(), newer.public_key()));
            assert!(link.is_ca() && link.issuer() == older.subject());
        }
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
