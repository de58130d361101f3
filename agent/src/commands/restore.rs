//! Puts a snapshot in the place of etcd's data, which is moved aside.

use std::{io::Write, net::SocketAddr, path::Path};

use anyhow::{Context as _, Result, ensure};
use slipway_messages::{
    command::{EtcdRestore, EtcdUnpack, KubePart},
    etcd::SNAPSHOT_PART,
    paths,
    values::{Contents, Mode, Sha256},
};
use uuid::Uuid;

use super::{
    Context, Controller, Pass,
    health::manifest_of,
    kept_etcd::{self, ETCD_MEMBER},
};
use crate::{
    host::{Host, Program, StaticPod},
    journal::Journal,
};

/// The token of the restore whose data is in place. That member may have voted since, and must not start afresh.
const PLACED: &str = "restored";
/// etcd's manifest, for as long as its data is not whole. On an empty directory it would found an empty cluster.
const WITHHELD: &str = "/etc/slipway/kubeadm/etcd-withheld.yaml";

pub fn scratch(journal: &Journal) -> Result<String> {
    Ok(journal.directory().join("restore").to_str().context("the agent's directory is not UTF-8")?.into())
}

fn manifest(host: &Host) -> Result<String> {
    let text = host.text(manifest_of(KubePart::Etcd)).or(host.text(WITHHELD));
    Ok(text.context("this machine has no manifest for etcd")? + "\n")
}

/// All that can be wrong with the snapshot shows here, before any etcd is stopped.
pub fn converge(pass: &mut Pass, unpack: &EtcdUnpack) -> Result<()> {
    let (host, journal) = (pass.host, pass.journal);
    let controller = pass.controller.context("a snapshot comes from a controller, and there is none")?;
    if journal.get::<Uuid>(PLACED)? == Some(unpack.token) {
        return Ok(());
    }
    host.refuse_mounts(Path::new(ETCD_MEMBER))?;
    let scratch = scratch(journal)?;
    pass.fix("fetch and unpack the snapshot", || {
        // It may have failed by filling the disk.
        fetch_and_unpack(host, &scratch, controller, unpack)
            .inspect_err(|_| drop(host.empty_directory(Path::new(&scratch))))
    })
}

fn fetch_and_unpack(host: &Host, scratch: &str, controller: &dyn Controller, restore: &EtcdUnpack) -> Result<()> {
    let (snapshot, data) = (format!("{scratch}/snapshot.db"), format!("{scratch}/data"));
    host.make_directory(scratch, Mode::from_bits(0o700))?;
    host.empty_directory(Path::new(scratch))?;
    host.write_with(&snapshot, Mode::PRIVATE, |file| {
        for offset in (0..).step_by(SNAPSHOT_PART as usize) {
            let part = controller.snapshot_part(offset)?;
            file.write_all(&part)?;
            if (part.len() as u64) < SNAPSHOT_PART {
                break;
            }
        }
        Ok(())
    })?;
    let found = Sha256::of(host.reader(&snapshot)?.context("the snapshot is gone")?)?;
    ensure!(found == restore.sha256, "the snapshot has SHA-256 {found}, not {}", restore.sha256);

    let peer = |address| format!("https://{}", SocketAddr::new(address, 2380));
    let own = restore.members.get(&restore.name).context("this node is not among the members")?;
    let members: Vec<_> = restore.members.iter().map(|(name, address)| format!("{name}={}", peer(*address))).collect();
    let flags = [
        format!("--data-dir={data}"),
        format!("--name={}", restore.name),
        format!("--initial-advertise-peer-urls={}", peer(*own)),
        format!("--initial-cluster={}", members.join(",")),
        format!("--initial-cluster-token={}", restore.token),
        format!("--bump-revision={}", restore.revision_bump),
        "--mark-compacted".into(),
    ];
    let arguments: Vec<&str> =
        ["snapshot", "restore", &snapshot].into_iter().chain(flags.iter().map(|f| &**f)).collect();
    etcdutl(host, restore.etcdutl.as_ref(), scratch, &arguments)
}

/// `config` is one of kubeadm's that names the image to take it from. It sees only `directory`.
pub fn etcdutl(host: &Host, config: Option<&Contents>, directory: &str, arguments: &[&str]) -> Result<()> {
    let image = match config {
        Some(config) => super::kubeadm::pull_etcd(host, config)?,
        None => StaticPod::parse(&manifest(host)?)?.image,
    };
    // Images of etcd 3.5 may have only etcdctl, and that of 3.6 no longer restores.
    let in_image = |tool| host.run_in_image(&image, directory, &[&[tool], arguments].concat());
    let here = || Program::new("etcdutl", arguments).timeout(super::kubeadm::DEADLINE).run().map(drop);
    let help = format!("if {image} cannot be pulled or has no etcdutl, install one on this node");
    in_image("etcdutl")
        .or_else(|first| in_image("etcdctl").or_else(|_| here()).map_err(|_| first))
        .map_err(|error| anyhow::anyhow!("{error:#}\nhelp: {help}"))
}

/// Into a directory that holds no member.
pub fn place_unpacked(context: &Context) -> Result<()> {
    let (host, scratch) = (&context.host, scratch(&context.journal)?);
    copy_member(host, &scratch)?;
    host.empty_directory(Path::new(&scratch))
}

fn copy_member(host: &Host, scratch: &str) -> Result<()> {
    let directory = host.make_directory(paths::ETCD_DIR, Mode::from_bits(0o700))?;
    host.copy_tree(&Path::new(scratch).join("data/member"), Path::new(ETCD_MEMBER))?;
    Ok(nix::unistd::syncfs(directory)?)
}

pub fn execute(context: &Context, restore: &EtcdRestore) -> Result<()> {
    let (host, journal, scratch) = (&context.host, &context.journal, scratch(&context.journal)?);
    let (_alone, manifest, place) = (context.lock_changes()?, manifest(host)?, manifest_of(KubePart::Etcd));
    if journal.get::<Uuid>(PLACED)? != Some(restore.token) {
        ensure!(host.exists(format!("{scratch}/data/member")), "the unpacked snapshot is gone from {scratch}");
        host.refuse_mounts(Path::new(ETCD_MEMBER))?;
        host.systemctl("stop", "kubelet.service")?;
        host.write(WITHHELD, manifest.as_bytes(), Mode::PRIVATE)?;
        host.remove(&place)?;
        host.stop_pods()?;
        forget_service_rules();
        kept_etcd::set_aside(context, &restore.id)?;
        copy_member(host, &scratch)?;
        journal.put(PLACED, &restore.token)?;
    }
    host.write(place, manifest.as_bytes(), Mode::PRIVATE)?;
    host.remove(WITHHELD)?;
    host.systemctl("start", "kubelet.service")?;
    host.empty_directory(Path::new(&scratch))
}

/// An API server that ends takes itself out of its Service, and kube-proxy then empties its chain. With nftables, the next
/// kube-proxy takes any chain that it finds for whole, so pods would not reach the API. It writes a missing table anew.
fn forget_service_rules() {
    for family in ["ip", "ip6"] {
        // In its other modes there is no such table, and there may be no nft.
        Program::new("nft", ["delete", "table", family, "kube-proxy"]).run().ok();
    }
}
