//! `timezone`, `locale` and `keyboard`.

use super::{
    apt,
    fields::{Fields, Modules, is_word},
    scripts::quote,
};
use crate::{
    command::{Command, File, Link},
    document::{Fault, Node},
    userdata::lowering::Lowering,
    values::{AbsolutePath, Mode},
};

/// What is at the top of /usr/share/zoneinfo. Cities are added too often to be listed.
const AREAS: &str = "Africa America Antarctica Arctic Asia Atlantic Australia Brazil Canada Chile Etc Europe Indian \
                     Mexico Pacific US";
const ZONES: &str = "CET CST6CDT Cuba EET EST EST5EDT Egypt Eire GB GB-Eire GMT GMT+0 GMT-0 GMT0 Greenwich HST \
                     Hongkong Iceland Iran Israel Jamaica Japan Kwajalein Libya MET MST MST7MDT NZ NZ-CHAT Navajo PRC \
                     PST8PDT Poland Portugal ROC ROK Singapore Turkey UCT UTC Universal W-SU WET Zulu";

pub fn timezone(node: &Node, _: &mut Lowering) -> Result<Vec<Command>, Fault> {
    let zone: String = node.read()?;
    let is_place = |name: &str| is_word(name, "_+-") && name.starts_with(|c: char| c.is_ascii_uppercase());
    let is_zone = match zone.split_once('/') {
        Some((area, places)) => AREAS.split(' ').any(|known| known == area) && places.split('/').all(is_place),
        None => ZONES.split(' ').any(|known| known == zone),
    };
    if !is_zone {
        return Err(node.fault(format!("{zone:?} is not a time zone, such as Europe/Berlin or UTC")));
    }
    let (path, target) = (AbsolutePath::known("/etc/localtime"), format!("/usr/share/zoneinfo/{zone}"));
    Ok(vec![
        File::new(AbsolutePath::known("/etc/timezone"), format!("{zone}\n"), Mode::PUBLIC).into(),
        Link { path, target, hard: false, user: None, group: None, overwrite: true }.into(),
    ])
}

pub fn locale(modules: &mut Modules) {
    let file = modules.get::<AbsolutePath>("locale_configfile").unwrap_or(AbsolutePath::known("/etc/default/locale"));
    modules.lower("locale", |node, _| {
        let name: String = node.read()?;
        match node.read::<bool>() {
            Ok(false) => Ok(Vec::new()),
            Err(_) if is_word(&name, "_.@-") => {
                let (name, file) = (quote(&name), quote(file.as_str()));
                Ok(vec![apt::script("locale", &format!("locale={name} file={file}\n{}", include_str!("locale.sh")))])
            }
            _ => Err(node.fault("expected a locale, such as en_US.UTF-8")),
        }
    });
}

pub fn keyboard(node: &Node, _: &mut Lowering) -> Result<Vec<Command>, Fault> {
    let (fields, mut text) = (Fields::of(node)?, String::new());
    fields.require::<String>("layout")?;
    for (key, default) in [("model", "pc105"), ("layout", ""), ("variant", ""), ("options", "")] {
        let value = fields.take::<String>(key)?.unwrap_or(default.into());
        // The file is read by a shell.
        if !value.chars().all(|c| c.is_ascii_alphanumeric() || "_-,:+()".contains(c)) {
            return Err(Fault::new(key, "expected XKB's names, with commas between them"));
        }
        text += &format!("XKB{}=\"{value}\"\n", key.to_uppercase());
    }
    text += "BACKSPACE=\"guess\"\n";
    Ok(vec![File::new(AbsolutePath::known("/etc/default/keyboard"), text, Mode::PUBLIC).into()])
}
