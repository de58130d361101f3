//! One signed call to Alibaba Cloud, and what its refusal says.

use std::{collections::BTreeMap, fmt};

use anyhow::{Context, Result, anyhow};
use reqwest::{Method, StatusCode};
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::Value;
use slipway_messages::{
    Problem,
    values::{first_line, printable},
};
use slipway_model::infrastructure::alibaba::{Alibaba, Product};
use uuid::Uuid;

use super::sign::{Signed, escape, sha256};
use crate::{
    Denied,
    http::{self, Answer},
};

/// ECS and VPC spell these with capitals, and ACK without.
#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub struct Refusal {
    #[serde(alias = "Code")]
    code: String,
    #[serde(alias = "Message")]
    message: String,
}

impl Refusal {
    /// Empty if the cloud gave none.
    pub fn code_of(error: &anyhow::Error) -> &str {
        error.downcast_ref::<Self>().map_or("", |refusal| &refusal.code)
    }
}

impl fmt::Display for Refusal {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}: {}", printable(&self.code), printable(first_line(&self.message)))
    }
}

impl std::error::Error for Refusal {}

pub struct Call<'a> {
    pub product: Product,
    pub action: &'a str,
    pub method: Method,
    pub path: &'a str,
    /// An object. A null in it is left out.
    pub query: &'a Value,
    pub body: Option<&'a Value>,
}

pub struct Client {
    pub settings: Alibaba,
    http: reqwest::blocking::Client,
}

impl Client {
    pub fn new(settings: &Alibaba) -> Result<Self> {
        Ok(Self { http: http::client(settings.ca.as_ref())?, settings: settings.clone() })
    }

    /// A call to ECS or VPC, which take all of it in the query.
    pub fn ask(&self, product: Product, action: &str, query: &Value) -> Result<Value> {
        self.call(&Call { product, action, method: Method::POST, path: "/", query, body: None })
    }

    pub fn call(&self, call: &Call) -> Result<Value> {
        let Call { product, action, path, .. } = *call;
        let Alibaba { region, endpoints, access_key_id, access_key_secret, .. } = &self.settings;
        let public = || format!("https://{}.{region}.aliyuncs.com", product.name());
        let endpoint = endpoints.get(product.name()).map_or_else(public, ToString::to_string);

        let mut pairs = BTreeMap::new();
        flatten("", call.query, &mut pairs);
        let query: Vec<_> = pairs.iter().map(|(name, value)| format!("{}={}", escape(name), escape(value))).collect();
        let query = query.join("&");
        let mut url = reqwest::Url::parse(&format!("{endpoint}{path}")).context("the endpoint is not a URL")?;
        url.set_query(Some(query.as_str()).filter(|query| !query.is_empty()));
        let body = call.body.map(Value::to_string).unwrap_or_default();

        let request = || {
            let mut headers = BTreeMap::from([
                ("host", url.authority().to_owned()),
                ("x-acs-action", action.into()),
                ("x-acs-content-sha256", sha256(body.as_bytes())),
                ("x-acs-date", format!("{:.0}", jiff::Timestamp::now())),
                ("x-acs-signature-nonce", Uuid::new_v4().simple().to_string()),
                ("x-acs-version", product.version().into()),
            ]);
            headers.extend(call.body.map(|_| ("content-type", "application/json; charset=utf-8".into())));
            let signed = Signed { method: call.method.as_str(), path, query: &query, headers: &headers };
            let authorization = signed.authorization(&access_key_id.line(), &access_key_secret.line());
            headers.extend([
                ("authorization", authorization),
                ("accept", "application/json".into()),
                ("content-length", body.len().to_string()),
            ]);
            let request = self.http.request(call.method.clone(), url.clone()).body(body.clone());
            Ok(headers.into_iter().fold(request, |request, (name, value)| request.header(name, value)))
        };
        let read =
            |answer: Answer| if answer.status.is_success() { answer.json() } else { Err(self.refusal(call, &answer)) };
        http::send(request, is_throttled).and_then(read).with_context(|| format!("Alibaba Cloud's {action} failed"))
    }

    fn refusal(&self, call: &Call, answer: &Answer) -> anyhow::Error {
        let Some(mut refusal) = answer.json::<Refusal>().ok().filter(|refusal| !refusal.code.is_empty()) else {
            return anyhow!("the answer was {}", answer.status);
        };
        // Its own words would quote the whole request, with the user data in it.
        if refusal.code.contains("Signature") || refusal.code.starts_with("InvalidAccessKeyId") {
            let error = anyhow!(Problem::new(printable(&refusal.code)).help("check accessKeyID and accessKeySecret"));
            // That one is about a single request, which has arrived twice.
            return if refusal.code == "SignatureNonceUsed" { error } else { error.context(Denied) };
        }
        let password = call.body.and_then(|body| body["scaling_group"]["login_password"].as_str());
        let key_id = self.settings.access_key_id.line();
        let secrets = [call.query["UserData"].as_str(), password, Some(key_id.as_str())];
        for secret in secrets.into_iter().flatten().filter(|secret| !secret.is_empty()) {
            refusal.message = refusal.message.replace(secret, "***").replace(&escape(secret), "***");
        }
        refusal.into()
    }
}

fn is_throttled(answer: &Answer) -> bool {
    let says_so = || answer.json::<Refusal>().is_ok_and(|refusal| refusal.code.contains("Throttling"));
    answer.status == StatusCode::TOO_MANY_REQUESTS || (!answer.status.is_success() && says_so())
}

/// `{"Tag": [{"Key": "a"}]}` becomes `Tag.1.Key=a`.
fn flatten(name: &str, value: &Value, pairs: &mut BTreeMap<String, String>) {
    let below = |part: &dyn fmt::Display| if name.is_empty() { part.to_string() } else { format!("{name}.{part}") };
    match value {
        Value::Null => {}
        Value::Object(fields) => fields.iter().for_each(|(key, field)| flatten(&below(key), field, pairs)),
        Value::Array(items) => items.iter().zip(1..).for_each(|(item, n)| flatten(&below(&n), item, pairs)),
        Value::String(text) => drop(pairs.insert(name.into(), text.clone())),
        plain => drop(pairs.insert(name.into(), plain.to_string())),
    }
}

/// The part of an answer at a JSON pointer. That it is absent is an error, lest a strange answer read as "none".
pub fn part<T: DeserializeOwned>(answer: &Value, pointer: &str) -> Result<T> {
    T::deserialize(answer.pointer(pointer).unwrap_or(&Value::Null))
        .with_context(|| format!("Alibaba Cloud's answer is not as expected at {pointer}"))
}
