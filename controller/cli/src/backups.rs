//! `slipway backup` and `restore`.

use std::{io::Read, path::PathBuf};

use anyhow::{Context, Result};
use clap::Args;
use slipway_installation::{
    backup::{self, Contents},
    directory::SiteFlags,
    offsite::{self, Remote},
};
use slipway_messages::values::Secret;

use slipway_model::records::Place;

use crate::{Session, bad_input, offsite::S3, output::remark};

const VARIABLE: &str = "SLIPWAY_PASSPHRASE";
const MIN_PASSPHRASE: usize = 12;

#[derive(Args)]
pub struct Backup {
    #[command(flatten)]
    archive: Archive,
    /// If the store is damaged, write what is left of it, marked as that
    #[arg(long)]
    salvage: bool,
}

#[derive(Args)]
struct Archive {
    file: PathBuf,
    #[command(flatten)]
    passphrase: Passphrase,
}

#[derive(Args)]
pub struct Passphrase {
    /// A file whose first line is the passphrase [default: the variable SLIPWAY_PASSPHRASE]
    #[arg(long, value_name = "FILE")]
    passphrase_file: Option<PathBuf>,
}

#[derive(Args)]
pub struct Restore {
    #[command(flatten)]
    archive: Archive,
    /// If FILE is s3://BUCKET/PREFIX or a directory: take the newest copy there that is not later than this
    #[arg(long, value_name = "TIME")]
    as_of: Option<jiff::Timestamp>,
    #[command(flatten)]
    s3: S3,
    #[command(flatten, next_help_heading = "To move it; with none of these, it keeps its addresses")]
    site: SiteFlags,
}

fn describe(Contents { clusters, nodes, snapshots, .. }: &Contents) -> String {
    format!("{} cluster(s), {nodes} node(s) and {snapshots} snapshot(s)", clusters.len())
}

fn warn_of_damage(contents: &Contents) {
    if let Some(damage) = &contents.damage {
        remark(&format!(
            "warning: this backup is not whole, since {damage}\n\
             help: once it is restored, compare `slipway node list`, `user list` and `api-token list` with what should be, \
             and remove or revoke again what has come back"
        ));
    }
}

impl Passphrase {
    pub fn read(&self) -> Result<Secret> {
        let text = match &self.passphrase_file {
            Some(path) => std::fs::File::open(path)
                .and_then(|file| std::io::read_to_string(file.take(4096)))
                .map_err(|error| bad_input(format!("cannot read {}: {error}", path.display())))?,
            None => std::env::var(VARIABLE).map_err(|_| {
                bad_input(format!("there is no passphrase\nhelp: give --passphrase-file, or set {VARIABLE}"))
            })?,
        };
        match text.trim_start_matches('\u{feff}').lines().next().filter(|line| line.chars().count() >= MIN_PASSPHRASE) {
            Some(line) => Ok(line.to_owned().into()),
            None => Err(bad_input(format!("the passphrase must have at least {MIN_PASSPHRASE} characters"))),
        }
    }
}

impl Backup {
    pub async fn create(self, session: &Session) -> Result<()> {
        let Self { archive, salvage } = self;
        let contents = backup::create(&session.directory, &archive.file, &archive.passphrase.read()?, salvage).await?;
        warn_of_damage(&contents);
        session.output.print(&contents, || format!("Wrote {}, with {}.", archive.file.display(), describe(&contents)))
    }
}

impl Restore {
    pub async fn run(self, session: &Session) -> Result<()> {
        let site = Some(self.site)
            .filter(|flags| *flags != SiteFlags::default())
            .map(SiteFlags::site)
            .transpose()
            .map_err(bad_input)?;
        let (directory, passphrase) = (&session.directory, self.archive.passphrase.read()?);
        let contents = match self.s3.place(&self.archive.file)? {
            Place::Directory(path) if !path.is_dir() && self.as_of.is_none() => {
                backup::restore(directory, &self.archive.file, &passphrase, site)?
            }
            place => {
                let restored = async {
                    offsite::restore(&Remote::open(&place).await?, directory, &passphrase, self.as_of, site).await
                };
                restored.await.with_context(|| format!("cannot restore from {place}"))?
            }
        };
        contents.missing.iter().for_each(|why| remark(&format!("warning: {why}, and was left out")));
        warn_of_damage(&contents);
        session.output.print(&contents, || {
            format!(
                "Restored {} as of {:.0}, with {}.\n\
                 Start the broker and the controller at the address that the nodes know, and see `slipway status`.",
                session.directory.path().display(),
                contents.taken_at,
                describe(&contents)
            )
        })
    }
}
