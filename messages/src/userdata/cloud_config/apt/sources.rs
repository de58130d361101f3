//! `apt.sources`, and `apt_sources` as it was once written.

use std::collections::BTreeMap;

use super::{Setup, signing_keys::SigningKey, variables::Text};
use crate::{
    command::File,
    document::{Fault, Node},
    userdata::cloud_config::{
        fields::{Fields, is_word, one_or_many},
        scripts::quote,
    },
    values::{AbsolutePath, Mode},
};

const DIRECTORY: &str = "/etc/apt/sources.list.d/";

pub struct Source {
    path: AbsolutePath,
    key: Option<(SigningKey, AbsolutePath)>,
    lines: Option<Lines>,
    appends: bool,
}

enum Lines {
    Given(Text),
    /// `ppa:OWNER/NAME`, which add-apt-repository looks up.
    Shortcut(String),
}

pub fn read(node: &Node) -> Result<Vec<Source>, Fault> {
    match node.entries() {
        Some(entries) => entries.map(|(name, entry)| source(name, entry).map_err(|fault| fault.under(name))).collect(),
        None => one_or_many(node, |entry| source("cloud_config_sources.list", entry)),
    }
}

fn source(name: &str, entry: &Node) -> Result<Source, Fault> {
    let fields = Fields::of(entry)?;
    let filename = fields.take::<String>("filename")?;
    let name = filename.as_deref().unwrap_or(name);
    let name = name.strip_prefix(DIRECTORY).unwrap_or(name);
    // apt passes over a file with any other character in its name.
    if name.len() > 200 || !is_word(name.trim_start_matches('_'), "_.-") {
        let cause = format!("{name:?} is not a name for a file in {DIRECTORY}: use letters, digits and . _ -");
        return Err(Fault::new(if filename.is_some() { "filename" } else { "" }, cause));
    }
    let text = fields.take::<String>("source")?;
    let is_for_one_source =
        text.as_ref().is_some_and(|text| text.contains("$KEY_FILE") || text.contains("${KEY_FILE}"));
    let key_path = SigningKey::path(name.rsplit_once('.').map_or(name, |(stem, _)| stem), is_for_one_source);
    let key = SigningKey::read(&fields)?.map(|key| (key, key_path));
    let lines = text.map(|text| lines(text.trim(), key.as_ref().map(|(_, path)| path.as_str()))).transpose();
    Ok(Source {
        path: AbsolutePath::known(format!("{DIRECTORY}{}.list", name.strip_suffix(".list").unwrap_or(name))),
        lines: lines.map_err(|cause| Fault::new("source", cause))?,
        key,
        appends: fields.take("append")?.unwrap_or(true),
    })
}

fn lines(text: &str, key_file: Option<&str>) -> Result<Lines, String> {
    if text.split_once(':').is_some_and(|(kind, name)| is_word(kind, "_-") && is_word(name, "_-./+")) {
        return Ok(Lines::Shortcut(text.into()));
    }
    // One line that apt cannot read stops it altogether.
    let is_readable = |line: &str| {
        let line = line.split_once('#').map_or(line, |(line, _)| line);
        let options = line.split_once(" [").and_then(|(kind, rest)| Some((kind, rest.split_once(']')?.1)));
        let (kind, rest) = options.unwrap_or((line, ""));
        match kind.split_whitespace().chain(rest.split_whitespace()).collect::<Vec<_>>()[..] {
            [] => true,
            // A flat repository has a directory in the place of a suite, and no components.
            ["deb" | "deb-src", _, suite, ref components @ ..] => suite.ends_with('/') == components.is_empty(),
            _ => false,
        }
    };
    if !text.lines().all(is_readable) {
        return Err("expected `deb URL SUITE COMPONENT` on each line, or ppa:OWNER/NAME".into());
    }
    Text::parse(&format!("{text}\n"), key_file).map(Lines::Given)
}

pub(super) fn lower(sources: Vec<Source>, setup: &mut Setup) {
    let (mut lists, mut shortcuts) = (BTreeMap::<AbsolutePath, Text>::new(), String::new());
    // A source whose key the script fetches is written after it, so that apt never sees one without the other.
    let mut awaiting_keys = Vec::new();
    for Source { path, key, lines, appends } in sources {
        if let Some((key, key_path)) = key {
            awaiting_keys.extend(matches!(key, SigningKey::OnServer { .. }).then(|| path.clone()));
            key.lower(key_path, setup);
        }
        match lines {
            Some(Lines::Given(text)) if appends => lists.entry(path).or_default().append(text),
            Some(Lines::Given(text)) => drop(lists.insert(path, text)),
            Some(Lines::Shortcut(name)) => {
                shortcuts += "need add-apt-repository software-properties-common\n";
                shortcuts += &format!("add-apt-repository --yes --no-update {}\n", quote(&name));
            }
            None => {}
        }
    }
    for (path, text) in lists {
        match text.literal().filter(|_| !awaiting_keys.contains(&path)) {
            Some(text) => setup.files.push(File::new(path, text, Mode::PUBLIC)),
            None => {
                setup.lines +=
                    &format!("settle_mirrors\nprintf %s {} | put {}\n", text.in_shell(), quote(path.as_str()))
            }
        }
    }
    setup.lines += &shortcuts;
}
