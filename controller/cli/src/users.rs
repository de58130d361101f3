//! `slipway user` and `slipway audit`.

use std::path::PathBuf;

use anyhow::{Context, Result};
use clap::{Args, Subcommand};
use serde_json::json;
use slipway_installation::directory::write_context;
use slipway_messages::values::Name;
use slipway_model::{
    api::{clusters, users},
    audit::Entry,
    role::UserRole,
};

use crate::{
    Session, bad_input,
    output::{remark, table},
};

#[derive(Subcommand)]
pub enum User {
    /// Make a user, and write a directory with their credentials and `nats` context
    Create {
        name: Name,
        #[arg(long)]
        role: UserRole,
        /// The directory to make [default: ./slipway-NAME]
        #[arg(long, value_name = "DIR")]
        out: Option<PathBuf>,
    },
    /// List the users
    List,
    /// Shut a user out, at once and for good; their tokens and queued scripts end, and their kubeconfigs stay valid
    Revoke { name: Name },
}

impl User {
    pub async fn run(self, session: &Session) -> Result<()> {
        let client = session.connect().await?;
        match self {
            Self::Create { name, role, out } => {
                let out = std::path::absolute(out.unwrap_or_else(|| format!("slipway-{name}").into()))?;
                std::os::unix::fs::DirBuilderExt::mode(&mut std::fs::DirBuilder::new(), 0o700)
                    .create(&out)
                    .map_err(|error| bad_input(format!("cannot make {}: {error}", out.display())))?;
                let key = nkeys::KeyPair::new_user();
                let access =
                    client.call(&users::Create { user: name.clone(), role, public_key: key.public_key() }).await;
                let access = access.inspect_err(|_| drop(std::fs::remove_dir(&out)))?;
                write_context(&access, &key, &out).with_context(|| format!("revoke {name}, and try again"))?;
                if !client.call(&clusters::List {}).await?.awaited_nodes.is_empty() {
                    remark("note: since the restore, only admin is admitted; `slipway status` says what is awaited");
                }
                let context = out.join("nats-context.json");
                session.output.print(&json!({"user": name, "role": role, "dir": out, "natsContext": context}), || {
                    let (role, out, context) = (role.as_str(), out.display(), context.display());
                    format!("Made the {role} {name}. Hand over {out}, and keep no copy.\n\n  export SLIPWAY_DIR={out} NATS_CONTEXT={context}")
                })
            }
            Self::List => {
                let listed = client.call(&users::List {}).await?;
                let row = |own: &users::Summary| {
                    [
                        own.user.to_string(),
                        own.role.as_str().into(),
                        own.created_at.map(|at| format!("{at:.0}")).unwrap_or_default(),
                    ]
                };
                session.output.print(&listed, || table(["USER", "ROLE", "CREATED"], listed.users.iter().map(row)))
            }
            Self::Revoke { name } => {
                let revoked = client.call(&users::Revoke { user: name }).await?;
                session.output.print(&revoked, || format!("Revoked {}.", revoked.user))
            }
        }
    }
}

#[derive(Args)]
pub struct Audit {
    /// Only the requests of this user
    #[arg(long)]
    user: Option<Name>,
    /// How many, at most 1000
    #[arg(short = 'n', long, default_value_t = users::DEFAULT_LIMIT)]
    limit: usize,
}

impl Audit {
    pub async fn run(self, session: &Session) -> Result<()> {
        let trail = session.connect().await?.call(&users::Audit { user: self.user, limit: Some(self.limit) }).await?;
        let row = |Entry { time, user, request, outcome, run, .. }: &Entry| {
            let request = run.as_ref().map_or(request.clone(), |run| format!("{request} ({run})"));
            [format!("{time:.0}"), user.to_string(), request, outcome.clone().unwrap_or("not known".into())]
        };
        session.output.print(&trail, || table(["TIME", "USER", "REQUEST", "OUTCOME"], trail.entries.iter().map(row)))
    }
}
