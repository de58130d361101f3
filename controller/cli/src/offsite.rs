//! `slipway offsite`.

use std::{
    io::Read,
    path::{Path, PathBuf},
};

use anyhow::Result;
use clap::{Args, Subcommand};
use slipway_installation::offsite::{Remote, has_other_passphrase, wrap_key};
use slipway_messages::values::{Secret, Url};
use slipway_model::{
    api::offsite::{self, Summary},
    records::{Bucket, Place},
};

use crate::{Session, backups::Passphrase, bad_input, snapshots::PATIENCE};

const MAX_CA: u64 = 256 << 10;

#[derive(Subcommand)]
pub enum Offsite {
    /// Copy this installation and its snapshots to a bucket or a directory, now and from now on
    Set {
        /// s3://BUCKET/PREFIX, or a directory
        place: PathBuf,
        #[command(flatten)]
        passphrase: Passphrase,
        /// Replace the passphrase of the copies that are there
        #[arg(long)]
        new_passphrase: bool,
        #[command(flatten)]
        s3: S3,
    },
    /// Make a copy now
    Copy,
    /// Make no more copies, and leave those that there are
    Unset,
}

#[derive(Args, Default, PartialEq)]
#[command(next_help_heading = "For a bucket, whose keys are in AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY")]
pub struct S3 {
    /// [default: Amazon's]
    #[arg(long, value_name = "URL")]
    s3_endpoint: Option<String>,
    /// [default: us-east-1]
    #[arg(long, value_name = "REGION")]
    s3_region: Option<String>,
    /// The CA of the endpoint's certificate, if the system does not trust it
    #[arg(long, value_name = "FILE")]
    s3_ca: Option<PathBuf>,
}

fn key(variable: &str) -> Result<Secret> {
    let value = std::env::var(variable).ok().map(|value| value.trim().to_owned()).filter(|value| !value.is_empty());
    value.map(Into::into).ok_or_else(|| bad_input(format!("{variable} is not set")))
}

fn read_ca(path: PathBuf) -> Result<String> {
    let text = std::fs::File::open(&path).and_then(|file| std::io::read_to_string(file.take(MAX_CA)));
    let text = text.map_err(|error| bad_input(format!("cannot read {}: {error}", path.display())))?;
    match text.contains("-----BEGIN CERTIFICATE-----") {
        true => Ok(text.trim_start_matches('\u{feff}').into()),
        false => Err(bad_input(format!("{} holds no certificate in PEM", path.display()))),
    }
}

impl S3 {
    /// The bucket that this names, or else the path.
    pub fn place(self, given: &Path) -> Result<Place> {
        let text = given.to_string_lossy();
        let Some(rest) = text.strip_prefix("s3://") else {
            if text.contains("://") || self != Self::default() {
                return Err(bad_input(
                    "a bucket is written as s3://BUCKET/PREFIX, and its server is given with --s3-endpoint",
                ));
            }
            return Ok(Place::Directory(std::path::absolute(given)?));
        };
        let (name, prefix) = rest.split_once('/').unwrap_or((rest, ""));
        // clap would print it, with any password in it.
        let endpoint = self.s3_endpoint.map(|text| text.parse::<Url>()).transpose();
        let place = Place::S3(Bucket {
            name: name.into(),
            prefix: prefix.trim_end_matches('/').into(),
            endpoint: endpoint.map_err(|why| bad_input(format!("--s3-endpoint: {why}")))?,
            region: self.s3_region.unwrap_or("us-east-1".into()),
            ca: self.s3_ca.map(read_ca).transpose()?,
            access_key_id: key("AWS_ACCESS_KEY_ID")?,
            secret_access_key: key("AWS_SECRET_ACCESS_KEY")?,
        });
        place.check().map_err(bad_input)?;
        Ok(place)
    }
}

pub fn describe(summary: Option<&Summary>) -> String {
    let none = "No copy of the keys and snapshots has left this machine";
    let Some(Summary { place, last_copied, up_to_date, leaves_machine, error }) = summary else {
        return format!("{none}, but for any backup of yours. See `slipway offsite set`.\n");
    };
    let state = match last_copied {
        None => format!("{none} for {place} yet."),
        Some(_) if !leaves_machine => format!("{none}: {place} is on the same filesystem."),
        Some(time) if *up_to_date => format!("The copy in {place} is up to date, from {time:.0}."),
        Some(time) => format!("The copy in {place} is from {time:.0}, and lacks later changes."),
    };
    format!("{state}\n{}", error.as_ref().map(|error| format!("warning: {error}\n")).unwrap_or_default())
}

impl Offsite {
    pub async fn run(self, session: &Session) -> Result<()> {
        let client = session.connect().await?;
        match self {
            Self::Unset => {
                let last = client.call(&offsite::Unset {}).await?;
                return session
                    .output
                    .print(&last, || format!("No more copies are made. Those in {} stay.", last.place));
            }
            Self::Set { place, passphrase, new_passphrase, s3 } => {
                let (place, passphrase) = (s3.place(&place)?, passphrase.read()?);
                let keys = crate::snapshot_files::keys(session)?;
                // A slip would be found only when the site is lost. What else is wrong with the place, the controller says.
                let is_other = async || has_other_passphrase(&Remote::open(&place).await?, &keys, &passphrase).await;
                if !new_passphrase && is_other().await.unwrap_or(false) {
                    let help = "give that one; or, to replace it, pass --new-passphrase";
                    return Err(bad_input(format!("the copies in {place} have another passphrase\nhelp: {help}")));
                }
                let wrapped_key = wrap_key(&keys, &passphrase)?;
                client.call_within(&offsite::Set { place, wrapped_key }, PATIENCE).await?;
            }
            Self::Copy => {}
        }
        let summary = client.call_within(&offsite::CopyNow {}, PATIENCE).await?;
        session.output.print(&summary, || describe(Some(&summary)))
    }
}
