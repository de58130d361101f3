//! Add-ons as data: their files, the catalogue, and how a manifest asks for one.

pub mod catalogue;
mod definition;
mod selection;

pub use definition::*;
pub use selection::Selection;
