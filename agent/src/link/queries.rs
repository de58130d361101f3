//! Answers read-only questions from operators, whether or not the controller is up.

use std::sync::Arc;

use anyhow::Result;
use async_nats::Message;
use futures::{StreamExt, stream};
use serde::Serialize;
use slipway_messages::{
    query::{
        Answer, CheckName, CheckRequest, Checked, CompareRequest, Compared, Error, Logs, LogsRequest, Pong, Refusal,
        Status, read_request,
    },
    subject,
};
use tokio::sync::Semaphore;

use crate::{checks, runner, service::Agent};

/// Questions that run programs are refused while this many are being answered.
const MAX_SLOW: usize = 4;
const MAX_LOG_LINES: u16 = 1000;

pub async fn answer_queries(agent: &Arc<Agent>) -> Result<()> {
    let (client, name) = (&agent.uplink.client, &agent.uplink.name);
    let mut questions =
        stream::select(client.subscribe(subject::node(name, "*")).await?, client.subscribe(subject::all("*")).await?);
    let slow = Arc::new(Semaphore::new(MAX_SLOW));
    while let Some(question) = questions.next().await {
        let is_asker = |reply: &async_nats::Subject| {
            ["_INBOX.user", subject::CONTROLLER_INBOX].iter().any(|inbox| subject::is_in_inbox(reply, inbox))
        };
        let Some(reply) = question.reply.clone().filter(is_asker) else { continue };
        let quick = match subject::verb_of(&question.subject) {
            "ping" => encode(agent, Ok(Pong { version: env!("CARGO_PKG_VERSION").into() })),
            "status" => {
                let report = agent.reporter.current().clone();
                encode(agent, Ok(Status { progress: report.progress, routes: report.routes }))
            }
            _ => match slow.clone().try_acquire_owned() {
                Err(_) => encode::<()>(agent, Err(Error::new(429, "too many questions at once; ask again"))),
                Ok(permit) => {
                    let agent = agent.clone();
                    tokio::spawn(async move {
                        let client = agent.uplink.client.clone();
                        let answer = tokio::task::spawn_blocking(move || answer_slowly(&agent, &question)).await;
                        drop(permit);
                        client.publish(reply, answer.unwrap_or_default().into()).await.ok();
                    });
                    continue;
                }
            },
        };
        client.publish(reply, quick.into()).await.ok();
    }
    Ok(())
}

fn answer_slowly(agent: &Agent, question: &Message) -> Vec<u8> {
    match subject::verb_of(&question.subject) {
        "facts" => {
            let facts = agent.facts();
            agent.reporter.update(|report| report.facts = facts.clone());
            encode(agent, Ok(facts))
        }
        "check" => encode(agent, check(agent, &question.payload)),
        "compare" => encode(agent, compare(agent, &question.payload)),
        "logs" => encode(agent, logs(agent, &question.payload)),
        other => encode::<()>(
            agent,
            Err(Error::new(404, format!("{other:?} is not one of ping, facts, check, compare, status, logs"))),
        ),
    }
}

fn encode<T: Serialize>(agent: &Agent, result: Result<T, Error>) -> Vec<u8> {
    let node = agent.uplink.name.clone();
    match result {
        Ok(body) => serde_json::to_vec(&Answer { node, body }),
        Err(error) => serde_json::to_vec(&Answer { node, body: Refusal { error } }),
    }
    .expect("answers have only text keys")
}

fn failed(error: anyhow::Error) -> Error {
    Error::new(500, format!("{error:#}"))
}

fn check(agent: &Agent, body: &[u8]) -> Result<Checked, Error> {
    let request: CheckRequest = read_request(body)?;
    let names = request
        .check
        .map_or(vec![CheckName::Virtualization, CheckName::Preflight, CheckName::Drift], |name| vec![name]);
    let commands = runner::assigned_commands(&agent.context.journal).map_err(failed)?;
    let checks: Vec<_> = names.into_iter().map(|name| agent.machine.check(name, &agent.context, &commands)).collect();
    Ok(Checked { passed: checks.iter().all(|check| check.passed), checks })
}

fn compare(agent: &Agent, body: &[u8]) -> Result<Compared, Error> {
    let request: CompareRequest = read_request(body)?;
    match request.refusal() {
        Some(why) => Err(Error::new(400, why)),
        None => Ok(Compared { differences: checks::differences(&agent.context, &request.commands, "") }),
    }
}

fn logs(agent: &Agent, body: &[u8]) -> Result<Logs, Error> {
    let request: LogsRequest = read_request(body)?;
    let (host, lines) = (&agent.context.host, request.lines.unwrap_or(50));
    if lines > MAX_LOG_LINES {
        return Err(Error::new(400, format!("the limit is {MAX_LOG_LINES} lines")));
    }
    if !host.runs_systemd() {
        return Err(Error::new(409, "this agent does not run under systemd, so its log is where it was started"));
    }
    let log = host
        .unit_log(request.unit.as_ref().map_or("slipway-agent.service", |unit| unit.as_str()), lines)
        .map_err(failed)?;
    Ok(Logs { lines: log.lines().map(Into::into).collect() })
}
