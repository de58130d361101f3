//! An installation's directory, broker accounts and store: what `slipway init` makes, `slipway backup` saves, and the
//! controller runs on.

pub mod accounts;
pub mod backup;
pub mod blobs;
pub mod broker;
pub mod directory;
pub mod disk;
pub mod offsite;
pub mod passphrase;
pub mod renewal;
pub mod snapshot_file;
pub mod space;
pub mod store;
