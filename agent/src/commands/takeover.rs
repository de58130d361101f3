//! Takes over a node that had joined its cluster before, and keeps the way back while it is converted.

use std::{collections::BTreeMap, time::Duration};

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};
use slipway_messages::{
    command::{KubePart, Stamps, Takeover, TakeoverStage},
    inspection::{File, Flags, flag},
    paths,
    values::{Contents, Mode},
};

use super::{
    Pass,
    health::{self, manifest_of},
    install,
    kubeadm::CleanStart,
    settings::STAMPS,
};
use crate::{
    facts,
    host::{Host, Kind},
    inspection::unit::without_flags,
    journal::Journal,
};

pub const ORIGINALS: &str = "as-found";
const DROPINS: &str = "/etc/systemd/system/kubelet.service.d";
/// Where kubeadm's packages look for more flags. Slipway's unit reads the first too.
const DEFAULTS: [&str; 2] = [paths::KUBELET_DEFAULTS, "/etc/sysconfig/kubelet"];
/// Slipway's unit gives these itself.
const UNIT_FLAGS: [&str; 3] = ["config", "kubeconfig", "bootstrap-kubeconfig"];
/// For etcd to hand over its leadership.
const GRACE: Duration = Duration::from_secs(3);

/// What the node had before its conversion began.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Originals {
    /// By path. None stands for a file that it did not have.
    files: BTreeMap<String, Option<Original>>,
    kubelet_flags: Flags,
    kubelet_configuration: Contents,
    /// Whether Slipway's unit would by now start the kubelet as it ran.
    is_handed_over: bool,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
enum Original {
    File(File),
    Link(String),
}

pub fn converge(pass: &mut Pass, takeover: &Takeover) -> Result<()> {
    let (host, journal, found) = (pass.host, pass.journal, Takeover::stamps(takeover.control_plane));
    if journal.get::<CleanStart>(CleanStart::KEY)?.is_none_or(|start| start.cluster != takeover.cluster) {
        ensure!(takeover.stage == TakeoverStage::AsFound, "the journal does not show that this node was taken over");
        let ca = host.text(paths::CA_CERTIFICATE).unwrap_or_default();
        ensure!(
            facts::traces(host).configured && Takeover::fingerprint(&ca) == takeover.ca,
            "this machine is no longer a node of the cluster that was imported\nhelp: `slipway release` it, and import it again"
        );
        return pass.fix("note that this node is the cluster's", || {
            journal.remove(ORIGINALS)?;
            journal.put(STAMPS, &found)?;
            journal.put(CleanStart::KEY, &CleanStart { cluster: takeover.cluster, runs_etcd: takeover.control_plane })
        });
    }
    let stamps: Stamps = journal.get(STAMPS)?.unwrap_or_default();
    match (takeover.stage, journal.get::<Originals>(ORIGINALS)?) {
        (TakeoverStage::AsFound, None) => {
            ensure!(stamps == found, "this node has been converted for good, and its own files are gone");
            Ok(())
        }
        (TakeoverStage::AsFound, Some(originals)) => pass.fix("put its own files back", || {
            put_back(host, journal, takeover, &originals, &stamps)?;
            journal.put(STAMPS, &found)?;
            journal.remove(ORIGINALS)
        }),
        (TakeoverStage::Converting, None) if stamps == found => pass.fix("keep its own files", || {
            let originals = read_originals(host)?;
            journal.put(ORIGINALS, &originals)?;
            hand_over(host, journal, originals)
        }),
        (TakeoverStage::Converting, Some(originals)) if !originals.is_handed_over => {
            pass.fix("keep its own files", || hand_over(host, journal, originals))
        }
        (TakeoverStage::Converted, Some(_)) => pass.fix("drop its earlier files", || journal.remove(ORIGINALS)),
        (TakeoverStage::Converting | TakeoverStage::Converted, _) => Ok(()),
    }
}

fn read_originals(host: &Host) -> Result<Originals> {
    let own = [
        paths::KUBELET_CONFIG,
        paths::KUBELET_FLAGS,
        paths::KUBELET_CERTIFICATE,
        paths::KUBELET_KEY,
        paths::ENCRYPTION_CONFIG,
        "/var/lib/kubelet/instance-config.yaml",
        "/etc/systemd/system/kubelet.service",
    ];
    let dropins = host.list(DROPINS)?.into_iter().chain(["10-kubeadm.conf".into()]);
    let all = (own.into_iter().chain(DEFAULTS).map(String::from))
        .chain(KubePart::STATIC_PODS.map(manifest_of))
        .chain(dropins.map(|name| format!("{DROPINS}/{name}")));
    let mut files = BTreeMap::new();
    for path in all {
        let original = match host.entry(&path)? {
            None => None,
            Some(entry) => match entry.kind {
                Kind::File => Some(Original::File(File {
                    contents: host.read(&path)?.unwrap_or_default().into(),
                    mode: entry.mode,
                })),
                Kind::Symlink(target) => Some(Original::Link(target.to_str().context("a link is not UTF-8")?.into())),
                Kind::Directory | Kind::Other => continue,
            },
        };
        files.insert(path, original);
    }
    // Once Slipway has installed these, they would hide a package's.
    let programs = ["kubeadm", "kubelet"].map(|name| format!("{}/{name}", paths::PROGRAM_DIR));
    files.extend(programs.into_iter().filter(|path| !host.exists(path)).map(|path| (path, None)));
    let kubelet_flags = host.kubelet_flags()?;
    let config = flag(&kubelet_flags, "config").context("the kubelet runs without --config")?;
    let kubelet_configuration = host.read(config)?.with_context(|| format!("there is no {config}"))?.into();
    Ok(Originals { files, kubelet_flags, kubelet_configuration, is_handed_over: false })
}

/// Slipway's unit restarts the kubelet well before kubeadm writes its files anew, so those are given what it runs with
/// now. Its other sources of flags are taken out, or they would override the manifest for ever.
fn hand_over(host: &Host, journal: &Journal, originals: Originals) -> Result<()> {
    let flags = originals.kubelet_flags.iter().filter(|(name, _)| !UNIT_FLAGS.contains(&name.as_str()));
    let words: Vec<String> =
        flags.flat_map(|(name, values)| values.iter().map(move |value| format!("--{name}={value}"))).collect();
    host.write(paths::KUBELET_CONFIG, originals.kubelet_configuration.bytes(), Mode::PRIVATE)?;
    host.write(
        paths::KUBELET_FLAGS,
        format!("KUBELET_KUBEADM_ARGS=\"{}\"\n", words.join(" ")).as_bytes(),
        Mode::PUBLIC,
    )?;
    for (path, original) in &originals.files {
        // Until the unit is replaced, kubeadm's own drop-in is what starts the kubelet.
        let gives_flags =
            DEFAULTS.contains(&path.as_str()) || (path.starts_with(DROPINS) && !path.ends_with("/10-kubeadm.conf"));
        if let Some(Original::File(file)) = original
            && gives_flags
        {
            let text = without_flags(&String::from_utf8_lossy(file.contents.bytes()));
            host.write(path, text.as_bytes(), file.mode)?;
        }
    }
    journal.put(ORIGINALS, &Originals { is_handed_over: true, ..originals })
}

/// The kubelet is stopped meanwhile, so that no pod of Slipway's is left to answer the health check in the place of the
/// node's own. `stamps` say which pods it has touched.
fn put_back(host: &Host, journal: &Journal, takeover: &Takeover, originals: &Originals, stamps: &Stamps) -> Result<()> {
    host.systemctl("stop", "kubelet.service")?;
    let written = install::go_back_to(host, journal, &takeover.kubernetes_version)
        .and_then(|()| write_originals(host, originals))
        .and_then(|()| host.reload_systemd());
    let is_touched = |part: &KubePart| stamps.get(part).is_none_or(|stamp| stamp != Takeover::FOUND);
    let touched: Vec<KubePart> =
        KubePart::STATIC_PODS.into_iter().filter(|part| takeover.control_plane && is_touched(part)).collect();
    let ended = written.and_then(|()| {
        touched.iter().try_for_each(|part| host.restart_container(part.as_str()))?;
        std::thread::sleep(if touched.is_empty() { Duration::ZERO } else { GRACE });
        touched.iter().try_for_each(|part| host.kill_container(part.as_str()))
    });
    host.systemctl("start", "kubelet.service").and(ended)?;
    health::await_kubelet(host)?;
    touched.into_iter().try_for_each(|part| health::await_pod(host, part, None))
}

fn write_originals(host: &Host, originals: &Originals) -> Result<()> {
    let dropins = host.list(DROPINS)?.into_iter().map(|name| format!("{DROPINS}/{name}"));
    dropins
        .filter(|path| path.ends_with(".conf") && !originals.files.contains_key(path))
        .try_for_each(|path| host.remove(path))?;
    originals.files.iter().try_for_each(|(path, original)| match original {
        Some(Original::File(file)) => host.write(path, file.contents.bytes(), file.mode),
        Some(Original::Link(target)) => host.symlink(path, target),
        None => host.remove(path),
    })
}
