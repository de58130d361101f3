//! `slipway convert`.

use std::io::Write;

use anyhow::Result;
use slipway_messages::values::printable;

use crate::{Session, apply::File, bad_input, output::Output};

pub fn run(file: &File, session: &Session) -> Result<()> {
    let file = file.cluster()?;
    let conversion = file.conversion().ok_or_else(|| bad_input("this is a native manifest already"))?;
    for variable in conversion.variables() {
        eprintln!("note: not printed: set {} to {}", variable.name, printable(&variable.about));
    }
    match session.output {
        Output::Json => session.output.print(&conversion.json(), String::new),
        // Byte for byte, since even the blank lines at its end may be a file's.
        Output::Text => Ok(std::io::stdout().write_all(conversion.yaml().as_bytes())?),
    }
}
