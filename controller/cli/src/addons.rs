//! `slipway addon`.

use std::{
    collections::HashMap,
    path::{Path, PathBuf},
    time::{Duration, Instant},
};

use anyhow::{Result, bail};
use clap::{Args, Subcommand};
use serde_json::{Value, json};
use slipway_messages::{
    document::{self, Node},
    values::{Name, Period, Source, shorten},
};
use slipway_model::{
    addons::Selection,
    api::addons::{Check, Install, List, Listing, Remove, Summary},
    manifest::{self, Settings},
    records::addons::State,
};

use crate::{
    Session, bad_input,
    client::{Client, SHORT_PATIENCE},
    consent::confirm_by_name,
    files::{self, read_file},
    output::{Output, gist, remark, say, table},
};

const INTERVAL: Duration = Duration::from_millis(300);

#[derive(Args)]
pub struct Which {
    /// [default: the only one]
    #[arg(short, long)]
    cluster: Option<Name>,
}

#[derive(Args)]
pub struct Waiting {
    /// How long each may take [default: the add-on's own]
    #[arg(long)]
    timeout: Option<Period>,
    /// Return once the controller has stored the order
    #[arg(long)]
    no_wait: bool,
}

#[derive(Subcommand)]
pub enum Addon {
    /// List the catalogue, and the state of a cluster's add-ons; this needs no controller
    List(Which),
    /// Run add-ons' checks, and wait for those that are installed to pass
    Check {
        /// [default: those that --all would install]
        names: Vec<Name>,
        #[command(flatten)]
        which: Which,
        /// How long to wait out a slow start
        #[arg(long, default_value_t = Period::seconds(60))]
        timeout: Period,
    },
    /// Install or update add-ons, after those that they depend on
    Install(Installing),
    /// Remove add-ons, and keep their CRDs, volume claims and namespaces
    Remove {
        #[arg(required = true)]
        names: Vec<Name>,
        #[command(flatten)]
        which: Which,
        /// Delete those too, with all that is in them
        #[arg(long)]
        delete_data: bool,
        /// Do not ask for the cluster's name before deleting data
        #[arg(short, long)]
        yes: bool,
        #[command(flatten)]
        waiting: Waiting,
    },
    /// Check an add-on's file, with no controller
    Validate {
        #[arg(short, long)]
        file: PathBuf,
    },
    /// Print the JSON Schema of an add-on's file, for editors
    Schema,
}

#[derive(Args)]
pub struct Installing {
    #[arg(required_unless_present_any = ["files", "all"])]
    names: Vec<Name>,
    /// An add-on's file; may be repeated
    #[arg(short, long = "file", value_name = "FILE")]
    files: Vec<PathBuf>,
    /// The catalogue's standard add-ons, and all that the cluster has
    #[arg(long)]
    all: bool,
    #[command(flatten)]
    which: Which,
    /// One of its values; may be repeated. Earlier ones stay, and KEY=null puts back a default
    #[arg(long, value_name = "KEY=VALUE", value_parser = pair)]
    set: Vec<(String, String)>,
    /// A YAML file of its values
    #[arg(long, value_name = "FILE")]
    values: Option<PathBuf>,
    /// A YAML file of values for its chart
    #[arg(long, value_name = "FILE")]
    chart_values: Option<PathBuf>,
    /// A file that holds one of its secrets; may be repeated
    #[arg(long = "secret", value_name = "KEY=FILE", value_parser = pair)]
    secrets: Vec<(String, String)>,
    /// Make objects that something else has installed the add-on's own
    #[arg(long)]
    take_over: bool,
    #[command(flatten)]
    waiting: Waiting,
}

fn pair(text: &str) -> Result<(String, String), &'static str> {
    text.split_once('=').map(|(key, value)| (key.into(), value.into())).ok_or("it has no `=`")
}

fn load(path: &Path) -> Result<slipway_model::addons::Addon> {
    files::addon::load(path).map_err(|lines| bad_input(lines.join("\nerror: ")))
}

fn read_settings(path: Option<&Path>) -> Result<Settings> {
    let Some(path) = path else { return Ok(Settings::new()) };
    let tree = document::decode(&read_file(path).map_err(bad_input)?).and_then(|text| Node::parse(&text));
    tree.and_then(|tree| tree.read()).map_err(|fault| bad_input(fault.in_file(path.display())))
}

impl Installing {
    fn selections(&self) -> Result<Vec<Selection>> {
        let mut selections: Vec<_> = self.names.iter().cloned().map(Selection::named).collect();
        for file in &self.files {
            selections.push(Selection { definition: Some(load(file)?), ..Selection::default() });
        }
        match &mut selections[..] {
            [only] => {
                (only.values, only.chart_values) =
                    (read_settings(self.values.as_deref())?, read_settings(self.chart_values.as_deref())?);
                let value = |text: &String| if text == "null" { Value::Null } else { json!(text) };
                only.values.extend(self.set.iter().map(|(key, text)| (key.clone(), value(text))));
                for (key, file) in &self.secrets {
                    // The word is not shown, since it may be the secret itself.
                    let unread = |_| bad_input(format!("--secret {key}: cannot read that file"));
                    let content = Some(read_file(Path::new(file)).map_err(unread)?.into());
                    only.secrets.insert(key.clone(), Source { content, from_file: None, from_env: None });
                }
            }
            _ if self.set.is_empty()
                && self.secrets.is_empty()
                && self.values.is_none()
                && self.chart_values.is_none() => {}
            _ => return Err(bad_input("values and secrets are for one add-on at a time")),
        }
        selections.iter_mut().for_each(files::addon::take_environment);
        Ok(selections)
    }
}

impl Addon {
    pub async fn run(self, session: &Session) -> Result<()> {
        let output = session.output;
        match self {
            Self::Schema => Output::Json.print(&manifest::schema::<slipway_model::addons::Addon>(), String::new),
            Self::Validate { file } => {
                let addon = load(&file)?;
                let (name, digest) = (&addon.metadata.name, slipway_messages::values::digest(&addon));
                output.print(&json!({"valid": true, "addon": name, "digest": digest}), || {
                    format!("Valid: add-on {name}.")
                })
            }
            Self::List(Which { cluster }) => {
                let listing = list(session, cluster).await?;
                output.print(&listing, || describe(&listing))
            }
            Self::Check { names, which, timeout } => {
                let (client, began) = (session.connect().await?, Instant::now());
                let request = Check { cluster: which.cluster, addons: names.into_iter().collect() };
                let listing = loop {
                    let listing = client.call_within(&request, Duration::from_secs(300)).await?;
                    let may_recover =
                        listing.addons.iter().any(|addon| addon.state.is_busy() || addon.state == State::Failed);
                    if !may_recover || began.elapsed() > timeout.duration() {
                        break listing;
                    }
                    tokio::time::sleep(INTERVAL * 6).await;
                };
                output.print(&listing, || describe(&listing))?;
                ensure_all(&listing, |state| {
                    state.is_good() || (state == State::NotInstalled && request.addons.is_empty())
                })
            }
            Self::Install(installing) => {
                let (addons, client) = (installing.selections()?, session.connect().await?);
                let Installing { which: Which { cluster }, all, take_over, waiting, .. } = installing;
                let ordered =
                    client.call(&Install { cluster, addons, all, take_over, timeout: waiting.timeout }).await?;
                waiting.to_its_end(&client, ordered, output).await
            }
            Self::Remove { names, which, delete_data, yes, waiting } => {
                let client = session.connect().await?;
                let cluster = client.call(&List { cluster: which.cluster }).await?.cluster;
                if let Some(cluster) = cluster.as_ref()
                    && delete_data
                {
                    confirm_by_name(
                        yes,
                        "This deletes their CRDs, volume claims and namespaces, with all that is in them.",
                        cluster,
                    )?;
                }
                let ordered =
                    client.call(&Remove { cluster, addons: names, delete_data, timeout: waiting.timeout }).await?;
                waiting.to_its_end(&client, ordered, output).await
            }
        }
    }
}

async fn list(session: &Session, cluster: Option<Name>) -> Result<Listing> {
    let is_named = cluster.is_some();
    match async { session.connect().await?.call_within(&List { cluster }, SHORT_PATIENCE).await }.await {
        Err(error) if !is_named => {
            if session.directory.context_file().exists() {
                remark(&format!("warning: this is only the catalogue: {}", gist(&error.to_string())));
            }
            Ok(slipway_addons::listing(None, &Default::default()))
        }
        other => other,
    }
}

fn describe(listing: &Listing) -> String {
    let all = listing.addons.iter();
    if listing.cluster.is_none() {
        let row = |own: &Summary| {
            let needed: Vec<_> = own.depends_on.iter().map(Name::as_str).collect();
            [own.name.to_string(), own.version.clone(), needed.join(","), own.description.clone()]
        };
        return table(["ADD-ON", "VERSION", "DEPENDS ON", "DESCRIPTION"], all.map(row));
    }
    let row = |own: &Summary| {
        let detail = if own.message.is_empty() { &own.description } else { &own.message };
        [own.name.to_string(), own.version.clone(), format!("{:?}", own.state), gist(detail)]
    };
    table(["ADD-ON", "VERSION", "STATE", "DETAIL"], all.map(row))
}

fn ensure_all(listing: &Listing, is_fine: impl Fn(State) -> bool) -> Result<()> {
    let failed = listing.addons.iter().filter(|addon| !is_fine(addon.state));
    let failed: Vec<String> =
        failed.map(|addon| format!("{}: {:?}: {}", addon.name, addon.state, addon.message)).collect();
    if failed.is_empty() { Ok(()) } else { bail!("{}", failed.join("\nerror: ")) }
}

pub fn ensure_none_failed(listing: &Listing) -> Result<()> {
    ensure_all(listing, |state| !matches!(state, State::Failed | State::Skipped))
}

impl Waiting {
    async fn to_its_end(&self, client: &Client, ordered: Listing, output: Output) -> Result<()> {
        let (Some(cluster), false) = (&ordered.cluster, self.no_wait) else {
            return output.print(&ordered, || "Follow it with `slipway addon list`.".into());
        };
        let names: Vec<Name> = ordered.addons.iter().map(|addon| addon.name.clone()).collect();
        let listing = follow(client, cluster, &names, output).await?;
        if output == Output::Json {
            output.print(&listing, String::new)?;
        }
        ensure_none_failed(&listing)
    }
}

/// Until none of them is busy.
pub async fn follow(client: &Client, cluster: &Name, names: &[Name], output: Output) -> Result<Listing> {
    let (began, mut said) = (Instant::now(), HashMap::new());
    let width = names.iter().map(|name| name.as_str().len()).max().unwrap_or(0);
    loop {
        let mut listing = client.poll(&List { cluster: Some(cluster.clone()) }).await?;
        listing.addons.retain(|addon| names.contains(&addon.name));
        if output == Output::Text {
            for name in names.iter() {
                let line = match listing
                    .addons
                    .iter()
                    .find(|addon| addon.name == *name && addon.state != State::NotInstalled)
                {
                    Some(own) if own.message.is_empty() => continue,
                    Some(own) => {
                        format!("{:?}: {}", own.state, shorten(slipway_messages::values::first_line(&own.message), 200))
                    }
                    None => "Removed".into(),
                };
                if said.insert(name, line.clone()).as_ref() != Some(&line) {
                    say(&format!("{:>4}s  {:width$}  {line}", began.elapsed().as_secs(), name.as_str()));
                }
            }
        }
        if !listing.addons.iter().any(|addon| addon.state.is_busy()) {
            return Ok(listing);
        }
        tokio::time::sleep(INTERVAL).await;
    }
}
