//! What operators can ask of the controller: on `slipway.api.USER.VERB`, or by `POST /api/v1/VERB`.
//!
//! Each request type is its own verb, and names its reply and the role that it needs.

pub mod addons;
pub mod agents;
pub mod brokers;
pub mod bundles;
pub mod clusters;
pub mod diagnosis;
pub mod disks;
pub mod events;
pub mod example;
pub mod history;
pub mod kept_etcd;
pub mod leaving;
pub mod machines;
pub mod nodes;
pub mod offsite;
pub mod operations;
pub mod registered;
pub mod rollouts;
pub mod runs;
pub mod scaling;
pub mod sessions;
pub mod snapshots;
pub mod takeover;
pub mod tokens;
pub mod users;
pub mod zones;

use schemars::JsonSchema;
use serde::{Serialize, de::DeserializeOwned};
use slipway_messages::{
    query::Error,
    values::{CommandId, shorten},
};

use crate::role::UserRole;

/// On each part of a reply that is larger than a message may be: `2/3` on the second of three.
pub const PART_HEADER: &str = "Slipway-Part";
/// For what an event or an entry of the audit trail says.
const MAX_TEXT: usize = 1000;

pub trait Verb: Serialize + DeserializeOwned + JsonSchema + Send + 'static {
    const NAME: &str;
    /// For `nats service info`.
    const ABOUT: &str;
    /// The least that may use it.
    const ROLE: UserRole;
    /// Whether a scaler may too. That role is below all others, and includes none.
    const FOR_SCALERS: bool = false;
    /// True for what frees space, takes a right away, or is needed to keep a cluster out of harm.
    const ON_A_FULL_DISK: bool = false;
    /// False for what makes bearer tokens, so that one cannot renew itself.
    const OVER_HTTP: bool = true;
    /// False if no text in the reply can be what a program printed, so that a viewer gets more than its first line.
    const QUOTES_PROGRAMS: bool = true;
    type Reply: Serialize + DeserializeOwned + JsonSchema + Send;

    fn is_open_to(role: UserRole) -> bool {
        role >= Self::ROLE || (Self::FOR_SCALERS && role == UserRole::Scaler)
    }

    /// What the audit trail says of this request. It is none only if the request changes and hands out nothing.
    fn audit(&self) -> Option<String> {
        None
    }

    /// The run that a reply is of, so that the audit trail can say how that ended.
    fn run_of(_: &Self::Reply) -> Option<CommandId> {
        None
    }
}

/// Calls a function that is generic over a [`Verb`] with each one, and gives the array of the results.
#[macro_export]
macro_rules! for_each_verb {
    ($function:ident) => {
        [
            $function::<$crate::api::users::Create>(),
            $function::<$crate::api::users::List>(),
            $function::<$crate::api::users::Revoke>(),
            $function::<$crate::api::users::Renew>(),
            $function::<$crate::api::users::Audit>(),
            $function::<$crate::api::brokers::List>(),
            $function::<$crate::api::brokers::Announce>(),
            $function::<$crate::api::agents::List>(),
            $function::<$crate::api::agents::Upgrade>(),
            $function::<$crate::api::agents::Rollout>(),
            $function::<$crate::api::operations::List>(),
            $function::<$crate::api::operations::Cancel>(),
            $function::<$crate::api::nodes::Names>(),
            $function::<$crate::api::tokens::Create>(),
            $function::<$crate::api::tokens::List>(),
            $function::<$crate::api::tokens::Revoke>(),
            $function::<$crate::api::nodes::List>(),
            $function::<$crate::api::nodes::Show>(),
            $function::<$crate::api::nodes::Logs>(),
            $function::<$crate::api::nodes::Label>(),
            $function::<$crate::api::nodes::Approve>(),
            $function::<$crate::api::kept_etcd::Erase>(),
            $function::<$crate::api::disks::List>(),
            $function::<$crate::api::disks::Wipe>(),
            $function::<$crate::api::bundles::Import>(),
            $function::<$crate::api::bundles::List>(),
            $function::<$crate::api::bundles::Remove>(),
            $function::<$crate::api::leaving::Remove>(),
            $function::<$crate::api::leaving::Retain>(),
            $function::<$crate::api::clusters::Propose>(),
            $function::<$crate::api::example::Example>(),
            $function::<$crate::api::clusters::Apply>(),
            $function::<$crate::api::scaling::Scale>(),
            $function::<$crate::api::history::Get>(),
            $function::<$crate::api::history::Reveal>(),
            $function::<$crate::api::history::List>(),
            $function::<$crate::api::clusters::List>(),
            $function::<$crate::api::registered::Register>(),
            $function::<$crate::api::registered::Forget>(),
            $function::<$crate::api::clusters::Status>(),
            $function::<$crate::api::clusters::Kubeconfig>(),
            $function::<$crate::api::clusters::Delete>(),
            $function::<$crate::api::takeover::Import>(),
            $function::<$crate::api::takeover::Release>(),
            $function::<$crate::api::leaving::Discard>(),
            $function::<$crate::api::machines::List>(),
            $function::<$crate::api::machines::Start>(),
            $function::<$crate::api::machines::Stop>(),
            $function::<$crate::api::machines::Reboot>(),
            $function::<$crate::api::machines::Offers>(),
            $function::<$crate::api::zones::List>(),
            $function::<$crate::api::rollouts::Pause>(),
            $function::<$crate::api::rollouts::Resume>(),
            $function::<$crate::api::rollouts::Retry>(),
            $function::<$crate::api::rollouts::Now>(),
            $function::<$crate::api::rollouts::Maintain>(),
            $function::<$crate::api::rollouts::CancelMaintenance>(),
            $function::<$crate::api::rollouts::RotateKey>(),
            $function::<$crate::api::rollouts::RotateCa>(),
            $function::<$crate::api::rollouts::Adopt>(),
            $function::<$crate::api::snapshots::Take>(),
            $function::<$crate::api::snapshots::List>(),
            $function::<$crate::api::snapshots::Remove>(),
            $function::<$crate::api::snapshots::RemoveStray>(),
            $function::<$crate::api::snapshots::Defragment>(),
            $function::<$crate::api::snapshots::Export>(),
            $function::<$crate::api::snapshots::Import>(),
            $function::<$crate::api::snapshots::Restore>(),
            $function::<$crate::api::offsite::Set>(),
            $function::<$crate::api::offsite::Unset>(),
            $function::<$crate::api::offsite::CopyNow>(),
            $function::<$crate::api::diagnosis::Verify>(),
            $function::<$crate::api::diagnosis::Support>(),
            $function::<$crate::api::runs::Start>(),
            $function::<$crate::api::runs::Show>(),
            $function::<$crate::api::runs::List>(),
            $function::<$crate::api::events::List>(),
            $function::<$crate::api::events::Since>(),
            $function::<$crate::api::addons::List>(),
            $function::<$crate::api::addons::Check>(),
            $function::<$crate::api::addons::Install>(),
            $function::<$crate::api::addons::Remove>(),
            $function::<$crate::api::sessions::Create>(),
            $function::<$crate::api::sessions::List>(),
            $function::<$crate::api::sessions::Revoke>(),
            $function::<$crate::api::sessions::SignIn>(),
        ]
    };
}

/// The verbs that this role may use, as the last token of a subject.
pub fn verbs_of(role: UserRole) -> Vec<&'static str> {
    fn name_and_rule<V: Verb>() -> (&'static str, fn(UserRole) -> bool) {
        (V::NAME, V::is_open_to)
    }
    match role {
        UserRole::Admin => vec!["*"],
        _ => for_each_verb!(name_and_rule)
            .into_iter()
            .filter(|(_, is_open)| is_open(role))
            .map(|(name, _)| name)
            .collect(),
    }
}

pub fn abridge(text: String) -> String {
    shorten(&text, MAX_TEXT)
}

fn bad_request(message: impl Into<String>) -> Error {
    Error::new(400, message)
}

fn not_found(message: impl Into<String>) -> Error {
    Error::new(404, message)
}

fn not_now(message: impl Into<String>) -> Error {
    Error::new(409, message)
}
