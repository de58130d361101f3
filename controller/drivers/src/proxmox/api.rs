//! Proxmox's REST API: the token, forms, uploads and tasks.

use std::{
    collections::BTreeMap,
    fmt,
    sync::atomic::{AtomicUsize, Ordering::Relaxed},
    time::Duration,
};

use anyhow::{Context, Result, anyhow, ensure};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use reqwest::{
    Method, StatusCode,
    blocking::Client,
    header::{AUTHORIZATION, CONTENT_TYPE, HeaderValue},
};
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::Value;
use slipway_messages::{
    Problem,
    values::{digest, printable},
};
use slipway_model::infrastructure::proxmox::Proxmox;

use crate::{
    Denied,
    http::{self, Answer, Task},
};

/// A clone copies the template's whole disk.
pub const PATIENCE: Duration = Duration::from_secs(30 * 60);
const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.');

pub struct Api {
    client: Client,
    bases: Vec<String>,
    /// The one of them that is in use.
    current: AtomicUsize,
    token_id: String,
    secret: String,
    authorization: HeaderValue,
}

/// An answer other than success.
#[derive(Debug)]
pub struct Refusal {
    pub status: StatusCode,
    words: String,
}

impl fmt::Display for Refusal {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "Proxmox answered {}{}", self.status.as_u16(), self.words)
    }
}

impl std::error::Error for Refusal {}

#[derive(Deserialize)]
struct Envelope<T> {
    data: T,
}

#[derive(Deserialize)]
struct TaskStatus {
    status: String,
    exitstatus: Option<String>,
}

impl Api {
    pub fn new(settings: &Proxmox) -> Result<Self> {
        let endpoints = [&settings.endpoint].into_iter().chain(&settings.fallback_endpoints);
        let bases = Vec::from_iter(endpoints.map(|url| format!("{}/api2/json", url.to_string().trim_end_matches('/'))));
        ensure!(bases.iter().all(|url| url.starts_with("https:")), "the token would be sent unencrypted; use https");
        let (token_id, secret) = (settings.token_id.clone(), settings.token_secret.line());
        ensure!(
            !secret.is_empty() && secret.bytes().all(|b| b.is_ascii_graphic() && b != b'='),
            "tokenSecret: expected the token's secret alone, which is a UUID"
        );
        let mut authorization = HeaderValue::try_from(format!("PVEAPIToken={token_id}={secret}")).context("tokenID")?;
        authorization.set_sensitive(true);
        let client = http::client(settings.ca.as_ref()).context("ca")?;
        Ok(Self { client, bases, current: AtomicUsize::new(0), token_id, secret, authorization })
    }

    pub fn get<T: DeserializeOwned>(&self, path: &str, query: &[(&str, &str)]) -> Result<T> {
        self.ask(Method::GET, path, query).with_context(|| format!("cannot read {path}"))
    }

    /// Awaits only the answer.
    pub fn ask<T: DeserializeOwned>(&self, method: Method, path: &str, fields: &[(&str, &str)]) -> Result<T> {
        let pairs: Vec<_> = fields.iter().map(|(name, value)| format!("{name}={}", escape(value))).collect();
        let form = pairs.join("&");
        // Proxmox refuses a DELETE that has a body.
        match method {
            Method::POST | Method::PUT => {
                self.send(method, path, Some(("application/x-www-form-urlencoded", form.as_bytes())))
            }
            _ if form.is_empty() => self.send(method, path, None),
            _ => self.send(method, &format!("{path}?{form}"), None),
        }
    }

    /// Asks for a change, and awaits its task if it has one.
    pub fn change(&self, method: Method, path: &str, fields: &[(&str, &str)]) -> Result<()> {
        self.ask::<Option<String>>(method, path, fields)?.map_or(Ok(()), |task| self.await_task(&task))
    }

    /// Proxmox reads the parts only in this order, and replaces a file of that name.
    pub fn upload_iso(&self, path: &str, name: &str, image: &[u8]) -> Result<()> {
        let boundary = &digest(&image)[..40];
        let part = format!("--{boundary}\r\nContent-Disposition: form-data; name=");
        let head = format!(
            "{part}\"content\"\r\n\r\niso\r\n\
             {part}\"filename\"; filename=\"{name}\"\r\nContent-Type: application/octet-stream\r\n\r\n"
        );
        let body = [head.as_bytes(), image, format!("\r\n--{boundary}--\r\n").as_bytes()].concat();
        let kind = format!("multipart/form-data; boundary={boundary}");
        self.await_task(&self.send::<String>(Method::POST, path, Some((&kind, &body)))?)
    }

    /// Proxmox leaves out of its lists what a token may not see. So absence proves nothing without this.
    pub fn require(&self, privilege: &str, path: &str) -> Result<()> {
        let granted: BTreeMap<String, BTreeMap<String, Value>> = self.get("/access/permissions", &[("path", path)])?;
        ensure!(
            granted.get(path).is_some_and(|privileges| privileges.contains_key(privilege)),
            Problem::new(format!("the token {} lacks {privilege} on {path}", self.token_id))
                .help("grant it to the token and to its user; docs/proxmox.md lists what they need")
        );
        Ok(())
    }

    fn await_task(&self, id: &str) -> Result<()> {
        // An upload's task runs on the host that took the request, whichever host it was for.
        let host = id.split(':').nth(1).context("Proxmox gave a task's id that names no host")?;
        let (path, what) = (task_path(host, id) + "/status", format!("the task {}", printable(id)));
        http::await_task(&what, PATIENCE, || {
            let task: TaskStatus = self.get(&path, &[])?;
            Ok(match task.exitstatus.unwrap_or_default() {
                _ if task.status != "stopped" => Task::Running,
                outcome if outcome == "OK" || outcome.starts_with("WARNINGS: ") => Task::Done,
                outcome => Task::Failed(self.quote(&outcome)),
            })
        })
    }

    fn send<T: DeserializeOwned>(&self, method: Method, target: &str, body: Option<(&str, &[u8])>) -> Result<T> {
        let answer = self.deliver(&method, target, body)?;
        if answer.status == StatusCode::UNAUTHORIZED {
            let problem = Problem::new(format!("Proxmox does not take the token {}", self.token_id))
                .help("check `tokenID`, `tokenSecret`, and whether the token has expired");
            return Err(anyhow!(problem).context(Denied));
        }
        ensure!(answer.status.is_success(), self.refusal(&answer));
        Ok(answer.json::<Envelope<T>>()?.data)
    }

    /// To the first endpoint that takes a connection. A request that may have arrived is not sent to another.
    fn deliver(&self, method: &Method, target: &str, body: Option<(&str, &[u8])>) -> Result<Answer> {
        loop {
            let index = self.current.load(Relaxed);
            let request = || {
                let request = self.client.request(method.clone(), format!("{}{target}", self.bases[index]));
                let request = request.header(AUTHORIZATION, &self.authorization);
                Ok(match body {
                    Some((kind, bytes)) => request.header(CONTENT_TYPE, kind).body(bytes.to_vec()),
                    None => request,
                })
            };
            let is_unsent = |error: &anyhow::Error| error.downcast_ref().is_some_and(reqwest::Error::is_connect);
            // Proxmox does not throttle, but a proxy before it may.
            match http::send(request, |answer| answer.status == StatusCode::TOO_MANY_REQUESTS) {
                Err(error) if is_unsent(&error) && index + 1 < self.bases.len() => {
                    self.current.store(index + 1, Relaxed)
                }
                answer => return answer,
            }
        }
    }

    fn refusal(&self, answer: &Answer) -> Refusal {
        let body: Value = answer.json().unwrap_or_default();
        let fields = body["errors"].as_object().into_iter().flatten();
        let fields = fields.map(|(field, cause)| format!("{field}: {}", cause.as_str().unwrap_or_default()));
        let said = body["message"].as_str().map(String::from).into_iter().chain(fields);
        Refusal { status: answer.status, words: said.map(|text| format!(": {}", self.quote(&text))).collect() }
    }

    fn quote(&self, words: &str) -> String {
        printable(&words.replace(&self.secret, "<secret>").trim().replace('\n', " ")).chars().take(500).collect()
    }
}

pub fn escape(text: &str) -> String {
    utf8_percent_encode(text, ESCAPED).to_string()
}

pub fn host_path(host: &str) -> String {
    format!("/nodes/{}", escape(host))
}

pub fn task_path(host: &str, id: &str) -> String {
    format!("{}/tasks/{}", host_path(host), escape(id))
}
