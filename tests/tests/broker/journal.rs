//! An agent whose own records are damaged.
