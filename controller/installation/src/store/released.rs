//! What released controllers have stored still opens whole.

#[path = "../../../../tests/released/fixtures.rs"]
mod fixtures;

use serde::{Serialize, de::DeserializeOwned};

use super::{Store, table::Table};

fn opens<T: Serialize + DeserializeOwned>(kind: &str) {
    for record in fixtures::of(&format!("controller/{kind}")) {
        fixtures::assert_opens_whole::<T>(kind, &record);
    }
}

fn opens_in<K, T: Serialize + DeserializeOwned>(kind: &str, _table: fn(Store) -> Table<K, T>) {
    opens::<T>(kind);
}

/// It does not compile until a new table is listed. No release has stored those that it passes over.
macro_rules! every_table {
    ($($table:ident: $kind:literal,)*) => {
        let _ = |Store { bucket: _, lease: _, locks: _, texts: _, jobs: _, signers: _, past_operations: _, agent_rollouts: _, offsite: _, revisions: _, reference_key: _, $($table: _),* }: Store| ();
        $(opens_in($kind, |store| store.$table);)*
    };
}

#[test]
fn every_kind_of_record_opens_whole() {
    every_table! {
        users: "user",
        brokers: "brokers",
        bearers: "bearer",
        tokens: "token",
        nodes: "node",
        revoked: "revoked",
        reports: "report",
        assignments: "assignment",
        clusters: "cluster",
        registered: "registered",
        addons: "addons",
        ack: "ack",
        bundles: "bundle",
        snapshots: "snapshot",
        runs: "run",
        executions: "execution",
    }
}

#[test]
fn events_and_the_audit_trail_open_whole() {
    opens::<slipway_model::events::Event>("event");
    opens::<slipway_model::audit::Entry>("audit");
}
