//! Signed requests to the services, with their pages, jobs and refusals.

use std::{collections::BTreeSet, fmt, time::Duration};

use anyhow::{Context, Result, anyhow, bail, ensure};
use jiff::Timestamp;
use reqwest::{Method, StatusCode, Url, blocking::Client};
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::Value;
use slipway_messages::Problem;
use slipway_model::infrastructure::hcs::{Hcs, Service};

use super::signature::{self, Keys};
use crate::{
    Denied,
    http::{self, Answer, Task},
};

pub const PATIENCE: Duration = Duration::from_secs(30 * 60);

/// An answer that is not a success.
#[derive(Debug)]
pub struct Refusal {
    status: StatusCode,
    words: String,
}

impl Refusal {
    pub fn status(error: &anyhow::Error) -> Option<StatusCode> {
        error.downcast_ref::<Self>().map(|refusal| refusal.status)
    }
}

impl fmt::Display for Refusal {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "HCS answered {}{}{}", self.status, if self.words.is_empty() { "" } else { ": " }, self.words)?;
        match self.status {
            StatusCode::UNAUTHORIZED => f.write_str("\nhelp: check accessKey, secretKey, projectID and the clock"),
            _ => Ok(()),
        }
    }
}

impl std::error::Error for Refusal {}

/// What is known of a thing that has been made.
#[derive(Deserialize)]
pub struct Made {
    pub id: String,
}

pub struct Cloud {
    pub settings: Hcs,
    keys: Keys,
    client: Client,
}

impl Cloud {
    pub fn new(settings: &Hcs) -> Result<Self> {
        let (access, secret) = (settings.access_key.line(), settings.secret_key.line());
        let keys =
            Keys { access: access.trim().into(), secret: secret.trim().into(), project: settings.project_id.clone() };
        for (field, key) in [("accessKey", &keys.access), ("secretKey", &keys.secret)] {
            let is_word = !key.is_empty() && key.bytes().all(|byte| byte.is_ascii_graphic());
            ensure!(is_word, Problem::new(format!("{field}: expected one word")).help("see My Settings > Access Keys"));
        }
        Ok(Self { settings: settings.clone(), keys, client: http::client(settings.ca.as_ref()).context("ca")? })
    }

    fn endpoint(&self, service: Service) -> String {
        match self.settings.endpoints.get(service.name()) {
            Some(url) => url.to_string(),
            None if service == Service::Elb => self.endpoint(Service::Vpc),
            None => format!("https://{}.{}.{}", service.name(), self.settings.region, self.settings.domain),
        }
    }

    /// In `path`, `PROJECT` stands for the project's id.
    fn call(&self, method: Method, to: Service, path: &str, query: &[(&str, &str)], body: &str) -> Result<Answer> {
        let segments = path.split('/').map(|part| if part == "PROJECT" { &self.keys.project } else { part });
        let path = segments.map(signature::encode).collect::<Vec<_>>().join("/");
        let doing = || format!("{} {method} /{path}", to.name());
        let mut url = Url::parse(&format!("{}/{path}", self.endpoint(to))).with_context(doing)?;
        url.set_query(Some(signature::query(query)).filter(|query| !query.is_empty()).as_deref());
        let request = || {
            let request = self.client.request(method.clone(), url.clone()).body(body.to_owned());
            let headers = self.keys.headers(&method, &url, body, Timestamp::now());
            Ok(headers.into_iter().fold(request, |request, (name, value)| request.header(name, value)))
        };
        let is_throttled = |answer: &Answer| answer.status == StatusCode::TOO_MANY_REQUESTS;
        let answer = http::send(request, is_throttled).with_context(doing)?;
        if !answer.status.is_success() {
            let words = self.quote(&answer.json().unwrap_or_default());
            let error = anyhow!(Refusal { status: answer.status, words }).context(doing());
            return Err(if answer.status == StatusCode::UNAUTHORIZED { error.context(Denied) } else { error });
        }
        Ok(answer)
    }

    /// The codes and messages in an error or a failed job, each service having its own shape for them. They may
    /// repeat the access key, or the user data, which is one long word.
    fn quote(&self, said: &Value) -> String {
        let inner = said.as_object().into_iter().flat_map(|fields| fields.values());
        let parts =
            [said].into_iter().chain(inner).chain(said["entities"]["sub_jobs"].as_array().into_iter().flatten());
        let fields = ["error_code", "code", "error_msg", "message", "fail_reason"];
        let texts: Vec<_> = parts.flat_map(|part| fields.map(|field| part[field].as_str())).flatten().collect();
        let text = texts.join(" ").replace(&self.keys.secret, "<secret>").replace(&self.keys.access, "<secret>");
        let words = text.split(|c: char| c.is_whitespace() || c.is_control()).filter(|word| !word.is_empty());
        let is_encoded = |word: &str| word.split(|c: char| !c.is_ascii()).any(|run| run.len() > 100);
        words.take(100).map(|word| if is_encoded(word) { "<secret>" } else { word }).collect::<Vec<_>>().join(" ")
    }

    /// What the answer has under `key`.
    pub fn get<T: DeserializeOwned>(&self, service: Service, path: &str, key: &str) -> Result<T> {
        field(&self.call(Method::GET, service, path, &[], "")?, key)
    }

    pub fn post<T: DeserializeOwned>(&self, service: Service, path: &str, body: &Value, key: &str) -> Result<T> {
        field(&self.call(Method::POST, service, path, &[], &body.to_string())?, key)
    }

    /// Sends `fields` under `kind`, and gives the id of what that made.
    pub fn make(&self, service: Service, path: &str, kind: &str, fields: Value) -> Result<String> {
        Ok(self.post::<Made>(service, path, &serde_json::json!({kind: fields}), kind)?.id)
    }

    /// None if it was gone already.
    pub fn remove(&self, service: Service, path: &str) -> Result<Option<Answer>> {
        match self.call(Method::DELETE, service, path, &[], "") {
            Err(error) if Refusal::status(&error) == Some(StatusCode::NOT_FOUND) => Ok(None),
            answer => answer.map(Some),
        }
    }

    /// All pages. A short page is not taken for the last, since a service may have a lower limit of its own, or
    /// ignore paging. Filters may match loosely.
    pub fn list<T: DeserializeOwned>(
        &self,
        service: Service,
        path: &str,
        filters: &[(&str, &str)],
        key: &str,
    ) -> Result<Vec<T>> {
        let (mut seen, mut number) = (BTreeSet::new(), 1);
        http::pages(&format!("HCS's list of {key}"), |next: Option<(&str, String)>| {
            let mut query = [filters, &[("limit", "100")]].concat();
            query.extend(next.as_ref().map(|(name, value)| (*name, value.as_str())));
            let answer = self.call(Method::GET, service, path, &query, "")?;
            let ids = field::<Vec<Made>>(&answer, key)?.into_iter().map(|item| item.id);
            let (mut ids, items): (Vec<_>, Vec<T>) =
                ids.zip(field::<Vec<T>>(&answer, key)?).filter(|(id, _)| seen.insert(id.clone())).unzip();
            number += 1;
            // Servers alone are paged by number.
            let after = |last| if key == "servers" { ("offset", number.to_string()) } else { ("marker", last) };
            Ok((items, ids.pop().map(after)))
        })
    }

    pub fn await_job(&self, id: &str, what: &str) -> Result<()> {
        http::await_task(&format!("the job {id} to {what}"), PATIENCE, || {
            let job: Value = self.call(Method::GET, Service::Ecs, &format!("v1/PROJECT/jobs/{id}"), &[], "")?.json()?;
            Ok(match job["status"].as_str() {
                Some("SUCCESS") => Task::Done,
                Some("FAIL") => Task::Failed(self.quote(&job)),
                _ => Task::Running,
            })
        })
    }
}

/// A missing key is an error, so that a strange answer is never read as "there is none".
pub fn field<T: DeserializeOwned>(answer: &Answer, key: &str) -> Result<T> {
    let whole: Value = answer.json()?;
    let part = whole.get(key).ok_or_else(|| anyhow!("the answer is not as expected: it has no `{key}`"))?;
    let part = Answer { status: answer.status, headers: Default::default(), body: part.to_string().into() };
    part.json().with_context(|| format!("cannot read `{key}`"))
}

/// The one that has this name, if any has.
pub fn named<T>(what: &str, name: &str, all: Vec<T>, about: impl Fn(&T) -> [&String; 2]) -> Result<Option<T>> {
    let mut matching: Vec<_> = all.into_iter().filter(|item| about(item)[0] == name).collect();
    if matching.len() > 1 {
        let ids: Vec<_> = matching.iter().map(|item| about(item)[1].as_str()).collect();
        bail!(
            Problem::new(format!("{} {what}s are named {name:?}: {}", ids.len(), ids.join(", ")))
                .help("rename or delete all but one")
        );
    }
    Ok(matching.pop())
}
