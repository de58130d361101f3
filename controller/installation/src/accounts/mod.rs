//! The three accounts, and the JWTs of their users.
//!
//! Nodes live in `fleet`, which has no JetStream. The broker does not check reply subjects, so in an account with
//! JetStream a node could have the server write its answer into another node's stored record.
//!
//! The JWT of a node or a person holds no rights. They are in the account's JWT, with the key that signed it, so they
//! change without new credentials. Leaving that key out shuts out all that it signed.

mod jwt;
mod rights;
pub mod signers;

use std::collections::BTreeMap;

use anyhow::Result;
use jiff::Timestamp;
pub use jwt::{is_legacy, is_preloaded};
use nkeys::{KeyPair, KeyPairType};
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};
use slipway_messages::{
    subject,
    values::{Name, NodeName, Secret},
};
use slipway_model::role::{FIRST_USER, UserRole};

use self::jwt::{AccountLimits, Claims, Jwt, Scope, UNLIMITED};

/// Besides the first. The rights of each take about 2 KiB of the account's JWT.
pub const MAX_USERS: usize = 200;

/// What one revocation adds to a JWT: a key and a time in JSON, in base64.
const REVOCATION_BYTES: usize = 96;

/// Seeds.
#[derive(Serialize, Deserialize)]
pub struct Accounts {
    operator: Secret,
    system: Secret,
    fleet: Secret,
    state: Secret,
    /// These signed the legacy JWTs of a role.
    viewers: Secret,
    operators: Secret,
}

/// Those whose JWTs are made anew for each use, and so can hold their rights.
#[derive(Clone, Copy)]
pub enum Role<'a> {
    Token {
        id: &'a Name,
        expires: Timestamp,
    },
    /// The controller, towards nodes.
    Controller,
    /// The controller, towards users. A NATS service answers `$SRV` wherever it is told to, so this has a connection
    /// that may publish in users' inboxes alone.
    Api,
    /// The controller, in the account that holds its records.
    Store,
    /// The controller, in the system account.
    System,
}

/// Each has a signing key of their own, so one that the store does not know is not admitted.
#[derive(Clone, Debug, PartialEq)]
pub struct Person {
    pub name: Name,
    pub role: UserRole,
    pub public_key: String,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Revocation {
    All,
    /// Its holder has a newer JWT.
    LegacyOnly,
}

/// Whom the account `fleet` admits, besides the first user, the controller and join tokens.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Admitted {
    /// Of the keys that sign nodes.
    pub generations: Vec<u64>,
    pub people: Vec<Person>,
    /// Whether the legacy JWTs of nodes and administrators still count.
    pub legacy: bool,
    /// And those of viewers and operators.
    pub legacy_roles: bool,
    /// By public key.
    pub revoked: Vec<(String, Revocation)>,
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

    /// The values that the broker's configuration needs, by their names there. With these alone it admits no node and
    /// only the first user, so a broker that has lost what the controller told it lets no revoked key in.
    pub fn for_config(&self) -> Result<Vec<(String, String)>> {
        let issued = jwt::PRELOADED;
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
            let admitted = (name == "fleet").then(Admitted::default);
            values.push((format!("{name}_account"), key(seed)?.public_key()));
            values.push((format!("{name}_jwt"), self.account_jwt(name, seed, issued, admitted.as_ref())?));
        }
        Ok(values)
    }

    pub fn fleet_key(&self) -> Result<String> {
        Ok(key(&self.fleet)?.public_key())
    }

    pub fn fleet_jwt(&self, admitted: &Admitted) -> Result<String> {
        self.account_jwt("fleet", &self.fleet, Timestamp::now(), Some(admitted))
    }

    /// How many revocations fit in the account's JWT, beside its keys.
    pub fn room_for_revocations(&self, admitted: &Admitted) -> Result<usize> {
        let keys_alone = self.fleet_jwt(&Admitted { revoked: Vec::new(), ..admitted.clone() })?;
        Ok(jwt::MAX_BYTES.saturating_sub(keys_alone.len()) / REVOCATION_BYTES)
    }

    fn account_jwt(&self, name: &str, seed: &Secret, issued: Timestamp, admitted: Option<&Admitted>) -> Result<String> {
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
        let signing_keys = admitted.map(|admitted| self.scopes(admitted)).transpose()?.unwrap_or_default();
        let claims =
            Claims::Account { limits, revocations: admitted.map(revocations).unwrap_or_default(), signing_keys };
        Jwt { name, subject: &key(seed)?.public_key(), issued, expires: None, claims }.sign(&key(&self.operator)?)
    }

    fn scopes(&self, admitted: &Admitted) -> Result<Vec<Scope>> {
        let of_role = |signer: KeyPair, role: UserRole| Scope {
            key: signer.public_key(),
            role: role.as_str(),
            template: rights::of_users(role),
        };
        let mut scopes = vec![of_role(self.first_user_signer()?, UserRole::Admin)];
        for generation in &admitted.generations {
            let key = self.node_signer(*generation)?.public_key();
            scopes.push(Scope { key, role: "node", template: rights::of_nodes() });
        }
        for person in &admitted.people {
            scopes.push(of_role(self.person_signer(person)?, person.role));
        }
        if admitted.legacy_roles {
            scopes.push(of_role(key(&self.viewers)?, UserRole::Viewer));
            scopes.push(of_role(key(&self.operators)?, UserRole::Operator));
        }
        Ok(scopes)
    }

    /// Derived from the account's seed, so that every server and every backup has it already.
    fn signer(&self, purpose: &str) -> Result<KeyPair> {
        let seed = Sha256::digest(format!("{} signs for {purpose}", self.fleet.expose()));
        Ok(KeyPair::new_from_raw(KeyPairType::Account, seed.into())?)
    }

    fn node_signer(&self, generation: u64) -> Result<KeyPair> {
        self.signer(&format!("nodes {generation}"))
    }

    fn person_signer(&self, Person { name, role, public_key }: &Person) -> Result<KeyPair> {
        self.signer(&format!("{} {name} {public_key}", role.as_str()))
    }

    fn first_user_signer(&self) -> Result<KeyPair> {
        self.signer("the first user")
    }

    fn scoped_jwt(&self, name: &str, public_key: &str, signer: KeyPair) -> Result<String> {
        let claims = Claims::ScopedUser { issuer_account: self.fleet_key()? };
        Jwt { name, subject: public_key, issued: jwt::ISSUED, expires: None, claims }.sign(&signer)
    }

    pub fn node_jwt(&self, node: &NodeName, public_key: &str, generation: u64) -> Result<String> {
        self.scoped_jwt(&subject::spell(node), public_key, self.node_signer(generation)?)
    }

    pub fn person_jwt(&self, person: &Person) -> Result<String> {
        self.scoped_jwt(person.name.as_str(), &person.public_key, self.person_signer(person)?)
    }

    pub fn first_user_jwt(&self, public_key: &str) -> Result<String> {
        self.scoped_jwt(FIRST_USER, public_key, self.first_user_signer()?)
    }

    pub fn user_jwt(&self, role: Role, public_key: &str) -> Result<String> {
        let (name, account, expires) = match role {
            Role::Token { id, expires } => (format!("token {id}"), &self.fleet, Some(expires)),
            Role::Controller | Role::Api => ("controller".into(), &self.fleet, None),
            Role::Store => ("controller".into(), &self.state, None),
            Role::System => ("controller".into(), &self.system, None),
        };
        let claims = Claims::User(rights::of(role));
        Jwt { name: &name, subject: public_key, issued: jwt::ISSUED, expires, claims }.sign(&key(account)?)
    }
}

fn revocations(admitted: &Admitted) -> BTreeMap<String, i64> {
    let as_of = |revocation| match revocation {
        Revocation::All => Timestamp::MAX.as_second(),
        Revocation::LegacyOnly => jwt::ISSUED.as_second() - 1,
    };
    let every_key = (!admitted.legacy).then(|| ("*".to_owned(), Revocation::LegacyOnly));
    // In reverse, so that of two entries for one key the earlier stands.
    let entries = admitted.revoked.iter().cloned().chain(every_key).rev();
    entries.map(|(key, revocation)| (key, as_of(revocation))).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn as_many_revocations_as_there_is_room_for_fit_in_a_jwt() {
        let accounts = Accounts::generate().unwrap();
        let key = |number: usize| format!("U{number:055}");
        for users in [0, MAX_USERS] {
            let person = |number| Person {
                name: format!("user-{number}").parse().unwrap(),
                role: UserRole::Operator,
                public_key: key(number),
            };
            let people = (0..users).map(person).collect();
            let mut admitted = Admitted { generations: vec![1, 2], people, legacy_roles: true, ..Admitted::default() };
            let room = accounts.room_for_revocations(&admitted).unwrap();
            assert!(room > 2 * self::signers::ROTATE_AFTER, "{room}");
            admitted.revoked = (0..room).map(|number| (key(number), Revocation::All)).collect();
            let bytes = accounts.fleet_jwt(&admitted).unwrap().len();
            assert!(bytes <= jwt::MAX_BYTES && bytes + 2 * REVOCATION_BYTES > jwt::MAX_BYTES, "{bytes}");
        }
    }
}
