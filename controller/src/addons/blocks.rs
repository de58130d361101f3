//! An add-on's lines in a text that is somebody else's, such as CoreDNS's Corefile.

use anyhow::{Context, Result, bail};
use k8s_openapi::api::core::v1::ConfigMap;
use kube::{Api, Client, api::ObjectMeta};
use slipway_messages::values::Name;
use slipway_model::records::addons::BlockPlace;

use crate::kubernetes::soon;

/// Whether that changed anything. With no lines, the block goes.
pub async fn put(client: &Client, addon: &Name, place: &BlockPlace, lines: &str) -> Result<bool> {
    let maps: Api<ConfigMap> = Api::namespaced(client.clone(), place.namespace.as_str());
    let found = soon(maps.get_opt(&place.config_map)).await?;
    let empty = ConfigMap {
        metadata: ObjectMeta { name: Some(place.config_map.clone()), ..Default::default() },
        ..Default::default()
    };
    let mut map = found.clone().unwrap_or(empty);
    let text = map.data.get_or_insert_default().entry(place.key.clone()).or_default();
    let new =
        with_block(text, addon, lines).with_context(|| format!("cannot edit the ConfigMap {}", place.config_map))?;
    if std::mem::replace(text, new) == *text {
        return Ok(false);
    }
    // Either fails if somebody else has written meanwhile.
    match found {
        Some(_) => soon(maps.replace(&place.config_map, &Default::default(), &map)).await?,
        None => soon(maps.create(&Default::default(), &map)).await?,
    };
    Ok(true)
}

pub(super) fn with_block(text: &str, addon: &Name, lines: &str) -> Result<String> {
    let [begin, end] = ["BEGIN", "END"].map(|word| format!("# {word} slipway {addon}\n"));
    let (before, after) = match text.split_once(&begin).map(|(before, rest)| (before, rest.split_once(&end))) {
        None => (text, ""),
        Some((before, Some((_, after)))) => (before, after),
        Some((_, None)) => bail!("the line {:?} is gone", end.trim_end()),
    };
    if lines.trim().is_empty() {
        return Ok([before, after].concat());
    }
    // A program that rewrites the text may drop comments, and then the lines would stand twice.
    let mut openings = lines.lines().filter(|line| line.starts_with(char::is_alphanumeric));
    if let Some(line) = openings.find(|line| before.lines().chain(after.lines()).any(|other| other == *line)) {
        bail!("it has {line:?} already; take that part out");
    }
    let newline = if before.is_empty() || before.ends_with('\n') { "" } else { "\n" };
    Ok(format!("{before}{newline}{begin}{}\n{end}{after}", lines.trim()))
}

#[test]
fn a_block_is_added_changed_and_taken_out_and_never_stands_twice() {
    let (theirs, lines) = (".:53 {\n    errors\n}\n", "corp:53 {\n    forward . 10.0.0.1 10.0.0.2\n}\n");
    let put = |text: &str, lines| with_block(text, &"coredns".parse().unwrap(), lines);
    let added = put(theirs, lines).unwrap();
    assert!(added.starts_with(theirs) && added.contains("forward . 10.0.0.1 10.0.0.2\n"));
    assert_eq!(put(&put(&added, "other").unwrap(), lines).unwrap(), added);
    assert_eq!(put(&added, "\n").unwrap(), theirs);
    assert!(put(&format!("{theirs}{lines}"), lines).unwrap_err().to_string().contains("\"corp:53 {\" already"));
}
