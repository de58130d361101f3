//! `slipway-controller setup`: from the programs to a running controller. It can be run again, and then keeps what is there.

use std::{
    fs,
    io::Write,
    net::{Ipv4Addr, TcpListener},
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, anyhow, ensure};
use slipway_download::Download;
use slipway_installation::{
    broker::{self, OWN_SERVER, pinned},
    directory::{Directory, Keys, Site, SiteFlags, write_as},
};
use slipway_messages::Problem;

use crate::services;

/// The units have it.
const DIRECTORY: &str = "/var/lib/slipway";
const UNITS: [&str; 2] = ["slipway-broker", "slipway-controller"];

#[derive(clap::Args)]
pub struct Setup {
    #[command(flatten)]
    site: SiteFlags,
    /// Use a copy of this program, and download none
    #[arg(long, value_name = "FILE")]
    nats_server: Option<PathBuf>,
    /// Where nats-server's releases are
    #[arg(long, value_name = "URL", env = "SLIPWAY_NATS_RELEASES_URL", default_value = "https://github.com/nats-io")]
    nats_releases: String,
}

fn say(line: impl std::fmt::Display) {
    writeln!(std::io::stdout(), "{line}").ok();
}

impl Setup {
    /// All that can be refused is, before anything is changed.
    pub fn run(self, directory: &Directory) -> Result<()> {
        services::ensure_possible()?;
        ensure!(
            directory.path() == Path::new(DIRECTORY),
            Problem::new(format!("the services use {DIRECTORY}")).help("give no --dir, and unset SLIPWAY_DIR")
        );
        let site = new_site(self.site, directory)?;
        if services::run("systemctl", &["--quiet", "is-active", UNITS[0]]).is_err() {
            match &site {
                Some(site) => ensure_ports_are_free(site)?,
                None => ensure_ports_are_free(&directory.keys()?.site)?,
            }
        }
        let has_run = directory.broker_data().join("jetstream").exists();
        let server = match &self.nats_server {
            Some(given) => {
                Some(read_server(given)?).filter(|program| fs::read(OWN_SERVER).ok().as_ref() != Some(program))
            }
            None if Path::new(OWN_SERVER).exists() || (has_run && broker::find_server().is_ok()) => None,
            None => Some(download_server(&self.nats_releases)?),
        };

        let has_new_programs = !services::is_packaged()? && services::put_in_place()?;
        let has_new_server = server.is_some();
        server.map(install_server).transpose()?;
        let (program, version) = broker::find_server()?;
        say(format_args!("The broker is nats-server {version}, in {}.", program.display()));
        if let Some(site) = site {
            directory.initialize(&Keys::generate(site)?)?;
            say(format_args!("Initialized {DIRECTORY}. Keep it secret: its keys control every node."));
        }
        if has_new_programs || has_new_server {
            services::run("systemctl", &["--no-block", "try-restart", UNITS[0], UNITS[1]])?;
        }
        let site = directory.keys()?.site;
        // One of several is ready only once a majority runs.
        let waits = if site.servers.is_empty() { &[][..] } else { &["--no-block"] };
        services::run("systemctl", &[&["--quiet", "enable", "--now"], waits, &UNITS].concat()).map_err(|error| {
            Problem::new(format!("{error:#}")).help("see `journalctl -u slipway-broker -u slipway-controller`")
        })?;
        for name in site.own_names().iter().filter(|name| !leads_here(name)) {
            say(format_args!(
                "Warning: {name} is no address of this machine. Unless it is forwarded here, no node can join."
            ));
        }
        say(next_steps(&site));
        Ok(())
    }
}

/// None if there is an installation already.
fn new_site(flags: SiteFlags, directory: &Directory) -> Result<Option<Site>> {
    let (is_given, has_address) = (flags != SiteFlags::default(), flags.has_address());
    let site = flags.site().map_err(|why| anyhow!(why))?;
    if directory.is_controllers() {
        let known = directory.keys()?.site;
        ensure!(
            !is_given || (site.brokers(), site.https()) == (known.brokers(), known.https()),
            Problem::new(format!("{DIRECTORY} holds an installation at {}", known.brokers().join(" and ")))
                .help(format!(
                    "to keep it, give no address or port; to move its nodes, see `slipway broker announce`; if it has no nodes, \
                     start over with `systemctl stop {}; mv {DIRECTORY} {DIRECTORY}.old`",
                    UNITS.join(" ")
                ))
        );
        return Ok(None);
    }
    directory.ensure_unused()?;
    ensure!(
        has_address,
        Problem::new("it is not known how nodes reach this machine")
            .help("give its name or address as --advertise HOST")
    );
    Ok(Some(site))
}

/// Only one of its own addresses can be listened on.
fn leads_here(name: &str) -> bool {
    TcpListener::bind((name, 0)).is_ok()
}

fn ensure_ports_are_free(site: &Site) -> Result<()> {
    for port in [site.port, site.https_port].into_iter().chain(site.route_port) {
        TcpListener::bind((Ipv4Addr::UNSPECIFIED, port)).map_err(|error| {
            Problem::new(format!("cannot listen on port {port}: {error}"))
                .help("stop what has it, such as with `systemctl disable --now nats-server`")
        })?;
    }
    Ok(())
}

fn read_server(given: &Path) -> Result<Vec<u8>> {
    let program = fs::read(given).with_context(|| format!("cannot read {}", given.display()))?;
    broker::version_of(&std::path::absolute(given)?)?;
    Ok(program)
}

fn download_server(releases: &str) -> Result<Vec<u8>> {
    say(format_args!("Downloading nats-server {}.", pinned::VERSION));
    let download = || {
        let archive = pinned::Archive::for_this_machine()?;
        archive.unpack(&Download::new(format!("{}/{}", releases.trim_end_matches('/'), archive.path)).to_vec()?)
    };
    download().map_err(|error| {
        let why = Problem::new(format!("cannot get nats-server {}: {error:#}", pinned::VERSION));
        why.help("nothing was changed; give --nats-server FILE, or a mirror as --nats-releases URL").into()
    })
}

/// The broker's user must reach it, whatever root's umask is.
fn install_server(program: Vec<u8>) -> Result<()> {
    let directory = Path::new(OWN_SERVER).parent().and_then(Path::to_str).context("it has a directory")?;
    services::run("install", &["-d", "-m", "755", directory])?;
    write_as(Path::new(OWN_SERVER), &program, 0o755)
}

fn next_steps(site: &Site) -> String {
    let others = match site.servers.is_empty() {
        true => "",
        false => {
            "On each server that is not set up yet, run `slipway init --from KEYS --as HOST`, with a copy of\n\
                  /var/lib/slipway/controller/keys.json, and then `slipway-controller setup`.\n"
        }
    };
    format!(
        "The broker and the controller are started. Nodes connect to {}, and need port {} too.\n{others}
Next, make a join line for each role, and run it on those machines:
  slipway token create --label role=control-plane
  slipway token create --label role=worker
Then build a cluster of them:
  slipway example > cluster.yaml
  slipway apply -f cluster.yaml
Or do all of that in a browser:
  slipway dashboard",
        site.brokers().join(" or "),
        site.https_port,
    )
}
