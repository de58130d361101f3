//! Where the installation is copied to.

use std::{collections::BTreeSet, fmt, path::PathBuf};

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use slipway_messages::values::{Secret, Url};

#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Offsite {
    pub place: Place,
    /// In base64: the key of the copies, which age has encrypted with the passphrase.
    pub wrapped_key: Secret,
    pub last_copied: Option<Timestamp>,
    /// The snapshots and files that may have been put there. No other is ever deleted.
    pub copied: BTreeSet<String>,
}

#[derive(Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub enum Place {
    Directory(PathBuf),
    S3(Bucket),
}

#[derive(Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Bucket {
    pub name: String,
    /// With no slash at either end. It may be empty.
    pub prefix: String,
    /// Amazon's, by default.
    pub endpoint: Option<Url>,
    pub region: String,
    /// In PEM, and trusted beside the system's.
    pub ca: Option<String>,
    pub access_key_id: Secret,
    pub secret_access_key: Secret,
}

impl Place {
    pub fn check(&self) -> Result<(), String> {
        let is_plain = |part: &str| {
            !part.is_empty()
                && !part.starts_with('.')
                && part.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-._".contains(&byte))
        };
        match self {
            Self::Directory(path) if !path.is_absolute() => Err("the directory must be an absolute path".into()),
            Self::Directory(_) => Ok(()),
            Self::S3(Bucket { name, prefix, region, access_key_id, .. }) => {
                let is_prefix_plain = prefix.is_empty() || (prefix.len() <= 500 && prefix.split('/').all(is_plain));
                if !is_plain(name) || name.len() > 255 || !is_prefix_plain {
                    Err("expected s3://BUCKET or s3://BUCKET/PREFIX, of letters, digits, dots, dashes and underscores"
                        .into())
                } else if !is_plain(region) {
                    Err("expected a region such as us-east-1".into())
                } else if access_key_id.expose().is_empty()
                    || !access_key_id.expose().bytes().all(|byte| byte.is_ascii_graphic())
                {
                    Err("the access key's id is empty, or has a space or a character that is not ASCII".into())
                } else {
                    Ok(())
                }
            }
        }
    }
}

impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Directory(path) => path.display().fmt(f),
            Self::S3(Bucket { name, prefix, .. }) if prefix.is_empty() => write!(f, "s3://{name}"),
            Self::S3(Bucket { name, prefix, .. }) => write!(f, "s3://{name}/{prefix}"),
        }
    }
}
