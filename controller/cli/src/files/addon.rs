//! An add-on's file, and the files and variables that it names.

use std::path::Path;

use slipway_addons::sources;
use slipway_messages::{
    document::{self, Fault, Node},
    values::{Name, Source},
};
use slipway_model::addons::{Addon, SecretOrigin, Selection};

use super::read_file;
use crate::output::remark;

/// With the files that it names read in. The error holds a line for each fault.
pub fn load(path: &Path) -> Result<Addon, Vec<String>> {
    parse(path, &read_file(path).map_err(|cause| vec![cause])?)
}

pub(super) fn parse(path: &Path, bytes: &[u8]) -> Result<Addon, Vec<String>> {
    let one = |fault: Fault| vec![fault.in_file(path.display())];
    let tree = document::decode(bytes).and_then(|text| Node::parse(&text)).map_err(one)?;
    let mut addon: Addon = tree.read().map_err(one)?;
    let unread = read_in(&mut addon, path.parent().unwrap_or(Path::new("")));
    let faults = if unread.is_empty() { slipway_addons::faults(&addon) } else { unread };
    match faults.is_empty() {
        true => Ok(addon),
        false => Err(faults.into_iter().map(|fault| tree.locate(fault).in_file(path.display())).collect()),
    }
}

fn read_in(addon: &mut Addon, directory: &Path) -> Vec<Fault> {
    let mut faults = Vec::new();
    for (index, manifest) in addon.spec.manifests.iter_mut().enumerate() {
        let Some(name) = manifest.from_file.take_if(|_| manifest.content.is_none()) else { continue };
        let read = read_file(&directory.join(&name)).and_then(|bytes| {
            let text = document::decode(&bytes).map_err(|fault| fault.in_file(&name))?.replace("\r\n", "\n");
            sources::parse(&text).map(|_| text).map_err(|error| format!("{name}: {error:#}"))
        });
        match read {
            Ok(text) => manifest.content = Some(text),
            Err(cause) => faults.push(Fault::new(format!("spec.manifests[{index}].fromFile"), cause)),
        }
    }
    faults
}

/// Takes from this machine's environment the secrets that the add-on looks for there.
pub fn take_environment(selection: &mut Selection) {
    for (name, origin) in selection.addon().map(|addon| addon.spec.secrets.clone()).unwrap_or_default() {
        if let SecretOrigin::FromEnv(variable) = origin
            && !selection.secrets.contains_key(&name)
            && let Some(value) = std::env::var(&variable).ok().filter(|value| !value.trim().is_empty())
        {
            // The add-on's author chose the variable, and the operator may not have read that far.
            let addon = selection.name().map_or("", Name::as_str);
            let note = format!("the add-on {addon} takes its secret {name} from the variable {variable}");
            remark(&format!("note: {note}"));
            selection.secrets.insert(name, Source { content: Some(value.into()), from_file: None, from_env: None });
        }
    }
}

/// Reads in each `fromFile`, and the environment. The controller never does.
pub fn read_in_selections(selections: &mut [Selection], directory: &Path) -> Vec<Fault> {
    let mut faults = Vec::new();
    for (index, selection) in selections.iter_mut().enumerate() {
        let field = format!("spec.addons[{index}]");
        let unread = selection.definition.iter_mut().flat_map(|addon| read_in(addon, directory));
        faults.extend(unread.map(|fault| fault.under(&format!("{field}.definition"))));
        let is_alone = selection.definition.is_none() && selection.name.is_none();
        match selection.from_file.take_if(|_| is_alone).map(|file| load(&directory.join(file))) {
            Some(Ok(addon)) => selection.definition = Some(addon),
            Some(Err(lines)) => {
                faults.extend(lines.into_iter().map(|line| Fault::new(format!("{field}.fromFile"), line)))
            }
            None => {}
        }
        take_environment(selection);
    }
    faults
}

#[test]
fn a_slip_in_a_file_is_named_with_its_line() {
    let file = |name: &str, spec: &str| {
        format!(
            "{{apiVersion: slipway.dev/v1, kind: Addon, metadata: {{name: {name}}},\n spec: {{namespace: x, {spec}}}}}"
        )
    };
    for (spec, cause) in [
        (
            "objects: [{apiVersion: v1, kind: A, metadata: {name: '${{ values.nmae }}'}}]",
            "a.yaml:2:70: spec.objects[0].metadata.name: undefined value",
        ),
        (
            "objects: [{apiVersion: v1, kind: A, metadata: {name: ../b}}]",
            "spec.objects[0]: its metadata.name is missing, or is not a name",
        ),
        ("objects: [{apiVersion: v1, kind: A, metadata: {name: 'a${{ b'}}]", "an expression is not closed"),
        ("chart: {repository: 'oci://a/b', name: c, version: '>=1'}", "spec.chart.version: expected one whole version"),
        ("manifests: [{fromFile: absent.yaml}]", "spec.manifests[0].fromFile: cannot read absent.yaml"),
        ("checks: []", "it installs nothing"),
    ] {
        let said = parse(Path::new("a.yaml"), file("a", spec).as_bytes()).unwrap_err().join("\n");
        assert!(said.starts_with("a.yaml:2:") && said.contains(cause), "{said}");
    }
}
