//! The code of `slipway-controller`. It is not a library for other programs, which speak to the controller over NATS.
//!
//! Its modules form no circle. From the bottom: `fleet`, then `clusters`, then what agents and operators send.

mod addons;
mod agent_rollouts;
mod agents;
mod alibaba_ack;
mod api;
mod audit;
mod bundle_usage;
mod clusters;
mod drivers;
mod effects;
mod errors;
mod events;
mod fleet;
mod housekeeping;
mod https;
mod kubernetes;
mod metrics;
mod monitoring;
mod offsite;
mod paging;
mod scrub;
mod service;
mod services;
mod setup;
mod snapshots;
mod supervisor;
mod wakers;

pub use service::main;
