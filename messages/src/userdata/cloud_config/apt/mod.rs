//! `apt`: its settings, and the order in which its parts take effect.
//!
//! What can be known here becomes a file. What only the machine knows, such as `$RELEASE`, goes into a script. A script
//! is known by its text, so an edit to a `.sh` file here runs it again on every node: each must be safe to repeat.

mod mirrors;
mod packages;
mod signing_keys;
mod sources;
mod variables;

pub use packages::Packages;

use super::{
    fields::{Fields, Modules},
    scripts::{quote, shell},
};
use crate::{
    command::{Command, File},
    document::{Fault, Node},
    userdata::lowering::Lowering,
    values::{AbsolutePath, Mode},
};

/// The packages that run a node's pods. Only a rollout changes them.
const NODE_SOFTWARE: [&str; 6] = ["containerd", "containerd.io", "runc", "kubelet", "kubeadm", "kubernetes-cni"];

/// A script that has the functions of `prelude.sh`.
pub fn script(name: &str, lines: &str) -> Command {
    shell(name, format!("node_software='{}'\n{}{lines}", NODE_SOFTWARE.join(" "), include_str!("prelude.sh")))
}

#[derive(Default)]
struct Setup {
    files: Vec<File>,
    /// Lines of shell, which have the functions of `sources.sh` too.
    lines: String,
}

pub fn lower(modules: &mut Modules) {
    modules.lower("apt_pipelining", pipelining);
    let mut setup = Setup::default();
    let mut sources = modules.read("apt", |node, lowering| apt(node, &mut setup, lowering)).unwrap_or_default();
    sources.extend(modules.read("apt_sources", |node, _| sources::read(node)).unwrap_or_default());
    sources::lower(sources, &mut setup);

    let Setup { files, lines } = setup;
    let script = (!lines.is_empty()).then(|| script("apt", &format!("{}{lines}", include_str!("sources.sh"))));
    let field = if modules.node("apt").is_some() { "apt" } else { "apt_sources" };
    modules.add(field, files.into_iter().map(Command::File).chain(script));
}

fn apt(node: &Node, setup: &mut Setup, lowering: &mut Lowering) -> Result<Vec<sources::Source>, Fault> {
    let fields = Fields::of(node)?;
    setup.files.extend(proxies(&fields)?);
    setup.files.extend(fields.take::<String>("conf")?.map(|text| settings("94slipway-config", text, Mode::PUBLIC)));
    if let Some(selections) = fields.take::<std::collections::BTreeMap<String, String>>("debconf_selections")? {
        let text = quote(&Vec::from_iter(selections.into_values()).join("\n"));
        setup.lines += &format!("printf '%s\\n' {text} | debconf-set-selections\n");
    }
    mirrors::lower(&fields, setup, lowering)?;
    Ok(fields.read("sources", sources::read)?.unwrap_or_default())
}

/// Not under cloud-init's names, since an image's own cloud-init deletes those when its user data lacks them.
fn settings(name: &str, text: String, mode: Mode) -> File {
    File::new(AbsolutePath::known(format!("/etc/apt/apt.conf.d/{name}")), text, mode)
}

fn proxies(fields: &Fields) -> Result<Option<File>, Fault> {
    let mut text = String::new();
    for (key, scheme) in [("proxy", "http"), ("http_proxy", "http"), ("ftp_proxy", "ftp"), ("https_proxy", "https")] {
        let Some(url) = fields.take::<String>(key)?.filter(|url| !url.is_empty()) else { continue };
        if url != "DIRECT" && !is_url(&url) {
            return Err(Fault::new(key, "expected a URL, such as http://proxy.example.org:3128"));
        }
        text += &format!("Acquire::{scheme}::Proxy \"{url}\";\n");
    }
    let mode = if text.contains('@') { Mode::PRIVATE } else { Mode::PUBLIC };
    Ok((!text.is_empty()).then(|| settings("90slipway-proxy", text, mode)))
}

/// Whether it is a URL that is one word in apt's settings and in a list of sources.
fn is_url(text: &str) -> bool {
    text.contains(":/") && text.chars().all(|c| c.is_ascii_graphic() && !"\"#\\".contains(c))
}

fn pipelining(node: &Node, _: &mut Lowering) -> Result<Vec<Command>, Fault> {
    let depth = match (node.text(), node.read::<bool>(), node.read::<u8>()) {
        (Some("os" | "none" | "unchanged"), ..) => return Ok(Vec::new()),
        (_, Ok(false), _) => 0,
        (.., Ok(depth @ 0..=5)) => depth,
        _ => return Err(node.fault("expected false, os, or a number from 0 to 5")),
    };
    let text = format!("Acquire::http::Pipeline-Depth \"{depth}\";\n");
    Ok(vec![settings("90slipway-pipelining", text, Mode::PUBLIC).into()])
}
