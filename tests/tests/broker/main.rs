//! The built programs and the `nats` CLI, against a real broker on loopback.

mod backups;
mod bounds;
mod clones;
mod consent;
mod damage;
mod documented;
mod drivers;
mod enrolment;
mod http;
mod interfaces;
mod isolation;
mod journal;
mod manifests;
mod monitoring;
mod operations;
mod outages;
mod peer;
mod people;
mod questions;
mod released;
mod revocation;
mod rights;
mod runs;
mod servers;
mod structure;
mod upgrade;
