//! systemd units: their files, whether they are enabled, and making a change take effect.

use anyhow::Result;
use slipway_messages::{
    command::{File, Unit},
    paths,
    values::{AbsolutePath, Mode, digest},
};

use super::{Pass, files, filesystems};
use crate::host::Kind;

const PRESETS: &str = "/etc/systemd/system-preset/20-slipway.preset";

pub fn converge(pass: &mut Pass, unit: &Unit) -> Result<()> {
    let (host, journal, name) = (pass.host, pass.journal, unit.name.as_str());
    let masked =
        host.entry(unit.path().as_path())?.is_some_and(|found| found.kind == Kind::Symlink("/dev/null".into()));
    if let Some(path) = mount_point(unit)
        && unit.enabled == Some(true)
        && unit.now
        && host.runs_systemd()
    {
        filesystems::refuse_to_hide(host, path.as_path())?;
    }
    match unit.mask {
        Some(true) => files::mask(pass, unit.path())?,
        Some(false) if masked => pass.fix(format!("unmask {name}"), || host.remove(unit.path().as_path()))?,
        _ => {}
    }
    for (path, contents) in unit.files() {
        // The CIS benchmark wants the kubelet's private. To change the mode of one that is there would restart it.
        let is_private =
            name == "kubelet.service" && host.entry(path.as_path())?.is_none_or(|found| found.mode != Mode::PUBLIC);
        files::file(pass, &File::new(path, contents.clone(), if is_private { Mode::PRIVATE } else { Mode::PUBLIC }))?;
    }
    if !host.runs_systemd() {
        return unit.enabled.map_or(Ok(()), |enabled| enable_for_next_boot(pass, unit, enabled));
    }

    match (unit.enabled, host.enablement(name)?.as_str()) {
        // Units with no [Install] section are `static`, and cannot be enabled.
        (Some(true), "enabled" | "static" | "alias" | "indirect" | "generated") => {}
        (Some(true), _) => pass.fix(format!("enable {name}"), || host.enable_without_reload(name))?,
        (Some(false), "enabled") => pass.fix(format!("disable {name}"), || host.systemctl("disable", name))?,
        _ => {}
    }

    // The record is what makes a restart happen after a crash that came just after the files were written.
    let key = format!("units/{name}");
    if pass.differences.is_empty() && journal.get::<String>(&key)? == Some(digest(unit)) {
        return Ok(());
    }
    let verb = match (unit.enabled, unit.mask) {
        _ if !unit.now || name.contains("@.") => None,
        (Some(false), _) | (_, Some(true)) => host.is_running(name)?.then_some("stop"),
        // To restart a mount would stop all that needs it.
        (None, _) if name.ends_with(".mount") => None,
        (Some(true), _) if unit.files().is_empty() || name.ends_with(".mount") => Some("start"),
        (Some(true), _) => Some("restart"),
        (None, _) => (!unit.files().is_empty() && host.is_running(name)?).then_some("restart"),
    };
    pass.fix(format!("{} {name}", verb.unwrap_or("load")), || {
        journal.remove(&key)?;
        host.reload_systemd()?;
        verb.map_or(Ok(()), |verb| host.systemctl(verb, name))?;
        journal.put(&key, &digest(unit))
    })
}

/// `Where=`, if this is a mount unit.
fn mount_point(unit: &Unit) -> Option<AbsolutePath> {
    if !unit.name.as_str().ends_with(".mount") {
        return None;
    }
    let text = str::from_utf8(unit.contents.as_ref()?.bytes()).ok()?;
    let mut settings = text.lines().filter_map(|line| line.split_once('='));
    settings.rfind(|(key, _)| key.trim() == "Where")?.1.trim().parse().ok()
}

/// With no systemd to ask. `systemctl --root` is not used, because it can follow a symlink out of the root. The
/// links cover the usual unit; the preset, which is how Ignition enables, covers the rest at first boot.
fn enable_for_next_boot(pass: &mut Pass, unit: &Unit, enabled: bool) -> Result<()> {
    let (host, name) = (pass.host, unit.name.as_str());
    let instance = name.split_once('@').and_then(|(prefix, rest)| Some((prefix, rest.rsplit_once('.')?)));
    let (template, subject) = match instance {
        Some((prefix, (instance, kind))) if !instance.is_empty() => {
            (format!("{prefix}@.{kind}"), format!("{prefix}@.{kind} {instance}"))
        }
        _ => (name.to_owned(), name.to_owned()),
    };

    let presets = host.text(PRESETS).unwrap_or_default();
    let line = format!("{} {subject}", if enabled { "enable" } else { "disable" });
    if !presets.lines().any(|known| known == line) {
        let others = presets.lines().filter(|known| known.split_once(' ').is_none_or(|(_, rest)| rest != subject));
        let text: String = others.chain([line.as_str()]).map(|line| format!("{line}\n")).collect();
        pass.fix(format!("preset: {line}"), || host.write(PRESETS, text.as_bytes(), Mode::PUBLIC))?;
    }

    let given = unit
        .contents
        .as_ref()
        .map(|text| (unit.path().to_string(), String::from_utf8_lossy(text.bytes()).into_owned()));
    let candidates = [paths::UNIT_DIR, "/usr/lib/systemd/system", "/lib/systemd/system"]
        .map(|dir| [name, &template].map(|file| format!("{dir}/{file}")));
    let installed = || candidates.into_iter().flatten().find_map(|path| host.text(&path).map(|text| (path, text)));
    let Some((file, text)) = given.or_else(installed) else { return Ok(()) };
    for directory in wanted_by(&text) {
        let link = format!("{}/{directory}/{name}", paths::UNIT_DIR);
        match (enabled, host.exists(&link)) {
            (true, false) if !name.contains("@.") => pass.fix(format!("link {link}"), || host.symlink(&link, &file))?,
            (false, true) => pass.fix(format!("remove {link}"), || host.remove(&link))?,
            _ => {}
        }
    }
    Ok(())
}

/// The `.wants` and `.requires` directories that a unit file's [Install] section names.
fn wanted_by(unit_file: &str) -> Vec<String> {
    let section = unit_file.lines().map(str::trim).skip_while(|line| *line != "[Install]").skip(1);
    let settings = section.take_while(|line| !line.starts_with('[')).filter_map(|line| line.split_once('='));
    let mut directories = Vec::new();
    for (key, units) in settings {
        let suffix = match key.trim() {
            "WantedBy" => "wants",
            "RequiredBy" => "requires",
            _ => continue,
        };
        let units = units.split_whitespace().filter_map(|unit| unit.parse::<slipway_messages::values::UnitName>().ok());
        directories.extend(units.map(|unit| format!("{unit}.{suffix}")));
    }
    directories
}
