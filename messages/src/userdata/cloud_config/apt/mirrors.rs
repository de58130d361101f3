//! The distribution's own sources: `primary`, `security`, `sources_list` and `disable_suites`.

use super::{Setup, is_url, signing_keys::SigningKey, variables::Text};
use crate::{
    document::{Fault, Node},
    userdata::{
        cloud_config::{
            fields::{Fields, is_word, one_or_many},
            scripts::quote,
        },
        lowering::Lowering,
    },
};

struct Mirror {
    architectures: Vec<String>,
    url: Option<String>,
    key: Option<SigningKey>,
}

pub(super) fn lower(apt: &Fields, setup: &mut Setup, lowering: &mut Lowering) -> Result<(), Fault> {
    let given = Vec::from_iter(
        ["primary", "security", "sources_list", "disable_suites"].into_iter().filter(|key| apt.node(key).is_some()),
    );
    let preserves = apt.flag("preserve_sources_list")?;
    let mut keys = Vec::new();
    for (kind, variable) in [("primary", "PRIMARY"), ("security", "SECURITY")] {
        let mirrors = apt.read(kind, |list| one_or_many(list, mirror))?.unwrap_or_default();
        setup.lines += &choice(variable, &mirrors);
        let of_kind = mirrors.into_iter().filter_map(|mirror| mirror.key).enumerate();
        keys.extend(of_kind.map(|(index, key)| (key, SigningKey::path(&format!("{kind}-{index}"), false))));
    }
    if preserves {
        given
            .iter()
            .for_each(|key| lowering.warn(*key, "changes none of the sources that preserve_sources_list keeps"));
    }
    if preserves || given.is_empty() {
        return Ok(());
    }
    keys.into_iter().for_each(|(key, path)| key.lower(path, setup));

    let disabled = apt.read("disable_suites", |list| one_or_many(list, suite))?.unwrap_or_default();
    let written = match apt.read("sources_list", sources_list)? {
        Some(_) if !disabled.is_empty() => {
            return Err(Fault::new("disable_suites", "not supported beside sources_list\nhelp: leave them out of it"));
        }
        Some(line) => line,
        None => {
            format!("disabled={}\ndistribution_sources | replace_sources /etc/apt/sources.list\n", disabled.join("' '"))
        }
    };
    setup.lines += &format!("settle_mirrors\n{written}");
    Ok(())
}

fn mirror(node: &Node) -> Result<Mirror, Fault> {
    let fields = Fields::of(node)?;
    let architectures = fields.texts("arches")?;
    if architectures.is_empty() || !architectures.iter().all(|name| is_word(name, "_-")) {
        return Err(Fault::new("arches", "expected architectures, such as [default] or [amd64, arm64]"));
    }
    let (key, url) = match fields.take::<String>("uri")? {
        Some(url) => ("uri", Some(url)),
        None => ("search", fields.texts("search")?.into_iter().next()),
    };
    if url.as_ref().is_some_and(|url| !is_url(url)) {
        return Err(Fault::new(key, "expected a URL, such as https://deb.debian.org/debian"));
    }
    Ok(Mirror { architectures, url, key: SigningKey::read(&fields)? })
}

/// Sets `variable` to the first mirror for the machine's architecture, or else to the default one.
fn choice(variable: &str, mirrors: &[Mirror]) -> String {
    let arm = |pattern: &str, mirror: &Mirror| {
        format!("{pattern}) {variable}={} ;;\n", quote(mirror.url.as_deref().unwrap_or_default()))
    };
    let default = mirrors.iter().rfind(|mirror| mirror.architectures.iter().any(|name| name == "default"));
    let pattern = |mirror: &Mirror| Vec::from_iter(mirror.architectures.iter().map(|name| quote(name))).join(" | ");
    let arms = mirrors.iter().map(|mirror| arm(&pattern(mirror), mirror)).chain(default.map(|mirror| arm("*", mirror)));
    if mirrors.is_empty() { String::new() } else { format!("case $architecture in\n{}esac\n", String::from_iter(arms)) }
}

/// As a word of shell.
fn suite(node: &Node) -> Result<String, Fault> {
    let name = match node.read::<String>()? {
        name if ["updates", "backports", "security", "proposed"].contains(&name.as_str()) => format!("$RELEASE-{name}"),
        name if name == "release" => "$RELEASE".into(),
        name => name,
    };
    Text::parse(&name, None).map(|text| text.in_shell()).map_err(|cause| node.fault(cause))
}

/// The line of shell that writes it, to the file for its format.
fn sources_list(node: &Node) -> Result<String, Fault> {
    let text: String = node.read()?;
    if text.contains("{{") {
        return Err(node.fault("Jinja is not filled in here\nhelp: write $RELEASE, $PRIMARY and $SECURITY"));
    }
    let is_deb822 = text.lines().any(|line| line.starts_with("Types:"));
    let path = if is_deb822 { "\"/etc/apt/sources.list.d/$ID.sources\"" } else { "/etc/apt/sources.list" };
    let text = Text::parse(&text, None).map_err(|cause| node.fault(cause))?;
    Ok(format!("printf %s {} | replace_sources {path}\n", text.in_shell()))
}
