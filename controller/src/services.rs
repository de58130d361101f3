//! `slipway-controller install`: what the package does, for programs that came without one.

use std::{fs, path::Path, process::Command};

use anyhow::{Context, Result, ensure};
use slipway_installation::directory::write_as;

const PROGRAMS: [&str; 3] = ["slipway", "slipway-controller", "slipway-agent"];
const FILES: [(&str, &str); 4] = [
    ("/etc/systemd/system/slipway-broker.service", include_str!("../../systemd/slipway-broker.service")),
    ("/etc/systemd/system/slipway-controller.service", include_str!("../../systemd/slipway-controller.service")),
    ("/etc/sysusers.d/slipway.conf", include_str!("../../systemd/sysusers.conf")),
    ("/etc/tmpfiles.d/slipway.conf", include_str!("../../systemd/tmpfiles.conf")),
];

pub fn install() -> Result<()> {
    ensure_possible()?;
    ensure!(!is_packaged()?, "the package has installed the services already");
    put_in_place()?;
    let next = "Run `slipway-controller setup --advertise HOST`, or first `slipway restore`";
    std::io::Write::write_all(&mut std::io::stdout(), format!("Installed. {next}.\n").as_bytes()).ok();
    Ok(())
}

pub fn ensure_possible() -> Result<()> {
    ensure!(nix::unistd::geteuid().is_root(), "installing the services needs root");
    ensure!(Path::new("/run/systemd/system").exists(), "installing the services needs a machine that runs systemd");
    Ok(())
}

pub fn is_packaged() -> Result<bool> {
    Ok(std::env::current_exe()?.parent() == Some(Path::new("/usr/bin")))
}

pub fn run(program: &str, arguments: &[&str]) -> Result<()> {
    let status = Command::new(program).args(arguments).status().with_context(|| format!("cannot run {program}"))?;
    ensure!(status.success(), "{program} failed");
    Ok(())
}

/// Gives whether any program is new there.
pub fn put_in_place() -> Result<bool> {
    let own = std::env::current_exe()?;
    let programs = PROGRAMS.map(|name| own.with_file_name(name));
    if let Some(missing) = programs.iter().find(|program| !program.exists()) {
        anyhow::bail!("there is no {}\nhelp: install slipway-agent beside this program too", missing.display());
    }
    let mut has_changed = false;
    for (name, from) in PROGRAMS.iter().zip(programs) {
        let (to, program) = (Path::new("/usr/local/bin").join(name), fs::read(from)?);
        if fs::read(&to).ok().as_ref() != Some(&program) {
            write_as(&to, &program, 0o755)?;
            has_changed = true;
        }
    }
    for (path, text) in FILES.map(|(path, text)| (Path::new(path), text)) {
        fs::create_dir_all(path.parent().context("a file has a directory")?)?;
        write_as(path, text.as_bytes(), 0o644)?;
    }
    run("systemd-sysusers", &["slipway.conf"])?;
    run("systemctl", &["daemon-reload"])?;
    Ok(has_changed)
}
