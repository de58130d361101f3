//! Takes secrets out of text: those that the store holds, and what looks like one.

use std::sync::LazyLock;

use base64::{Engine, prelude::BASE64_STANDARD};
use regex_lite::Regex;
use serde_json::{Value, json};
use slipway_messages::{
    Problem,
    values::{Secret, shorten},
};
use slipway_model::records::Cluster;

const REMOVED: &str = "[removed]";
/// Anything shorter would match ordinary words.
const MIN_SECRET: usize = 6;
/// The fields under which a manifest or a cluster's keys may have a secret.
const SECRET_FIELDS: [&str; 14] = [
    "content",
    "password",
    "key",
    "secret",
    "http",
    "https",
    "script",
    "extraEnvs",
    "bundleKey",
    "serviceAccountKey",
    "preKubeadmCommands",
    "postKubeadmCommands",
    "authorization",
    "token",
];

/// The first group of each is kept.
static PATTERNS: LazyLock<Vec<Regex>> = LazyLock::new(|| {
    let patterns = [
        r"(?s)(-----BEGIN [A-Z ]*PRIVATE KEY-----).*?(?:-----END [A-Z ]*PRIVATE KEY-----|$)",
        r"(://)[^/\s:@]*:[^/\s]*@",
        r"(?i)(\b(?:bearer|basic) +)[A-Za-z0-9+/=._~-]{8,}",
        r#"(?i)((?:password|passwd|passphrase|secret|token|api[_-]?key|key-data)\\?"?(?:=|: *)\\?"?)[^\s"\\,]+"#,
        r"()eyJ[A-Za-z0-9_-]{8,}\.[A-Za-z0-9_-]{8,}\.[A-Za-z0-9_-]*",
    ];
    patterns.map(|pattern| Regex::new(pattern).expect("a pattern that the program spells")).into()
});

pub struct Scrubber {
    /// Longest first, so that no part of one is left.
    known: Vec<String>,
}

impl Scrubber {
    /// An error as operators may see it, with the advice that any of its causes has.
    pub fn problem(&self, error: &anyhow::Error) -> Problem {
        let Problem { cause, help } = crate::errors::problem_of(error);
        Problem { cause: shorten(&self.scrub(&cause), 2000), help: help.map(|help| self.scrub(&help)) }
    }

    pub fn of<'a>(clusters: impl Iterator<Item = &'a Cluster>) -> Self {
        Self::of_json(
            &clusters.map(|cluster| json!([cluster.spec, cluster.keys, cluster.rollout.maintenance])).collect(),
        )
    }

    pub fn of_secrets<'a>(secrets: impl Iterator<Item = &'a Secret>) -> Self {
        let spellings = secrets.flat_map(|secret| [secret.expose().into(), BASE64_STANDARD.encode(secret.expose())]);
        Self::of_json(&json!({"secret": spellings.collect::<Vec<_>>()}))
    }

    pub fn of_json(json: &Value) -> Self {
        let mut known = Vec::new();
        collect(json, false, &mut known);
        let in_json =
            known.iter().map(|secret| json!(secret).to_string()).map(|quoted| quoted[1..quoted.len() - 1].into());
        known.extend(in_json.collect::<Vec<String>>());
        known.sort_by(|a, b| (b.len(), b).cmp(&(a.len(), a)));
        known.dedup();
        Self { known }
    }

    pub fn scrub(&self, text: &str) -> String {
        // These first, since a pattern may take only the beginning of one.
        let text = self.known.iter().fold(text.to_owned(), |text, secret| {
            if text.contains(secret) { text.replace(secret, REMOVED) } else { text }
        });
        let replacement = format!("${{1}}{REMOVED}");
        PATTERNS.iter().fold(text, |text, pattern| pattern.replace_all(&text, &replacement).into())
    }
}

/// Each line of a secret text, and what is assigned in that line.
fn collect(json: &Value, is_secret: bool, known: &mut Vec<String>) {
    match json {
        Value::String(text) if is_secret => {
            let values = text
                .lines()
                .filter_map(|line| Some(line.split_once(['=', ':'])?.1.trim().trim_matches(['"', '\'', ','])));
            // A path is what a log is read for.
            let all = text.lines().map(str::trim).chain(values.filter(|value| !value.starts_with('/')));
            known.extend(all.filter(|secret| secret.len() >= MIN_SECRET).map(Into::into));
        }
        Value::Array(items) => items.iter().for_each(|item| collect(item, is_secret, known)),
        Value::Object(fields) => {
            for (name, value) in
                fields.iter().filter(|(name, _)| !["taints", "fromFile", "fromEnv"].contains(&name.as_str()))
            {
                collect(value, is_secret || SECRET_FIELDS.contains(&name.as_str()), known);
            }
        }
        _ => {}
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn removes_what_is_stored_and_what_looks_secret_and_keeps_the_rest() {
        let stored = json!({"files": [{"path": "/etc/app.env", "content": "A=hunter22\n"}], "luks": {"key": {"content": "open \"sesame"}}});
        let text = "read /etc/app.env: hunter22, password=open \\\"sesame\nGET https://me:p@ss@proxy:3128/x Bearer abcdefgh1234\n\
                    {\"password\":\"tiger\",\"n\":1} --token=abc.def\n-----BEGIN EC PRIVATE KEY-----\nMHcC\n-----END EC PRIVATE KEY-----\nend";
        let expected = "read /etc/app.env: [removed], password=[removed]\nGET https://[removed]proxy:3128/x Bearer [removed]\n\
                        {\"password\":\"[removed]\",\"n\":1} --token=[removed]\n-----BEGIN EC PRIVATE KEY-----[removed]\nend";
        assert_eq!(Scrubber::of_json(&stored).scrub(text), expected);
    }
}
