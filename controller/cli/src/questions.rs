//! `slipway ping`, `doctor` and `compare`, which ask agents directly and change nothing.

use std::{collections::BTreeMap, io::Read, path::PathBuf};

use anyhow::{Result, ensure};
use clap::Args;
use futures::StreamExt;
use serde::{Serialize, de::DeserializeOwned};
use serde_json::json;
use slipway_messages::{
    document::MAX_BYTES,
    query::{Answer, Checked, CompareRequest, Compared, Pong, Refusal},
    sealed::MAX_MESSAGE,
    subject,
    userdata::{self, HostVariables},
    values::{NodeName, Period},
};
use slipway_model::manifest::{Key, LabelValue, Labels};
use tokio::time::{Instant, timeout_at};

use crate::{Session, bad_input, client::Client, label, output::remark};

#[derive(Args)]
pub struct Targets {
    /// A node, by name; may be repeated [default: every node]
    #[arg(short, long = "node", value_name = "NAME", value_delimiter = ',')]
    pub nodes: Vec<NodeName>,
    /// The nodes with these labels
    #[arg(short = 'l', long, value_name = "KEY=VALUE", value_parser = label, value_delimiter = ',', conflicts_with = "nodes")]
    selector: Vec<(Key, LabelValue)>,
}

impl Targets {
    pub fn selector(&self) -> Labels {
        self.selector.iter().cloned().collect()
    }

    async fn names(&self, client: &Client) -> Result<Vec<NodeName>> {
        let names = if self.nodes.is_empty() { client.names(&self.selector()).await? } else { self.nodes.clone() };
        ensure!(!names.is_empty(), "no enrolled node matches\nhelp: see `slipway node list`");
        Ok(names)
    }
}

#[derive(Args)]
pub struct Ping {
    #[command(flatten)]
    targets: Targets,
    /// How long to wait for an agent that is connected
    #[arg(long, default_value_t = Period::seconds(5))]
    timeout: Period,
}

/// For each node, its answer or why there is none.
type Answers<T> = BTreeMap<NodeName, Result<T, String>>;

impl Ping {
    pub async fn run(self, session: &Session) -> Result<()> {
        let (client, deadline) = (session.connect().await?, Instant::now() + self.timeout.duration());
        let answers = match self.targets.nodes.is_empty() && self.targets.selector.is_empty() {
            true => ping_all(&client, &self.targets, deadline).await?,
            false => ask_each(&client, self.targets.names(&client).await?, "ping", Vec::new(), deadline).await?,
        };
        let failed =
            print(session, &answers, |_, _| String::new(), |count| format!("{count} of {} answered.", answers.len()))?;
        ensure!(failed == 0, "{failed} node(s) did not answer");
        Ok(())
    }
}

/// One message for all, while the controller is asked who should answer.
async fn ping_all(client: &Client, targets: &Targets, deadline: Instant) -> Result<Answers<Pong>> {
    let inbox = client.inbox_for_nodes();
    let mut replies = client.nats.subscribe(inbox.clone()).await?;
    client.nats.publish_with_reply(subject::all("ping"), inbox, Default::default()).await?;
    let mut answers: Answers<Pong> =
        targets.names(client).await?.into_iter().map(|name| (name, Err(SILENT.into()))).collect();
    let mut missing = answers.len();
    while missing > 0
        && let Ok(Some(reply)) = timeout_at(deadline, replies.next()).await
    {
        if let Ok(Answer { node, body }) = serde_json::from_slice(&reply.payload)
            && let Some(answer @ Err(_)) = answers.get_mut(&node)
        {
            (*answer, missing) = (Ok(body), missing - 1);
        }
    }
    Ok(answers)
}

const SILENT: &str = "no answer";

/// Each on its own subject, so that no node sees a question that is not for it, or answers for another.
async fn ask_each<T: DeserializeOwned>(
    client: &Client,
    names: Vec<NodeName>,
    verb: &str,
    body: Vec<u8>,
    deadline: Instant,
) -> Result<Answers<T>> {
    let body = &body;
    let ask = async |name: NodeName| {
        let request =
            async_nats::Request::new().inbox(client.inbox_for_nodes()).payload(body.clone().into()).timeout(None);
        let answer = match timeout_at(deadline, client.nats.send_request(subject::node(&name, verb), request)).await {
            Ok(Ok(reply)) => match serde_json::from_slice::<Refusal>(&reply.payload) {
                Ok(refusal) => Err(refusal.error.message),
                Err(_) => serde_json::from_slice(&reply.payload).map_err(|_| "its answer cannot be read".into()),
            },
            Ok(Err(_)) => Err("not connected".into()),
            Err(_) => Err(SILENT.into()),
        };
        (name, answer)
    };
    client.unless_denied(verb, futures::stream::iter(names).map(ask).buffer_unordered(1000).collect()).await
}

/// Gives how many did not answer.
fn print<T: Serialize>(
    session: &Session,
    answers: &Answers<T>,
    lines: impl Fn(&NodeName, &T) -> String,
    summary: impl Fn(usize) -> String,
) -> Result<usize> {
    #[derive(Serialize)]
    struct Row<'a, T> {
        node: &'a NodeName,
        #[serde(flatten)]
        answer: Option<&'a T>,
        #[serde(skip_serializing_if = "Option::is_none")]
        error: Option<&'a String>,
    }
    let rows =
        answers.iter().map(|(node, answer)| Row { node, answer: answer.as_ref().ok(), error: answer.as_ref().err() });
    let failed = answers.values().filter(|answer| answer.is_err()).count();
    session.output.print(&BTreeMap::from([("nodes", rows.collect::<Vec<_>>())]), || {
        let line = |(node, answer): (_, &Result<T, _>)| {
            answer.as_ref().map_or_else(|why| format!("{node}: {why}\n"), |answer| lines(node, answer))
        };
        answers.iter().map(line).chain([summary(answers.len() - failed)]).collect()
    })?;
    Ok(failed)
}

#[derive(Args)]
pub struct Doctor {
    /// [default: every node]
    #[arg(value_name = "NODE")]
    nodes: Vec<NodeName>,
    /// The nodes with these labels
    #[arg(short = 'l', long, value_name = "KEY=VALUE", value_parser = label, value_delimiter = ',', conflicts_with = "nodes")]
    selector: Vec<(Key, LabelValue)>,
    /// How long to wait for an agent that is connected
    #[arg(long, default_value_t = Period::seconds(30))]
    timeout: Period,
}

impl Doctor {
    pub async fn run(self, session: &Session) -> Result<()> {
        let (client, targets) = (session.connect().await?, Targets { nodes: self.nodes, selector: self.selector });
        let (names, deadline) = (targets.names(&client).await?, Instant::now() + self.timeout.duration());
        let mut answers: Answers<Checked> =
            ask_each(&client, names, "check", br#"{"check":"reboot"}"#.into(), deadline).await?;
        for why in answers
            .values_mut()
            .filter_map(|answer| answer.as_mut().err())
            .filter(|why| why.contains("unknown variant"))
        {
            *why = "its agent is too old for this; run `slipway agent upgrade`".into();
        }
        let well = answers.values().flatten().filter(|answer| answer.passed).count();
        let lines = |node: &NodeName, answer: &Checked| {
            let faults = answer.checks.iter().flat_map(|check| &check.faults).map(|fault| format!("{node}: {fault}\n"));
            let warnings = answer.checks.iter().flat_map(|check| &check.warnings);
            faults.chain(warnings.map(|warning| format!("{node}: warning: {warning}\n"))).collect()
        };
        print(session, &answers, lines, |_| format!("{well} of {} would come back from a reboot.", answers.len()))?;
        ensure!(well == answers.len(), "{} node(s) would not, or did not answer", answers.len() - well);
        Ok(())
    }
}

#[derive(Args)]
pub struct Compare {
    /// Only its files, directories and links can be compared
    #[arg(short, long)]
    file: PathBuf,
    #[command(flatten)]
    targets: Targets,
    /// How long to wait for an agent that is connected
    #[arg(long, default_value_t = Period::seconds(30))]
    timeout: Period,
}

impl Compare {
    fn request(&self) -> Result<Vec<u8>, String> {
        let (name, mut bytes) = (self.file.display(), Vec::new());
        let read =
            std::fs::File::open(&self.file).and_then(|file| file.take(MAX_BYTES as u64 + 1).read_to_end(&mut bytes));
        read.map_err(|error| format!("cannot read {name}: {error}"))?;
        if String::from_utf8_lossy(&bytes[..bytes.len().min(40)]).contains("template:") {
            return Err(format!("{name}:1: a template differs for each node, and cannot be compared"));
        }
        let nobody = || HostVariables { hostname: String::new(), address: None, instance_id: String::new() };
        let lowered = userdata::lower(&bytes, nobody, slipway_download::fetch_config)
            .map_err(|faults| faults.iter().map(|fault| fault.in_file(&name)).collect::<Vec<_>>().join("\nerror: "))?;
        lowered.warnings.iter().for_each(|warning| remark(&format!("warning: {}", warning.in_file(&name))));
        let request = CompareRequest { commands: lowered.commands };
        match (request.refusal(), json!(request).to_string()) {
            (Some(why), _) => Err(format!("{name}: {why}")),
            (None, body) if body.len() > MAX_MESSAGE => Err(format!("{name} passes the limit of 1000 KiB")),
            (None, body) => Ok(body.into()),
        }
    }

    pub async fn run(self, session: &Session) -> Result<()> {
        let (body, client) = (self.request().map_err(bad_input)?, session.connect().await?);
        let (names, deadline) = (self.targets.names(&client).await?, Instant::now() + self.timeout.duration());
        let answers: Answers<Compared> = ask_each(&client, names, "compare", body, deadline).await?;
        let same = answers.values().flatten().filter(|answer| answer.differences.is_empty()).count();
        let lines = |node: &NodeName, answer: &Compared| {
            answer.differences.iter().map(|found| format!("{node}: {}: {}\n", found.name, found.message)).collect()
        };
        print(session, &answers, lines, |_| format!("{same} of {} are as the file says.", answers.len()))?;
        ensure!(same == answers.len(), "{} node(s) differ or did not answer", answers.len() - same);
        Ok(())
    }
}
