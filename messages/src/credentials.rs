//! A node's JWT, and how it is replaced: over NATS, or over HTTPS if the broker no longer takes the old one.

use serde::{Deserialize, Serialize};

use crate::values::{Secret, Url};

/// Who signed a node's JWT, and where to ask for another.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Issuer {
    /// Names the key that signed it.
    pub generation: u64,
    /// The controller's, on the hosts of the brokers.
    pub https_port: Option<u16>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Credentials {
    pub jwt: Secret,
    pub issuer: Issuer,
}

/// What a node gets over HTTPS.
#[derive(Serialize, Deserialize)]
pub struct Renewal {
    #[serde(flatten)]
    pub credentials: Credentials,
    /// In base64, a [`Succession`] from each key that the controller has had before. A box, since the broker too has a
    /// certificate for the controller's name.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub successions: Vec<String>,
}

/// What the installation is known by, now that its keys have been rotated.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Succession {
    pub ca: String,
    pub controller_key: String,
}

impl Succession {
    /// What it is sealed for, in the place of a subject.
    pub const PURPOSE: &str = "succession";
}

/// The newest revocations, which some nodes keep for a controller that is restored from an older backup.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct SealedRevocations {
    pub digest: String,
    /// In base64. Only the controller can open it.
    pub sealed: String,
}

/// The HTTPS server beside each of these `tls://HOST:PORT`. Its port is by default one more than the broker's.
pub fn controllers(brokers: &[String], https_port: Option<u16>) -> Vec<Url> {
    let beside = |broker: &String| {
        let (host, port) = broker.strip_prefix("tls://")?.rsplit_once(':')?;
        let port = https_port.or(port.parse::<u16>().ok()?.checked_add(1))?;
        format!("https://{host}:{port}").parse().ok()
    };
    brokers.iter().filter_map(beside).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_controller_is_on_the_host_of_each_broker() {
        let brokers = ["tls://ctl.example.org:4222".to_owned(), "tls://[fd00::1]:5000".to_owned()];
        let urls = |port| controllers(&brokers, port).iter().map(Url::to_string).collect::<Vec<_>>();
        assert_eq!(urls(None), ["https://ctl.example.org:4223", "https://[fd00::1]:5001"]);
        assert_eq!(urls(Some(443)), ["https://ctl.example.org:443", "https://[fd00::1]:443"]);
    }
}
