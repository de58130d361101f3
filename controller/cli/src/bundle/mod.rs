//! A bundle's file: a tar archive with `bundle.json`, and then each other file as `sha256/SUM`.

mod archive;
mod create;
mod images;

pub use archive::unpack;
pub use create::{Recipe, create};
