//! Tables for people, JSON for programs.

use std::io::Write;

use anyhow::Result;
use comfy_table::{Table, presets::NOTHING};
use serde::Serialize;
use slipway_messages::values::{first_line, printable, shorten};

#[derive(Clone, Copy, Default, PartialEq, clap::ValueEnum)]
pub enum Output {
    #[default]
    Text,
    Json,
}

impl Output {
    pub fn print(self, value: &impl Serialize, text: impl FnOnce() -> String) -> Result<()> {
        match self {
            Self::Json => drop(writeln!(std::io::stdout(), "{}", serde_json::to_string_pretty(value)?)),
            Self::Text => say(text().trim_end()),
        }
        Ok(())
    }
}

/// Much of what is printed comes from nodes, so nothing in it may steer the terminal. A closed pipe is no error.
pub fn say(text: &str) {
    writeln!(std::io::stdout(), "{}", printable(text)).ok();
}

/// Byte for byte, since even the blank lines at the end of a manifest may be a file's. A closed pipe is no error.
pub fn write_out(text: &str) -> Result<()> {
    match std::io::stdout().write_all(text.as_bytes()) {
        Err(error) if error.kind() == std::io::ErrorKind::BrokenPipe => Ok(()),
        written => Ok(written?),
    }
}

/// On standard error, where `eprintln!` would panic at a closed pipe.
pub fn remark(text: &str) {
    writeln!(std::io::stderr(), "{}", printable(text)).ok();
}

pub fn table<const N: usize>(header: [&str; N], rows: impl IntoIterator<Item = [String; N]>) -> String {
    let mut table = Table::new();
    let cell = |text: String| if text.is_empty() { "-".into() } else { text.replace('\n', " ") };
    table.load_style(NOTHING).set_header(header).add_rows(rows.into_iter().map(|row| row.map(cell)));
    for column in table.column_iter_mut() {
        column.set_padding((0, 2));
    }
    table.trim_fmt()
}

pub fn indented(text: &str) -> String {
    text.lines().map(|line| format!("  {line}\n")).collect()
}

/// As much of a message as fits in a table.
pub fn gist(text: &str) -> String {
    shorten(first_line(text), 100)
}
