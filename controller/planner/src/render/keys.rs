//! The files with a cluster's CAs and keys, and the way back from those files.

use serde_json::json;
use slipway_messages::{
    command::{Command, File, KubeletCertificate},
    paths,
    values::{AbsolutePath, Contents, Mode},
};
use slipway_model::{
    pki::{Authorities, Authority, Trusted},
    records::Cluster,
};

use super::commands::Subject;
use crate::recovery::{authorities, rotation};

fn in_pki(name: &str) -> String {
    format!("{}/{name}", paths::PKI_DIR)
}

pub fn commands(Subject { cluster, name, member, .. }: Subject) -> Vec<Command> {
    // Keys that something else left at these paths are not ours to destroy. A node that was found has shown the same ones.
    let overwrite = member.found_with.is_some();
    let file = |path: &str, text: &str, mode| {
        Command::from(File { overwrite, ..File::new(AbsolutePath::known(path), text, mode) })
    };
    let (own, trusted) = (&cluster.keys.authorities, cluster.keys.trusted());
    let mut commands = vec![file(paths::CA_CERTIFICATE, &trusted.ca, Mode::PUBLIC)];
    if member.is_control_plane() {
        commands.extend([
            file(&in_pki("ca.key"), own.ca.key.expose(), Mode::PRIVATE),
            file(&in_pki("front-proxy-ca.crt"), &trusted.front_proxy_ca, Mode::PUBLIC),
            file(&in_pki("front-proxy-ca.key"), own.front_proxy_ca.key.expose(), Mode::PRIVATE),
            file(&in_pki("etcd/ca.crt"), &trusted.etcd_ca, Mode::PUBLIC),
            file(&in_pki("etcd/ca.key"), own.etcd_ca.key.expose(), Mode::PRIVATE),
            file(&in_pki("sa.pub"), &trusted.service_account, Mode::PUBLIC),
            file(&in_pki("sa.key"), own.service_account_key.expose(), Mode::PRIVATE),
            File { overwrite, ..rotation::config_file(cluster) }.into(),
        ]);
        if cluster.keys.also_trusted.is_some() {
            commands.push(file(paths::SIGNING_CA_CERTIFICATE, &own.ca.certificate, Mode::PUBLIC));
        }
        if own.are_successors() {
            commands.push(file(paths::CROSS_SIGNED, &own.cross_signed.concat(), Mode::PUBLIC));
        }
    }
    let (addresses, only_first_ca) = (member.serving_addresses().collect(), authorities::binds_kubelets(cluster));
    commands.push(KubeletCertificate { cluster: cluster.uid, name: name.clone(), addresses, only_first_ca }.into());
    commands
}

/// The controller manager refuses to sign with a file of two CAs. As a patch, the flag also reaches a node that joins,
/// whatever settings the cluster holds at that moment.
pub fn signing_patch(cluster: &Cluster) -> Option<Contents> {
    cluster.keys.also_trusted.as_ref()?;
    let flag = format!("--cluster-signing-cert-file={}", paths::SIGNING_CA_CERTIFICATE);
    Some(json!([{"op": "add", "path": "/spec/containers/0/command/-", "value": flag}]).to_string().into())
}

fn text_in(commands: &[Command], path: &str) -> Option<String> {
    commands.iter().find_map(|command| match command {
        Command::File(file) if file.path.as_str() == path => {
            String::from_utf8(file.contents.as_ref()?.bytes().into()).ok()
        }
        _ => None,
    })
}

/// Whether this member's list has a CA that signs for it, and which the record does not know.
pub fn has_unknown_ca(commands: &[Command], cluster: &Cluster) -> bool {
    let held = pem_blocks(&text_in(commands, paths::CA_CERTIFICATE).unwrap_or_default());
    held.first().is_some_and(|first| !cluster.keys.trusted().ca.contains(first))
}

/// What signs in a control plane's list, and what else that trusts.
pub fn held_in(commands: &[Command]) -> Option<(Authorities, Option<Trusted>)> {
    let text = |path: &str| text_in(commands, path);
    let first_and_rest = |name: &str| {
        let blocks = pem_blocks(&text(&in_pki(name))?);
        blocks.split_first().map(|(first, rest)| (first.clone(), rest.concat()))
    };
    let authority = |name: &str| {
        let (certificate, rest) = first_and_rest(&format!("{name}.crt"))?;
        Some((Authority { certificate, key: text(&in_pki(&format!("{name}.key")))?.into() }, rest))
    };
    let (ca, front_proxy, etcd) = (authority("ca")?, authority("front-proxy-ca")?, authority("etcd/ca")?);
    let service_account = first_and_rest("sa.pub")?;
    let own = Authorities {
        ca: ca.0,
        front_proxy_ca: front_proxy.0,
        etcd_ca: etcd.0,
        service_account_key: text(&in_pki("sa.key"))?.into(),
        service_account_public_key: service_account.0,
        cross_signed: pem_blocks(&text(paths::CROSS_SIGNED).unwrap_or_default()),
    };
    let others =
        Trusted { ca: ca.1, front_proxy_ca: front_proxy.1, etcd_ca: etcd.1, service_account: service_account.1 };
    Some((own, (others != Trusted::default()).then_some(others)))
}

pub fn pem_blocks(text: &str) -> Vec<String> {
    const BEGIN: &str = "-----BEGIN";
    text.split(BEGIN).skip(1).map(|rest| format!("{BEGIN}{rest}")).collect()
}
