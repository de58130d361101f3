//! `slipway api-token` and `slipway dashboard`.

use anyhow::Result;
use clap::Subcommand;
use slipway_messages::values::{Name, Period};
use slipway_model::api::sessions::{self, Summary};

use crate::{
    Session,
    output::{remark, table},
};

#[derive(Subcommand)]
pub enum ApiToken {
    /// Print a bearer token, with your own name and role
    Create {
        /// How long it is good for
        #[arg(long, default_value_t = sessions::DEFAULT_TTL)]
        ttl: Period,
    },
    /// List your tokens and dashboard sessions; an administrator sees everybody's
    List,
    /// End one at once
    Revoke { id: Name },
}

impl ApiToken {
    pub async fn run(self, session: &Session) -> Result<()> {
        let client = session.connect().await?;
        match self {
            Self::Create { ttl } => {
                let issued = client.call(&sessions::Create { ttl: Some(ttl) }).await?;
                session.output.print(&issued, || issued.token.expose().into())
            }
            Self::List => {
                let mut listed = client.call(&sessions::List { after: None }).await?;
                while let after @ Some(_) = listed.next.take() {
                    let more = client.call(&sessions::List { after }).await?;
                    listed.tokens.extend(more.tokens);
                    listed.next = more.next;
                }
                let row = |Summary { id, user, purpose, expires }: &Summary| {
                    [id.to_string(), user.to_string(), format!("{purpose:?}").to_lowercase(), format!("{expires:.0}")]
                };
                session
                    .output
                    .print(&listed, || table(["ID", "USER", "PURPOSE", "EXPIRES"], listed.tokens.iter().map(row)))
            }
            Self::Revoke { id } => {
                let revoked = client.call(&sessions::Revoke { id }).await?;
                session.output.print(&revoked, || format!("Revoked {}.", revoked.id))
            }
        }
    }
}

pub async fn dashboard(session: &Session) -> Result<()> {
    let link = session.connect().await?.call(&sessions::SignIn {}).await?;
    let ca = session.directory.ca();
    remark(&format!(
        "This signs one browser in, within five minutes. The site's certificate is signed by {}.",
        ca.display()
    ));
    session.output.print(&link, || link.url.expose().into())
}
