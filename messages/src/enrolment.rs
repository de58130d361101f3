//! Join tokens, and the one request that a token allows.

use std::str::FromStr;

use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD as BASE64};
use jiff::Timestamp;
use nkeys::KeyPair;
use serde::{Deserialize, Serialize};

use crate::{
    credentials::Issuer,
    values::{Name, NodeName, Secret},
};

const PREFIX: &str = "slipway1_";

/// How to reach one installation, and how to know it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Installation {
    pub brokers: Vec<String>,
    /// The only CA that the broker's certificate may come from, in PEM.
    pub ca: String,
    pub controller_key: String,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct JoinToken {
    pub id: Name,
    pub expires: Timestamp,
    pub installation: Installation,
    pub jwt: Secret,
    pub seed: Secret,
}

impl JoinToken {
    pub fn encode(&self) -> String {
        format!("{PREFIX}{}", BASE64.encode(serde_json::to_vec(self).expect("a token has only text keys")))
    }
}

impl FromStr for JoinToken {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        // A token this long gets wrapped by terminals and mail.
        let text: String = text.chars().filter(|c| !c.is_whitespace() && *c != '\u{feff}').collect();
        let encoded =
            text.strip_prefix(PREFIX).ok_or("that is not a join token; get one with `slipway token create`")?;
        let json = BASE64.decode(encoded).ok();
        json.and_then(|json| serde_json::from_slice(&json).ok())
            .ok_or("the join token is damaged; copy all of it again")
    }
}

/// Asks for a name. The answer is boxed to `curve_key`, since all holders of a token share an inbox.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Enrol {
    pub name: NodeName,
    pub public_key: String,
    pub curve_key: String,
    /// Shows that the asker holds the key, so that nobody can enrol another node's key and get it revoked.
    signature: String,
}

impl Enrol {
    pub fn new(token: &Name, name: NodeName, key: &KeyPair, curve_key: String) -> Result<Self, nkeys::error::Error> {
        let mut request = Self { name, public_key: key.public_key(), curve_key, signature: String::new() };
        request.signature = BASE64.encode(key.sign(request.claim(token).as_bytes())?);
        Ok(request)
    }

    pub fn is_signed(&self, token: &Name) -> bool {
        let (Ok(key), Ok(signature)) = (KeyPair::from_public_key(&self.public_key), BASE64.decode(&self.signature))
        else {
            return false;
        };
        self.public_key.starts_with('U') && key.verify(self.claim(token).as_bytes(), &signature).is_ok()
    }

    fn claim(&self, token: &Name) -> String {
        format!("slipway enrol {token} {} {}", self.name, self.curve_key)
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum EnrolReply {
    Enrolled {
        jwt: Secret,
        #[serde(default)]
        issuer: Issuer,
        /// If false, the node is given nothing to do until an operator approves it.
        approved: bool,
    },
    /// The key belonged to a node that was removed. The machine may ask again with a new one.
    Revoked,
    Refused {
        reason: String,
    },
}
