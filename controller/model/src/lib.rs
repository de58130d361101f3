//! The manifest, the stored records, and the API's requests and replies, with the rules that check them. Nothing here
//! does I/O.

pub mod access;
pub mod addons;
pub mod alibaba_ack;
pub mod api;
pub mod audit;
pub mod bundle;
pub mod events;
pub mod infrastructure;
pub mod manifest;
pub mod pki;
pub mod plan;
pub mod records;
pub mod role;
pub mod status;
