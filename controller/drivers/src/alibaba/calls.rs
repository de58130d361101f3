//! Calls to ECS and VPC that take more than one request: lists, changes that must wait their turn, and creation.

use std::time::{Duration, Instant};

use anyhow::{Result, bail, ensure};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use slipway_messages::{Problem, values::digest};
use slipway_model::infrastructure::{Owner, alibaba::Product};

use super::client::{Client, Refusal, part};
use crate::http::{counted_pages, pages, wait_for};

pub const PATIENCE: Duration = Duration::from_secs(600);
pub const OWNER_TAG: &str = "slipway.dev/owner";
/// How long a new thing may take to be listed.
const LAG: Duration = Duration::from_secs(60);
const MAX_TOKENS: u32 = 8;

/// How the codes begin that say that nothing was done, since something else is under way.
const BUSY: [&str; 14] = [
    "IdempotentProcessing",
    "IncorrectDiskStatus.Initializing",
    "IncorrectInstanceStatus.Initializing",
    "IncorrectRouteEntryStatus",
    "IncorrectStatus",
    "IncorrectVSwitchStatus",
    "InvalidOperation.Conflict",
    "InvalidStatus.RouteEntry",
    "LastTokenProcessing",
    "OperationConflict",
    "OperationDenied.OtherSubnetProcessing",
    "OperationFailed.IdempotentTokenProcessing",
    "SystemBusy",
    "TaskConflict",
];

/// Some names must begin with a letter, which those of clusters and hosts need not.
pub fn lettered(name: String) -> String {
    if name.starts_with(|first: char| first.is_ascii_alphabetic()) { name } else { format!("s-{name}") }
}

pub fn at_most_one<T>(mut all: Vec<T>, what: &str) -> Result<Option<T>> {
    ensure!(
        all.len() < 2,
        Problem::new(format!("{what} is there {} times", all.len())).help("rename or delete all but one")
    );
    Ok(all.pop())
}

impl Client {
    pub fn regional(&self, mut query: Value) -> Value {
        query["RegionId"] = json!(self.settings.region);
        query
    }

    pub fn tags(&self, owner: &Owner) -> Value {
        let theirs = self.settings.tags.iter().map(|(key, value)| json!({"Key": key, "Value": value}));
        theirs.chain([json!({"Key": OWNER_TAG, "Value": owner})]).collect()
    }

    /// All of a list whose pages have numbers.
    pub fn list<T: DeserializeOwned>(&self, product: Product, action: &str, query: Value, at: &str) -> Result<Vec<T>> {
        let mut query = self.regional(query);
        query["PageSize"] = 50.into();
        counted_pages(&format!("Alibaba Cloud's {action}"), |page| {
            query["PageNumber"] = page.number.into();
            let answer = self.ask(product, action, &query)?;
            Ok((part(&answer, at)?, part(&answer, "/TotalCount")?))
        })
    }

    /// All of a list of ECS's whose pages each name the next.
    pub fn follow<T: DeserializeOwned>(&self, action: &str, query: Value, at: &str) -> Result<Vec<T>> {
        let mut query = self.regional(query);
        query["MaxResults"] = 100.into();
        pages(&format!("Alibaba Cloud's {action}"), |token: Option<String>| {
            query["NextToken"] = json!(token);
            let answer = self.ask(Product::Ecs, action, &query)?;
            Ok((part(&answer, at)?, answer["NextToken"].as_str().filter(|next| !next.is_empty()).map(Into::into)))
        })
    }

    /// Asks again for as long as the cloud is busy with something else.
    pub fn change(&self, product: Product, action: &str, query: &Value) -> Result<()> {
        let began = Instant::now();
        let is_busy = |error: &anyhow::Error| BUSY.iter().any(|start| Refusal::code_of(error).starts_with(start));
        wait_for(action, PATIENCE, || match self.ask(product, action, query) {
            Err(error) if is_busy(&error) && began.elapsed() < PATIENCE / 2 => Ok(None),
            answer => answer.map(|_| Some(())),
        })
    }

    /// Has ECS make a thing that `look` did not find. Names are not unique and lists lag, so only the client token,
    /// which every process derives from `seed` alike, prevents a duplicate. A token that yields nothing was spent on a try
    /// that failed, or on a thing that is gone, and gives way to the next.
    pub fn make_once<T>(
        &self,
        action: &str,
        query: Value,
        seed: &str,
        look: impl Fn() -> Result<Option<T>>,
    ) -> Result<T> {
        let mut query = self.regional(query);
        for turn in 0..MAX_TOKENS {
            query["ClientToken"] = digest(&(action, seed, turn))[..32].into();
            match self.change(Product::Ecs, action, &query) {
                Err(error) if Refusal::code_of(&error) != "IdempotentParameterMismatch" => return Err(error),
                _ => {}
            }
            let began = Instant::now();
            let listed = || Ok(look()?.map(Some).or((began.elapsed() > LAG).then_some(None)));
            if let Some(made) = wait_for(action, PATIENCE, listed)? {
                return Ok(made);
            }
        }
        bail!("Alibaba Cloud took {action} {MAX_TOKENS} times, and lists nothing that it made")
    }
}
