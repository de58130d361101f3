//! `ssh_pwauth` and `ssh_keys`: the SSH server's settings and host keys.

use super::{
    fields::{Fields, Modules},
    scripts::shell,
};
use crate::{
    command::{Command, File, Unit},
    document::{Fault, Node},
    values::{AbsolutePath, Mode, digest},
};

/// sshd takes the first value that it reads, so this comes before the image's 50-cloud-init.conf.
const SETTINGS: &str = "/etc/ssh/sshd_config.d/40-slipway.conf";

#[derive(Default)]
struct Server {
    files: Vec<File>,
    settings: String,
    /// Lines of shell, for the public keys that were left out.
    derivations: String,
}

pub fn lower(modules: &mut Modules) {
    let Server { mut files, mut settings, derivations } =
        modules.read("ssh_keys", |node, _| host_keys(node)).unwrap_or_default();
    let field = if files.is_empty() { "ssh_pwauth" } else { "ssh_keys" };
    let passwords = modules.read("ssh_pwauth", |node, _| match node.text() {
        Some("unchanged") => Ok(None),
        Some(number @ ("0" | "1")) => Ok(Some(number == "1")),
        _ => node.read::<bool>().map(Some),
    });
    if let Some(allowed) = passwords.flatten() {
        settings += &format!("PasswordAuthentication {}\n", if allowed { "yes" } else { "no" });
    } else if files.is_empty() {
        return;
    }
    let own = modules.lowering.file_mut("/etc/ssh/sshd_config").and_then(|file| file.contents.clone());
    if !settings.is_empty() && own.is_some_and(|own| !String::from_utf8_lossy(own.bytes()).contains("sshd_config.d")) {
        let help = "begin that file with `Include /etc/ssh/sshd_config.d/*.conf`, or put the setting in it";
        let cause = format!("the sshd_config in write_files would not read this\nhelp: {help}");
        return modules.lowering.entry(field, |_| Err(Fault::new("", cause)));
    }
    files.push(File::new(AbsolutePath::known(SETTINGS), settings, Mode::PUBLIC));

    let note = format!("# Changes with the files in /etc/ssh, so that Slipway restarts this unit: {}\n", stamp(&files));
    let restart = Unit {
        name: "ssh.service".parse().expect("a unit name"),
        contents: None,
        dropins: [("20-slipway-ssh.conf".parse().expect("a drop-in name"), note.into())].into(),
        enabled: None,
        mask: None,
        now: true,
    };
    let script = (!derivations.is_empty()).then(|| shell("ssh_keys", format!("set -eu\n{derivations}")));
    modules.add(field, files.into_iter().map(Command::File).chain(script).chain([restart.into()]));
}

fn stamp(value: &impl serde::Serialize) -> String {
    digest(value)[..16].into()
}

fn host_keys(node: &Node) -> Result<Server, Fault> {
    let (fields, mut server) = (Fields::of(node)?, Server::default());
    for kind in ["rsa", "ecdsa", "ed25519"] {
        let path = format!("/etc/ssh/ssh_host_{kind}_key");
        let private = fields.read(&format!("{kind}_private"), |node| key(node, true))?;
        let public = fields.read(&format!("{kind}_public"), |node| key(node, false))?;
        let certificate = fields.read(&format!("{kind}_certificate"), |node| key(node, false))?;
        if let (Some(private), None) = (&private, &public) {
            // The stamp makes it run again for another key.
            server.derivations += &format!("ssh-keygen -y -P '' -f {path} >{path}.pub # {}\n", stamp(private));
        }
        if certificate.is_some() {
            server.settings += &format!("HostCertificate {path}-cert.pub\n");
        }
        let parts =
            [(private, "", Mode::PRIVATE), (public, ".pub", Mode::PUBLIC), (certificate, "-cert.pub", Mode::PUBLIC)];
        for (text, ending, mode) in parts {
            server.files.extend(text.map(|text| File::new(AbsolutePath::known(format!("{path}{ending}")), text, mode)));
        }
    }
    Ok(server)
}

/// With a line end, without which OpenSSH cannot read a private key.
fn key(node: &Node, is_private: bool) -> Result<String, Fault> {
    let text = format!("{}\n", node.read::<String>()?.trim());
    match (is_private, text.contains("PRIVATE KEY-----")) {
        (true, false) => Err(node.fault("expected a private key, from its -----BEGIN line")),
        (true, true) if text.lines().count() < 3 => Err(node.fault("the key has lost its line ends; write it after |")),
        (false, true) => Err(node.fault("this is a private key, and would be written where anybody can read it")),
        _ => Ok(text),
    }
}
