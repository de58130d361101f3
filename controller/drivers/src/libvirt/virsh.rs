//! Runs `virsh` against one host.

use std::{
    fs::{File, Permissions},
    io::{ErrorKind, Read, Seek, Write},
    os::unix::fs::{OpenOptionsExt, PermissionsExt},
    process::Command,
    time::Duration,
};

use anyhow::{Context, Result, anyhow};
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde::de::DeserializeOwned;
use slipway_messages::{
    Problem,
    values::{Source, last_lines, printable},
};
use slipway_model::infrastructure::libvirt::{Host, Libvirt, Ssh, Tls, Transport};
use tempfile::TempDir;
use tracing::debug;

use crate::process::Process;

/// The file to name for what [`Virsh::change_with`] is given.
pub const INPUT: &str = "/dev/stdin";
const TO_ANSWER: Duration = Duration::from_secs(30);
/// A thick disk may have to be written from end to end.
const TO_CHANGE: Duration = Duration::from_secs(1800);
/// A URI cannot name a known_hosts file for OpenSSH. It can for libssh, with which virsh 9.0 crashes now and then.
const SSH: &str = r#"#!/bin/sh
cd "${0%/*}" && exec ssh -i key -o IdentitiesOnly=yes -o UserKnownHostsFile=known_hosts -o StrictHostKeyChecking=yes \
  -o GlobalKnownHostsFile=none -o UpdateHostKeys=no -o ConnectTimeout=10 -o ServerAliveInterval=10 "$@"
"#;

pub struct Virsh<'a> {
    pub host: &'a Host,
    uri: String,
    /// libvirt takes keys only as files.
    _keys: Option<TempDir>,
}

impl<'a> Virsh<'a> {
    pub fn new(settings: &Libvirt, host: &'a Host) -> Result<Self> {
        let pem = |source: &Source| source.line() + "\n";
        let (files, parameters) = match (host.uri.transport(), &settings.ssh, &settings.tls) {
            (Transport::Ssh, Some(Ssh { key, known_hosts }), _) => (
                vec![("key", pem(key)), ("known_hosts", known_hosts.text()), ("ssh", SSH.into())],
                "no_tty=1&command=KEYS/ssh",
            ),
            (Transport::Ssh, None, _) => (Vec::new(), "no_tty=1"),
            (Transport::Tls, _, Some(Tls { ca, certificate, key })) => (
                vec![("cacert.pem", pem(ca)), ("clientcert.pem", pem(certificate)), ("clientkey.pem", pem(key))],
                "pkipath=KEYS",
            ),
            _ => return Ok(Self { host, uri: host.uri.to_string(), _keys: None }),
        };
        let write = || -> std::io::Result<TempDir> {
            let keys = tempfile::Builder::new().permissions(Permissions::from_mode(0o700)).tempdir()?;
            for (name, text) in &files {
                let mut file = File::options().write(true).create_new(true).mode(0o700).open(keys.path().join(name))?;
                file.write_all(text.as_bytes())?;
            }
            Ok(keys)
        };
        let keys = write().context("cannot write libvirt's keys to a temporary directory")?;
        let directory = utf8_percent_encode(&keys.path().to_string_lossy(), NON_ALPHANUMERIC).to_string();
        let joint = if host.uri.as_str().contains('?') { '&' } else { '?' };
        let uri = format!("{}{joint}{}", host.uri, parameters.replace("KEYS", &directory));
        Ok(Self { host, uri, _keys: Some(keys) })
    }

    pub fn ask(&self, words: &[&str]) -> Result<String> {
        self.run(words, &[], TO_ANSWER)
    }

    /// For a command that prints a name on each line.
    pub fn list(&self, words: &[&str]) -> Result<Vec<String>> {
        Ok(self.ask(words)?.lines().map(str::trim).filter(|line| !line.is_empty()).map(String::from).collect())
    }

    pub fn xml<T: DeserializeOwned>(&self, words: &[&str]) -> Result<T> {
        quick_xml::de::from_str(&self.ask(words)?).with_context(|| format!("cannot read virsh {}", words[0]))
    }

    pub fn change(&self, words: &[&str]) -> Result<()> {
        self.change_with(words, &[])
    }

    pub fn change_with(&self, words: &[&str], input: &[u8]) -> Result<()> {
        self.run(words, input, TO_CHANGE).map(drop)
    }

    fn run(&self, words: &[&str], input: &[u8], patience: Duration) -> Result<String> {
        let what = format!("virsh {} on host {}", words[0].split(' ').next().unwrap_or_default(), self.host.name);
        let mut command = Command::new("virsh");
        command.args(["--quiet", "--connect", &self.uri]).args(words);
        // States are read in English.
        command.env("LC_ALL", "C.UTF-8").env_remove("LANGUAGE");
        let mut process = Process::start(&mut command, input).map_err(|error| match error.kind() {
            ErrorKind::NotFound => anyhow!(
                Problem::new("the controller's machine has no virsh")
                    .help("install libvirt's client on each controller: libvirt-clients in Debian and Ubuntu")
            ),
            _ => anyhow!(error).context("cannot run virsh"),
        })?;
        let status = process.finish(&what, patience)?;
        debug!("ran {what}: {status}");
        if !status.success() {
            let said = last_lines(&printable(&text_of(process.errors)?), 4);
            let said = Vec::from_iter(said.iter().map(|line| line.trim_start_matches("error: "))).join(": ");
            let error = anyhow!("{what} failed: {}", if said.is_empty() { status.to_string() } else { said.clone() });
            return Err(if said.contains("Permission denied (") { error.context(crate::Denied) } else { error });
        }
        text_of(process.output)
    }
}

fn text_of(mut file: File) -> Result<String> {
    let mut bytes = Vec::new();
    file.rewind()?;
    file.read_to_end(&mut bytes)?;
    Ok(String::from_utf8_lossy(&bytes).into_owned())
}
