//! /etc/fstab, edited line by line so that all else in it stays as it is.

use std::path::Path;

use anyhow::{Context, Result, bail};
use slipway_messages::values::Mode;

use super::{Attributes, Host, Kind, mounts::unescape};

const PATH: &str = "/etc/fstab";

pub struct Fstab {
    lines: Vec<String>,
}

pub struct Line {
    pub text: String,
    pub source: String,
    pub path: String,
    pub format: String,
    pub options: String,
}

fn parse(text: &str) -> Option<Line> {
    let mut fields = text.split_whitespace().map(unescape);
    let line = Line {
        text: text.into(),
        source: fields.next()?,
        path: fields.next()?,
        format: fields.next().unwrap_or_default(),
        options: fields.next().unwrap_or_default(),
    };
    (!line.source.starts_with('#')).then_some(line)
}

impl Fstab {
    pub fn read(host: &Host) -> Result<Self> {
        let text = String::from_utf8(host.read(PATH)?.unwrap_or_default()).context("/etc/fstab is not UTF-8")?;
        Ok(Self { lines: text.lines().map(Into::into).collect() })
    }

    pub fn entries(&self) -> impl Iterator<Item = Line> {
        self.lines.iter().filter_map(|line| parse(line))
    }

    pub fn at(&self, path: &Path) -> Vec<Line> {
        self.entries().filter(|line| Path::new(&line.path) == path).collect()
    }

    /// Turns entries into comments, which an operator can undo.
    pub fn disable(&mut self, is_unwanted: impl Fn(&Line) -> bool) {
        for line in self.lines.iter_mut().filter(|line| parse(line).is_some_and(|line| is_unwanted(&line))) {
            *line = format!("# Disabled by Slipway: {line}");
        }
    }

    /// Before any mount below it, since `mount --all` goes in order.
    pub fn add(&mut self, line: String) {
        let path = parse(&line).map(|line| line.path).filter(|path| path.starts_with('/'));
        let is_below = |other: &String| {
            parse(other).zip(path.as_ref()).is_some_and(|(other, path)| Path::new(&other.path).starts_with(path))
        };
        self.lines.insert(self.lines.iter().position(is_below).unwrap_or(self.lines.len()), line);
    }

    pub fn write(&self, host: &Host) -> Result<()> {
        let attributes = match host.entry(PATH)? {
            None => Mode::PUBLIC.into(),
            Some(old) if old.kind == Kind::File => {
                Attributes { mode: Some(old.mode), uid: Some(old.uid), gid: Some(old.gid) }
            }
            Some(_) => bail!("{PATH} is not a regular file, so something else manages it"),
        };
        host.write(PATH, self.lines.iter().map(|line| format!("{line}\n")).collect::<String>().as_bytes(), attributes)?;
        host.reload_systemd()
    }
}
