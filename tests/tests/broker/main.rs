//! The built programs and the `nats` CLI, against a real broker on loopback.

mod backups;
mod clones;
mod documented;
mod enrolment;
mod isolation;
mod manifests;
mod outages;
mod runs;
