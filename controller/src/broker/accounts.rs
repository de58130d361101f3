//! The three accounts, and the permissions of each kind of identity.
//!
//! Nodes live in `fleet`, which has no JetStream. The broker does not check reply subjects, so in an account with
//! JetStream a node could have the server write its answer into another node's stored record.

use std::collections::BTreeMap;

use anyhow::Result;
use jiff::Timestamp;
use nkeys::KeyPair;
use serde::{Deserialize, Serialize};
use slipway_messages::{
    subject,
    values::{Name, NodeName, Secret},
};

use super::{
    UserRole,
    jwt::{AccountLimits, Claims, Jwt, Replies, Rights, Scope, UNLIMITED},
};

/// Seeds.
#[derive(Serialize, Deserialize)]
pub struct Accounts {
    operator: Secret,
    system: Secret,
    fleet: Secret,
    state: Secret,
    /// These sign the users of a role. Its rights are in the account's JWT, so a new verb needs no new credentials.
    viewers: Secret,
    operators: Secret,
}

#[derive(Clone, Copy)]
pub enum Role<'a> {
    Node(&'a NodeName),
    Token {
        id: &'a Name,
        expires: Timestamp,
    },
    Admin(&'a Name),
    Controller,
    /// The controller, in the account that holds its records.
    Store,
    /// The controller, in the system account.
    System,
}

fn key(seed: &Secret) -> Result<KeyPair> {
    Ok(KeyPair::from_seed(seed.expose())?)
}

impl Accounts {
    pub fn generate() -> Result<Self> {
        let account = || KeyPair::new_account().seed().map(Secret::from);
        Ok(Self {
            operator: KeyPair::new_operator().seed()?.into(),
            system: account()?,
            fleet: account()?,
            state: account()?,
            viewers: account()?,
            operators: account()?,
        })
    }

    /// The values that the broker's configuration needs, by their names there.
    pub fn for_config(&self) -> Result<Vec<(String, String)>> {
        // The broker keeps the later of two JWTs for an account, and must never prefer these to a revocation.
        let issued = Timestamp::from_second(1)?;
        let (operator, system_account) = (key(&self.operator)?, key(&self.system)?.public_key());
        let jwt = Jwt {
            name: "slipway",
            subject: &operator.public_key(),
            issued,
            expires: None,
            claims: Claims::Operator { system_account },
        };
        let mut values = vec![("operator_jwt".into(), jwt.sign(&operator)?)];
        for (name, seed) in [("system", &self.system), ("fleet", &self.fleet), ("state", &self.state)] {
            values.push((format!("{name}_account"), key(seed)?.public_key()));
            values.push((format!("{name}_jwt"), self.account_jwt(name, seed, issued, BTreeMap::new())?));
        }
        Ok(values)
    }

    /// The account `fleet`, with these public keys shut out for good.
    pub fn fleet_jwt(&self, revoked: impl Iterator<Item = String>) -> Result<String> {
        let revocations = revoked.map(|key| (key, Timestamp::MAX.as_second())).collect();
        self.account_jwt("fleet", &self.fleet, Timestamp::now(), revocations)
    }

    fn account_jwt(
        &self,
        name: &str,
        seed: &Secret,
        issued: Timestamp,
        revocations: BTreeMap<String, i64>,
    ) -> Result<String> {
        let storage = if name == "state" { UNLIMITED } else { 0 };
        let limits = AccountLimits {
            subs: UNLIMITED,
            data: UNLIMITED,
            payload: if name == "fleet" { 1 << 20 } else { UNLIMITED },
            conn: UNLIMITED,
            disk_storage: storage,
            streams: storage,
            consumer: storage,
            imports: UNLIMITED,
            exports: UNLIMITED,
            wildcards: true,
        };
        let scope = |(role, seed): (UserRole, _)| {
            Ok(Scope {
                key: key(seed)?.public_key(),
                role: role.as_str(),
                template: Rights::on(role.permissions("{{name()}}")),
            })
        };
        let signing_keys = self.scopes().into_iter().filter(|_| name == "fleet").map(scope).collect::<Result<_>>()?;
        let claims = Claims::Account { limits, revocations, signing_keys };
        Jwt { name, subject: &key(seed)?.public_key(), issued, expires: None, claims }.sign(&key(&self.operator)?)
    }

    fn scopes(&self) -> [(UserRole, &Secret); 2] {
        [(UserRole::Viewer, &self.viewers), (UserRole::Operator, &self.operators)]
    }

    pub fn person_jwt(&self, user: &Name, role: UserRole, public_key: &str) -> Result<String> {
        let Some((_, seed)) = self.scopes().into_iter().find(|(scoped, _)| *scoped == role) else {
            return self.user_jwt(Role::Admin(user), public_key);
        };
        let claims = Claims::ScopedUser { issuer_account: key(&self.fleet)?.public_key() };
        Jwt { name: user.as_str(), subject: public_key, issued: Timestamp::now(), expires: None, claims }
            .sign(&key(seed)?)
    }

    pub fn user_jwt(&self, role: Role, public_key: &str) -> Result<String> {
        let (name, account, expires) = match role {
            Role::Node(node) => (format!("node {node}"), &self.fleet, None),
            Role::Token { id, expires } => (format!("token {id}"), &self.fleet, Some(expires)),
            Role::Admin(user) => (format!("user {user}"), &self.fleet, None),
            Role::Controller => ("controller".into(), &self.fleet, None),
            Role::Store => ("controller".into(), &self.state, None),
            Role::System => ("controller".into(), &self.system, None),
        };
        // A node may answer a question that it was asked, once, and may publish in no inbox otherwise.
        let replies = matches!(role, Role::Node(_)).then_some(Replies { max: 1, ttl: 300_000_000_000 });
        let subs = if matches!(role, Role::Node(_) | Role::Token { .. }) { 32 } else { UNLIMITED };
        let claims = Claims::User(Rights { replies, subs, ..Rights::on(permissions(role)) });
        Jwt { name: &name, subject: public_key, issued: Timestamp::now(), expires, claims }.sign(&key(account)?)
    }
}

/// The subjects that a role may publish on, and those that it may subscribe to.
fn permissions(role: Role) -> (Vec<String>, Vec<String>) {
    let all = |subjects: &[&str]| subjects.iter().map(|subject| subject.to_string()).collect::<Vec<_>>();
    let own_inbox = format!("{}.>", subject::CONTROLLER_INBOX);
    match role {
        Role::Node(node) => (
            vec![subject::agent(node, "*")],
            all(&[
                &subject::node(node, "*"),
                &subject::all("*"),
                &subject::deliver(node, "*"),
                subject::ROLL_CALL,
                &format!("{}.>", subject::node_inbox(node)),
            ]),
        ),
        Role::Token { id, .. } => (vec![subject::enrol(id)], vec![format!("{}.>", subject::token_inbox(id))]),
        Role::Admin(user) => UserRole::Admin.permissions(user.as_str()),
        Role::Controller => (
            all(&["slipway.deliver.*.*", "slipway.node.*.*", "slipway.event.>", subject::ROLL_CALL, "_INBOX.>"]),
            all(&["slipway.agent.*.*", "slipway.enrol.*", "slipway.api.*.*", "$SRV.>", &own_inbox]),
        ),
        Role::Store => (all(&[">"]), all(&[">"])),
        Role::System => (all(&["$SYS.REQ.CLAIMS.UPDATE", "$SYS.REQ.SERVER.*.RELOAD"]), vec![own_inbox]),
    }
}
