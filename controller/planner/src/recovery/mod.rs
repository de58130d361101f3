//! Snapshots, restores and keys, and a record that comes back from a backup.

pub mod authorities;
pub mod backup;
pub mod defragmentation;
pub mod founding;
pub mod restore;
pub mod rotation;
pub mod snapshots;
