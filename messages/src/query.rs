//! The read-only questions that an agent answers, in plain JSON, with or without a controller.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{
    assignment::{Progress, RoutesState},
    command::Command,
    values::{NodeName, UnitName},
};

/// Every answer begins with the node that gave it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Answer<T> {
    pub node: NodeName,
    #[serde(flatten)]
    pub body: T,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Pong {
    pub version: String,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Status {
    #[serde(flatten)]
    pub progress: Progress,
    pub routes: RoutesState,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum CheckName {
    /// Can KVM be used?
    Virtualization,
    /// Could this machine join a cluster?
    Preflight,
    /// Is the machine as its assignment says?
    Drift,
    /// Would this node come back from a reboot?
    Reboot,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct CheckRequest {
    /// All but `reboot`, if unset.
    pub check: Option<CheckName>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Checked {
    pub passed: bool,
    pub checks: Vec<Check>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Check {
    pub name: CheckName,
    pub passed: bool,
    pub faults: Vec<Finding>,
    /// What may be a fault, and cannot be told from here.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub warnings: Vec<Finding>,
}

impl Check {
    pub fn new(name: CheckName, faults: Vec<Finding>) -> Self {
        Self { name, passed: faults.is_empty(), faults, warnings: Vec::new() }
    }
}

/// Asks what differs from these files, directories and links.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct CompareRequest {
    pub commands: Vec<Command>,
}

impl CompareRequest {
    /// The first command that cannot be compared by reading files alone.
    pub fn refusal(&self) -> Option<String> {
        let is_local = |command: &&Command| match command {
            Command::File(file) => file.source.is_none() && file.append_parts.is_empty(),
            other => matches!(other, Command::Directory(_) | Command::Link(_)),
        };
        let command = self.commands.iter().find(|command| !is_local(command))?;
        Some(format!("{command}: only directories, links, and files that are given whole can be compared"))
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Compared {
    pub differences: Vec<Finding>,
}

/// Something wrong with a node.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Finding {
    pub name: String,
    pub message: String,
    pub remedy: String,
}

impl Finding {
    pub fn new(name: impl Into<String>, message: impl Into<String>, remedy: impl Into<String>) -> Self {
        Self { name: name.into(), message: message.into(), remedy: remedy.into() }
    }
}

impl std::fmt::Display for Finding {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(f, "[{}] {}; {}", self.name, self.message, self.remedy)
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct LogsRequest {
    /// The agent's own, if unset.
    #[serde(default, deserialize_with = "unit_or_service")]
    pub unit: Option<UnitName>,
    pub lines: Option<u16>,
}

fn unit_or_service<'de, D: serde::Deserializer<'de>>(deserializer: D) -> Result<Option<UnitName>, D::Error> {
    let name = Option::<String>::deserialize(deserializer)?;
    name.map(|name| UnitName::or_service(&name).map_err(serde::de::Error::custom)).transpose()
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Logs {
    pub lines: Vec<String>,
}

/// The body of every refusal, from an agent or from the controller.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Refusal {
    pub error: Error,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Error {
    /// As in HTTP: 400 bad input, 404 no such thing, 409 not possible now, 500 failed.
    pub code: u16,
    pub message: String,
    /// For a manifest: what is wrong, field by field.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub faults: Vec<crate::document::Fault>,
}

impl std::fmt::Display for Error {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.write_str(&self.message)
    }
}

impl std::error::Error for Error {}

impl Error {
    pub fn new(code: u16, message: impl Into<String>) -> Self {
        Self { code, message: message.into(), faults: Vec::new() }
    }
}

/// Reads a request's body. An empty body is an empty object.
pub fn read_request<T: serde::de::DeserializeOwned>(body: &[u8]) -> Result<T, Error> {
    let body = if body.trim_ascii().is_empty() { b"{}" } else { body };
    let bad = |why: String| Error::new(400, format!("bad request: {why}"));
    if !body.trim_ascii().starts_with(b"{") {
        return Err(bad("expected a JSON object".into()));
    }
    let mut reader = serde_json::Deserializer::from_slice(body);
    let request = serde_path_to_error::deserialize(&mut reader).map_err(|error| {
        let (text, place) = (error.to_string(), format!(" at line 1 column {}", error.inner().column()));
        // The field's name says where a wrong value is, also to one who has filled in a form and never saw the JSON.
        bad(text.strip_suffix(&place).filter(|_| error.inner().is_data()).unwrap_or(&text).into())
    })?;
    reader.end().map_err(|error| bad(error.to_string()))?;
    Ok(request)
}
