//! The files in kubeadm's directory of patches, which are named `TARGET[SUFFIX][+TYPE].EXTENSION`.

use std::path::Path;

use slipway_messages::{document::Node, paths};

use super::files::File;
use crate::{
    field::Field,
    native::{Native, map},
    pool::Pool,
    registration::agreed,
};

const KUBELET: &str = "kubeletconfiguration";
const TARGETS: [&str; 6] =
    ["etcd", "kube-apiserver", "kube-controller-manager", "kube-scheduler", KUBELET, "corednsdeployment"];

pub fn take<'a>(pool: &Pool<'a, '_>, files: &mut Vec<File>) -> Native {
    let field = agreed(&pool.stages(), "patches.directory", |field| field.text().map(Path::new));
    let Some(directory) = field.text() else { return Native::default() };
    let commands = pool.config.key("preKubeadmCommands").items();
    if commands.iter().map(Field::peek).any(|line| line.contains(directory.trim_end_matches('/')) && line.contains('>'))
    {
        field.fault("a command writes to this directory, and only patches among the files are applied; put it there");
    }
    let is_patch =
        |file: &mut File| Path::new(file.path).parent() == Some(Path::new(directory)) && name(file.path).is_some();
    let mut patches: Vec<File> = files.extract_if(.., is_patch).collect();
    if patches.is_empty() {
        field.note("none of the files is a patch in this directory, and what a node has there is not applied");
    }
    patches.sort_by_key(|file| file.path);
    patches.iter().flat_map(|file| convert(file, pool.is_control_plane)).collect::<Vec<_>>().into()
}

/// The target and the type.
fn name(path: &str) -> Option<(&'static str, &str)> {
    let name = path.rsplit('/').next()?;
    let stem = name.strip_suffix(".json").or(name.strip_suffix(".yaml"))?;
    Some((
        TARGETS.into_iter().find(|target| stem.starts_with(target))?,
        stem.split_once('+').map_or("strategic", |(_, kind)| kind),
    ))
}

fn convert(file: &File, is_control_plane: bool) -> Vec<Native> {
    let (target, kind) = name(file.path).unwrap_or_default();
    // Only kubeadm reads it, from a directory of Slipway's.
    for key in ["owner", "permissions"] {
        file.field.key(key).text();
    }
    if !file.is_plain() {
        file.field.refuse("a patch must be whole and plain: not appended, compressed or a template");
    } else if !is_control_plane && target != KUBELET {
        file.field.leave("has no effect on a worker");
        return Vec::new();
    }
    // A file may hold several patches.
    let mut parts = vec![String::new()];
    for line in file.text().split_inclusive('\n') {
        match parts.last_mut() {
            Some(part) if line.trim_end() != "---" || file.is_secret() => part.push_str(line),
            _ => parts.push(String::new()),
        }
    }
    parts.retain(|part| !Node::parse_all(part).is_ok_and(|documents| documents.is_empty()));
    let patch = |text: String| {
        if target == KUBELET {
            check_certificate(&text, &file.field);
        }
        let kind = file.field.key("path").gives(kind).unless("strategic");
        file.field.gives(map! {"target": target, "type": kind, "content": file.content(Some(text))})
    };
    parts.into_iter().map(patch).collect()
}

fn check_certificate(patch: &str, field: &Field) {
    let Ok(patch) = Node::parse(patch) else { return };
    let fixed = [
        ("tlsCertFile", paths::KUBELET_CERTIFICATE),
        ("tlsPrivateKeyFile", paths::KUBELET_KEY),
        ("serverTLSBootstrap", "false"),
    ];
    for (key, value) in fixed {
        if patch.get(key).and_then(Node::text).is_some_and(|given| given != value) {
            field.fault(format!("Slipway issues the kubelet's certificate, so {key} must be {value}, or be left out"));
        }
    }
}
