//! FusionCompute's REST API: sessions, sites, pages and tasks.

use std::{
    sync::{Mutex, OnceLock, PoisonError},
    time::Duration,
};

use anyhow::{Context, Result, anyhow, bail, ensure};
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use reqwest::{
    Method, StatusCode,
    blocking::{Client, RequestBuilder},
    header::HeaderValue,
};
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::Value;
use slipway_messages::{Problem, values::printable};
use slipway_model::infrastructure::dcs::{Dcs, UserType};

use super::inventory::{Named, only};
use crate::{
    Denied,
    http::{self, Answer},
};

/// A clone copies the template's whole disk.
pub const PATIENCE: Duration = Duration::from_secs(30 * 60);
const SESSION: &str = "service/session";
const SESSION_EXPIRED: &str = "10000002";
const WRONG_PASSWORD: &str = "10100103";

pub struct Api {
    settings: Dcs,
    client: Client,
    token: Mutex<Option<HeaderValue>>,
    site: OnceLock<String>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Refusal {
    error_code: String,
    error_des: String,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Task {
    status: String,
    reason: Option<String>,
    reason_des: Option<String>,
}

impl Api {
    pub fn new(settings: &Dcs) -> Result<Self> {
        ensure!(
            settings.endpoint.parts().0 == "https",
            Problem::new("endpoint: the password would be sent unencrypted")
                .help("use https, and give `ca` if the CA is private")
        );
        let client = http::client(settings.ca.as_ref()).context("ca")?;
        Ok(Self { settings: settings.clone(), client, token: Mutex::default(), site: OnceLock::new() })
    }

    /// The URI of one of the site's collections.
    pub fn site(&self, collection: &str) -> Result<String> {
        if let Some(site) = self.site.get() {
            return Ok(format!("{site}/{collection}"));
        }
        let sites: Vec<Named> = self.list("service/sites", "sites", &[])?;
        let site = match &self.settings.site {
            Some(name) => only("site", name, sites, |site| site.name == *name || site.id() == name).context("site")?,
            None if sites.len() == 1 => sites[0].clone(),
            None => {
                let ids: Vec<_> = sites.iter().map(|site| printable(site.id())).collect();
                bail!(
                    Problem::new(format!("site: DCS has {} sites", ids.len()))
                        .help(format!("give one of {}", ids.join(", ")))
                )
            }
        };
        Ok(format!("{}/{collection}", self.site.get_or_init(|| site.uri)))
    }

    pub fn get<T: DeserializeOwned>(&self, uri: &str) -> Result<T> {
        decode(uri, self.send(Method::GET, uri, None)?)
    }

    /// A collection that comes whole.
    pub fn list<T: DeserializeOwned>(&self, uri: &str, key: &str, query: &[(&str, &str)]) -> Result<Vec<T>> {
        Ok(self.page(uri, key, query)?.0)
    }

    /// A collection that comes in pages.
    pub fn pages<T: DeserializeOwned>(&self, uri: &str, key: &str, query: &[(&str, &str)]) -> Result<Vec<T>> {
        http::counted_pages(&format!("DCS's list of {key}"), |page| {
            let offset = page.offset.to_string();
            let (items, total) = self.page(uri, key, &[query, &[("limit", "100"), ("offset", &offset)]].concat())?;
            Ok((items, total.unwrap_or_default() as usize))
        })
    }

    fn page<T: DeserializeOwned>(&self, uri: &str, key: &str, query: &[(&str, &str)]) -> Result<(Vec<T>, Option<u64>)> {
        let pairs =
            query.iter().map(|(name, value)| format!("{name}={}", utf8_percent_encode(value, NON_ALPHANUMERIC)));
        let target = format!("{uri}?{}", pairs.collect::<Vec<_>>().join("&"));
        let page = self.send(Method::GET, target.trim_end_matches('?'), None)?;
        let total = page["total"].as_u64();
        // An answer that is not understood must not pass for "there is none".
        match page.get(key) {
            Some(Value::Null) => Ok((Vec::new(), total)),
            Some(items) => Ok((decode(uri, items.clone())?, total)),
            None if total == Some(0) => Ok((Vec::new(), total)),
            None => bail!("the answer from {uri} has no `{key}`"),
        }
    }

    /// Asks for a change, and awaits its task if it has one.
    pub fn change(&self, method: Method, uri: &str, body: Option<&Value>) -> Result<()> {
        let accepted = self.send(method, uri, body)?;
        let Some(uri) = accepted["taskUri"].as_str().filter(|uri| !uri.is_empty()) else { return Ok(()) };
        let what = format!("task {}", printable(uri.rsplit('/').next().unwrap_or(uri)));
        http::await_task(&what, PATIENCE, || {
            let Task { status, reason, reason_des } = self.get(uri)?;
            Ok(match status.as_str() {
                "success" => http::Task::Done,
                "failed" => {
                    http::Task::Failed(self.quote(&reason.unwrap_or_default(), &reason_des.unwrap_or_default()))
                }
                _ => http::Task::Running,
            })
        })
    }

    /// Awaits only the answer.
    pub fn send(&self, method: Method, uri: &str, body: Option<&Value>) -> Result<Value> {
        let attempt = |token: &HeaderValue| {
            let request = || {
                let request = self.request(method.clone(), uri).header("X-Auth-Token", token);
                Ok(request.body(body.map(Value::to_string).unwrap_or_default()))
            };
            // A gateway may also answer 503 to a change that it has passed on.
            let is_unavailable = |answer: &Answer| answer.status == StatusCode::SERVICE_UNAVAILABLE;
            http::send(request, |answer| is_throttled(answer) || (method == Method::GET && is_unavailable(answer)))
        };
        let token = self.session(None)?;
        let mut answer = attempt(&token)?;
        if answer.status == StatusCode::UNAUTHORIZED || refusal(&answer).error_code == SESSION_EXPIRED {
            answer = attempt(&self.session(Some(&token))?)?;
        }
        if !answer.status.is_success() {
            return Err(self.refused(&answer).context(format!("{method} {}", uri.split('?').next().unwrap_or(uri))));
        }
        if answer.body.is_empty() { Ok(Value::Null) } else { answer.json() }
    }

    /// Threads that find the same token expired log in once between them.
    pub fn session(&self, expired: Option<&HeaderValue>) -> Result<HeaderValue> {
        let mut token = self.token.lock().unwrap_or_else(PoisonError::into_inner);
        match &*token {
            Some(token) if Some(token) != expired => Ok(token.clone()),
            _ => Ok(token.insert(self.log_in()?).clone()),
        }
    }

    fn log_in(&self) -> Result<HeaderValue> {
        let Dcs { user, password, user_type, .. } = &self.settings;
        let mut key = HeaderValue::from_bytes(password.line().as_bytes()).context("password: is not one line")?;
        key.set_sensitive(true);
        let kind = match user_type {
            UserType::Portal => "0",
            UserType::Domain => "1",
            UserType::Local => "2",
        };
        let request = || {
            let request = self.request(Method::POST, SESSION).body("");
            let request =
                request.header("X-Auth-User", user).header("X-Auth-Key", &key).header("X-Auth-UserType", kind);
            // Both say that the key is not hashed. The second is how older releases spell it.
            Ok(request.header("X-ENCRYPT-ALGORITHM", "1").header("X-ENCRIPT-ALGORITHM", "1"))
        };
        let answer = http::send(request, is_throttled)?;
        if let Some(mut token) = answer.headers.get("X-Auth-Token").cloned()
            && answer.status.is_success()
        {
            token.set_sensitive(true);
            return Ok(token);
        }
        let code = refusal(&answer).error_code;
        let help = match code.as_str() {
            WRONG_PASSWORD => "check `user`, `password` and `userType`",
            _ => "check that `endpoint` is the API, on port 7443, and that the account is not locked",
        };
        let error =
            anyhow!(Problem::new(format!("cannot log in to DCS as {user}: {}", self.refused(&answer))).help(help));
        // No source has the codes for an account that is locked or has expired.
        let is_turned_away = answer.status.is_client_error() && !is_throttled(&answer) && !code.is_empty();
        Err(if code == WRONG_PASSWORD || is_turned_away { error.context(Denied) } else { error })
    }

    fn request(&self, method: Method, uri: &str) -> RequestBuilder {
        // DCS names most URIs. The slash keeps them on its own host.
        self.client
            .request(method, format!("{}/{}", self.settings.endpoint, uri.trim_start_matches('/')))
            .header("Accept", "application/json;charset=UTF-8")
            .header("Accept-Language", "en_US")
            .header("Content-Type", "application/json;charset=UTF-8")
    }

    fn refused(&self, answer: &Answer) -> anyhow::Error {
        match refusal(answer) {
            Refusal { error_code, .. } if error_code.is_empty() => anyhow!("DCS answered {}", answer.status),
            said => anyhow!("DCS answered {}: {}", answer.status, self.quote(&said.error_code, &said.error_des)),
        }
    }

    /// DCS may repeat what it was sent.
    fn quote(&self, code: &str, words: &str) -> String {
        let shared = self.settings.iso_share.iter().flat_map(|share| &share.password);
        let secrets = shared.chain([&self.settings.password]).map(|source| source.line());
        let hide = |words: String, secret: String| words.replace(&secret, "<secret>");
        printable(&format!("{} ({code})", secrets.filter(|secret| !secret.is_empty()).fold(words.into(), hide)))
    }
}

impl Drop for Api {
    /// A session that is not closed lives on for many minutes, so failing to close it does no lasting harm.
    fn drop(&mut self) {
        if let Some(token) = self.token.get_mut().ok().and_then(Option::take) {
            let request = self.request(Method::DELETE, SESSION).header("X-Auth-Token", token);
            request.timeout(Duration::from_secs(2)).send().ok();
        }
    }
}

fn is_throttled(answer: &Answer) -> bool {
    answer.status == StatusCode::TOO_MANY_REQUESTS
}

fn refusal(answer: &Answer) -> Refusal {
    answer.json().ok().and_then(|said| decode("", said).ok()).unwrap_or_default()
}

/// DCS gives null for any field that has no value, a list or a flag too.
fn decode<T: DeserializeOwned>(uri: &str, mut value: Value) -> Result<T> {
    fn drop_nulls(value: &mut Value) {
        match value {
            Value::Array(items) => items.iter_mut().for_each(drop_nulls),
            Value::Object(fields) => {
                fields.retain(|_, field| !field.is_null());
                fields.values_mut().for_each(drop_nulls);
            }
            _ => {}
        }
    }
    drop_nulls(&mut value);
    let answer = Answer { status: StatusCode::OK, headers: Default::default(), body: value.to_string().into() };
    answer.json().with_context(|| format!("GET {uri}"))
}
