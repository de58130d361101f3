//! The subjects on which each kind of identity may publish, and to which it may subscribe.
//!
//! The broker does not check a reply subject against the asker's rights. So whoever answers may publish only where
//! answers belong, and no asker can borrow a right by naming a reply subject.

use slipway_messages::subject;
use slipway_model::role::UserRole;

use super::{Role, jwt::Rights};

/// The broker puts the name in the JWT here.
const NAME: &str = "{{name()}}";
const MAX_SUBSCRIPTIONS: i64 = 32;

fn list(subjects: &[&str]) -> Vec<String> {
    subjects.iter().map(|subject| subject.to_string()).collect()
}

/// A node cannot know who asks, so it may publish in any user's inbox. It reaches only a subject that it was given,
/// since clients choose theirs at random.
pub fn of_nodes() -> Rights {
    let publish = list(&[
        &format!("slipway.agent.{NAME}.*"),
        &format!("{}.{NAME}.>", subject::CONTROLLER_INBOX),
        "_INBOX.user.>",
    ]);
    let subscribe = list(&[
        &format!("slipway.node.{NAME}.*"),
        &subject::all("*"),
        &format!("slipway.deliver.{NAME}.*"),
        subject::ROLL_CALL,
        &format!("_INBOX.node.{NAME}.>"),
    ]);
    let mut rights = Rights { subs: MAX_SUBSCRIPTIONS, ..Rights::on(publish, subscribe) };
    rights.publish.deny.push("_INBOX.user.*.private.>".into());
    rights
}

pub fn of_users(role: UserRole) -> Rights {
    let verbs = slipway_model::api::verbs_of(role).into_iter().map(|verb| format!("slipway.api.{NAME}.{verb}"));
    let own_inbox = format!("_INBOX.user.{NAME}.>");
    let questions: &[&str] = match role {
        UserRole::Scaler => return Rights::on(verbs.collect(), vec![own_inbox]),
        // An agent's `status` and `check` hold what programs printed, and `compare` can test a guess at a file.
        UserRole::Viewer => &["ping", "facts"],
        UserRole::Operator | UserRole::Admin => &["*"],
    };
    let questions = questions.iter().flat_map(|verb| [format!("slipway.node.*.{verb}"), subject::all(verb)]);
    let publish = verbs.chain(questions).chain(["$SRV.>".into()]).collect();
    Rights::on(publish, list(&["slipway.event.>", &own_inbox]))
}

pub fn of(role: Role) -> Rights {
    let own_inbox = format!("{}.>", subject::CONTROLLER_INBOX);
    match role {
        Role::Token { id, .. } => Rights {
            subs: MAX_SUBSCRIPTIONS,
            ..Rights::on(vec![subject::enrol(id)], vec![format!("{}.>", subject::token_inbox(id))])
        },
        Role::Controller => Rights::on(
            list(&[
                "slipway.deliver.*.*",
                "slipway.node.*.*",
                "slipway.event.>",
                subject::ROLL_CALL,
                "_INBOX.node.>",
                "_INBOX.token.>",
            ]),
            list(&["slipway.agent.*.*", "slipway.enrol.*", &own_inbox]),
        ),
        Role::Api => Rights::on(list(&["_INBOX.user.>"]), list(&["slipway.api.*.*", "$SRV.>"])),
        Role::Store => Rights::on(list(&[">"]), list(&[">"])),
        Role::System => Rights::on(
            list(&["$SYS.REQ.CLAIMS.UPDATE", "$SYS.REQ.ACCOUNT.*.CLAIMS.LOOKUP", "$SYS.REQ.SERVER.*.RELOAD"]),
            vec![own_inbox],
        ),
    }
}
