//! `slipway convert`.

use anyhow::Result;

use crate::{
    Session,
    apply::File,
    bad_input,
    output::{Output, remark, write_out},
};

pub fn run(file: &File, session: &Session) -> Result<()> {
    let file = file.cluster()?;
    let conversion = file.conversion().ok_or_else(|| bad_input("this is a native manifest already"))?;
    for variable in conversion.variables() {
        remark(&format!("note: not printed: set {} to {}", variable.name, variable.about));
    }
    match session.output {
        Output::Json => session.output.print(&conversion.json(), String::new),
        Output::Text => write_out(&conversion.yaml()),
    }
}
