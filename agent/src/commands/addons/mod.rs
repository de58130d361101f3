//! Updates CoreDNS and kube-proxy, and keeps what was changed there by hand.
//!
//! `kubeadm init phase addon` would replace each object whole, and refuses a CoreDNS whose version it does not know. So
//! kubeadm only prints the objects, and what has changed in its output is carried over to those of the cluster.

mod baseline;
mod merge;

use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow};
use serde_json::Value;
use slipway_messages::{command::KubeadmUpload, document::Node, paths};

use self::merge::{Winner, merge};
use crate::host::{Api, Host, Invalid, Program};

/// Each one's phase in kubeadm, and its field in a ClusterConfiguration.
const ADDONS: [(&str, &str); 2] = [("coredns", "dns"), ("kube-proxy", "proxy")];
/// As long as kubeadm waits for the API.
const PATIENCE: Duration = Duration::from_secs(60);

/// A file of kubeadm's configuration.
struct Config {
    path: String,
    documents: Vec<Value>,
}

/// One object, as this kubeadm prints it for the earlier settings and for the new.
struct Update<'a> {
    previous: &'a Value,
    wanted: &'a Value,
    has_new_patches: bool,
    /// What an operator has deleted stays so, until its add-on's settings change.
    creates: bool,
}

/// kubeadm's input must have been written.
pub fn update(host: &Host) -> Result<()> {
    let (api, new) = (host.api()?, Config::read(host, paths::KUBEADM_CONFIG)?);
    let earlier = format!("{}/{}", paths::KUBEADM_PATCHES, KubeadmUpload::PREVIOUS);
    let old = Config::read(host, if host.exists(&earlier) { &earlier } else { paths::KUBEADM_CONFIG })?;
    for (addon, field) in ADDONS.into_iter().filter(|(_, field)| !new.disables(field)) {
        let wanted = new.render(addon)?;
        let previous = if old.disables(field) { wanted.clone() } else { old.render(addon)? };
        let creates = old.disables(field) || previous != wanted;
        let has_new_patches = addon == "coredns" && old.documents.iter().all(|document| document["patches"].is_null());
        for (previous, wanted) in previous.iter().zip(&wanted) {
            patiently(wanted, || Update { previous, wanted, has_new_patches, creates }.carry_out(&api))?;
        }
    }
    Ok(())
}

/// Right after `kubeadm init`, notes on each object what it was made from.
pub fn note_baselines(host: &Host) -> Result<()> {
    let (api, config) = (host.api()?, Config::read(host, paths::KUBEADM_CONFIG)?);
    for (addon, _) in ADDONS.into_iter().filter(|(_, field)| !config.disables(field)) {
        for made in config.render(addon)?.iter().filter(|made| !is_corefile(made)) {
            patiently(made, || {
                let live = api.get(made)?;
                live.map_or(Ok(()), |live| api.replace(&baseline::noted(live, made), baseline::MANAGER))
            })?;
        }
    }
    Ok(())
}

impl Update<'_> {
    fn carry_out(&self, api: &Api) -> Result<()> {
        let Self { previous, wanted, .. } = *self;
        let live = match api.get(wanted)? {
            None if self.creates => return api.create(&baseline::noted(wanted.clone(), wanted), baseline::MANAGER),
            Some(live) if !is_corefile(wanted) => live,
            _ => return Ok(()),
        };
        let base = baseline::read(&live).unwrap_or_else(|| baseline::infer(&live, previous, self.has_new_patches));
        if base == *wanted {
            return Ok(());
        }
        // What a new kubeadm brings gives way to an operator's change. What the manifest now asks for does not.
        let upgraded = merge(&base, previous, &live, Winner::Live);
        let merged = merge(previous, wanted, &upgraded, Winner::New);
        api.replace(&baseline::noted(merged, wanted), baseline::MANAGER)
    }
}

/// No setting goes into it that can change, and kubeadm's newest may not suit the version of CoreDNS that runs.
fn is_corefile(object: &Value) -> bool {
    object["kind"] == "ConfigMap" && object["metadata"]["name"] == "coredns"
}

/// An API server may be restarting, and a controller may write the object between our read and our write.
fn patiently(object: &Value, attempt: impl Fn() -> Result<()>) -> Result<()> {
    let began = Instant::now();
    loop {
        match attempt() {
            Err(error) if !error.is::<Invalid>() && began.elapsed() < PATIENCE => {
                std::thread::sleep(Duration::from_millis(250))
            }
            result => {
                let [kind, name] =
                    [&object["kind"], &object["metadata"]["name"]].map(|text| text.as_str().unwrap_or_default());
                return result.with_context(|| format!("cannot update the {kind} {name}"));
            }
        }
    }
}

impl Config {
    fn read(host: &Host, path: &str) -> Result<Self> {
        let text = host.text(path).with_context(|| format!("there is no {path}"))?;
        Ok(Self { path: path.into(), documents: parse(&text).context(path.to_owned())? })
    }

    /// kubeadm itself heeds this only in a whole `init`, and not in a phase.
    fn disables(&self, field: &str) -> bool {
        self.documents.iter().any(|document| document[field]["disabled"] == true)
    }

    fn render(&self, addon: &str) -> Result<Vec<Value>> {
        let printed =
            Program::new("kubeadm", ["init", "phase", "addon", addon, "--print-manifest", "--config", &self.path])
                .run()?;
        // Remarks on patches come first, and a patched object begins on the line of its separator.
        let text = format!("\n{printed}").replace("\n---", "\n---\n");
        let (_, objects) = text.split_once("\n---").with_context(|| format!("kubeadm printed nothing for {addon}"))?;
        let mut objects = parse(objects).with_context(|| format!("cannot read what kubeadm printed for {addon}"))?;
        for metadata in objects.iter_mut().filter_map(|object| object["metadata"].as_object_mut()) {
            metadata.retain(|key, _| !["resourceVersion", "creationTimestamp"].contains(&key.as_str()));
        }
        Ok(objects)
    }
}

fn parse(yaml: &str) -> Result<Vec<Value>> {
    let documents = Node::parse_all(yaml).and_then(|documents| documents.iter().map(Node::read).collect());
    documents.map_err(|fault| anyhow!("{fault}"))
}
