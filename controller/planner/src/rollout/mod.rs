//! Changes that restart something, which members take turns at.

pub mod disruption;
pub mod fallback;
pub mod member;
pub mod recurrence;
pub mod turns;
