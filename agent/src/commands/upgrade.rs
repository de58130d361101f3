//! Replaces the agent. The old program supervises this, and stays in its place until the new one has reached the
//! controller. Till then the new one runs by a drop-in under /run, which a reboot takes away.

use std::{
    fs::File,
    path::{Path, PathBuf},
    time::{Duration, Instant},
};

use anyhow::{Context as _, Result, anyhow, ensure};
use serde::{Deserialize, Serialize};
use slipway_download::{Download, Proxy, Trust};
use slipway_messages::{
    command::AgentUpgrade,
    values::{Mode, Sha256},
};

use super::{Context, waiting::comes_true};
use crate::{journal::Journal, link::Settled};

const UNIT: &str = "slipway-agent.service";
const DROPIN: &str = "/run/systemd/system/slipway-agent.service.d/90-trial.conf";
pub(super) const COMMANDS_LOCK: &str = "commands";
const TRIAL: &str = "trial";
const MAX_BYTES: u64 = 256 << 20;

#[derive(Serialize, Deserialize)]
struct Trial {
    program: Sha256,
    passed: bool,
}

/// No upgrade begins while the file is open.
pub fn hold_off_upgrades(journal: &Journal) -> Result<File> {
    let file = journal.lock_file(COMMANDS_LOCK)?;
    file.lock_shared()?;
    Ok(file)
}

/// For an agent whose first report the controller has stored.
pub fn pass_trial(journal: &Journal, program: &Sha256) -> Result<()> {
    // A damaged record passes no trial, so the old agent comes back.
    match journal.get::<Trial>(TRIAL) {
        Ok(Some(trial)) if trial.program == *program => journal.put(TRIAL, &Trial { passed: true, ..trial }),
        _ => Ok(()),
    }
}

/// The agent's place, and that of one on trial.
fn places() -> Result<(PathBuf, PathBuf)> {
    let own = std::env::current_exe()?;
    let is_installed = ["/usr/bin", "/usr/local/bin"].iter().any(|place| own.parent() == Some(Path::new(place)));
    ensure!(is_installed, "the agent is in neither /usr/bin nor /usr/local/bin, so upgrade it as you installed it");
    Ok((own.with_file_name("slipway-agent"), own.with_file_name("slipway-agent-trial")))
}

pub fn prepare(context: &Context) -> Result<()> {
    ensure!(context.host.is_system_service(), "the agent does not run as {UNIT}, so upgrade it as you installed it");
    places().map(drop)
}

pub fn execute(context: &Context, upgrade: &AgentUpgrade) -> Result<()> {
    let (Context { host, journal, .. }, (place, trial)) = (context, places()?);
    let architecture = std::env::consts::ARCH.parse().map_err(anyhow::Error::msg)?;
    let program = upgrade.programs.get(&architecture).context("the controller has no agent for this architecture")?;
    let bytes = fetch(journal, upgrade, program)?;
    let deadline = Instant::now() + upgrade.wait.duration();
    let lock = |name| {
        let file = journal.lock_file(name)?;
        let patience = deadline.saturating_duration_since(Instant::now());
        ensure!(
            comes_true(patience, || Ok(file.try_lock().is_ok()))?,
            "a command is still running, so nothing was changed"
        );
        Ok(file)
    };
    let _idle = (lock(COMMANDS_LOCK)?, lock("changes")?);

    // Undoes the trial if this process is killed, which frees the lock.
    let undo = format!("test ! -e {DROPIN} || {{ rm {DROPIN}; systemctl daemon-reload; systemctl restart {UNIT}; }}");
    let held = journal.directory().join(format!("{COMMANDS_LOCK}.lock"));
    let arguments = ["--shared", held.to_str().context("the agent's directory is not UTF-8")?, "sh", "-c", &undo];
    host.start_unit(&format!("slipway-undo-{}", upgrade.id), Path::new("flock"), &arguments)?;

    let executable = Mode::from_bits(0o755);
    let result = host.write(&trial, &bytes, executable).and_then(|()| {
        try_out(context, &trial, program, upgrade.reconnect_timeout.duration())?;
        host.write(&place, &bytes, executable)
    });
    host.remove(DROPIN)?;
    host.reload_systemd()?;
    host.systemctl("restart", UNIT)?;
    host.remove(&trial)?;
    journal.remove(TRIAL)?;
    result.map_err(|error| anyhow!("the old agent is back: {error:#}"))
}

fn fetch(journal: &Journal, upgrade: &AgentUpgrade, program: &Sha256) -> Result<Vec<u8>> {
    let trust = Trust::Only(vec![Settled::load(journal)?.identity.installation.ca.into()]);
    let url = upgrade.server.join(&format!("agent/{program}"));
    let bytes = Download { trust, proxy: Proxy::None, max_bytes: MAX_BYTES, ..Download::new(url.as_str()) }.to_vec()?;
    ensure!(Sha256::of(&bytes[..])? == *program, "what the controller sent has another SHA-256");
    Ok(bytes)
}

fn try_out(Context { host, journal, .. }: &Context, path: &Path, program: &Sha256, patience: Duration) -> Result<()> {
    journal.put(TRIAL, &Trial { program: program.clone(), passed: false })?;
    let seconds = patience.as_secs();
    let dropin = format!("[Service]\nExecStart=\nExecStart={} run\nTimeoutStartSec={seconds}\n", path.display());
    host.write(DROPIN, dropin.as_bytes(), Mode::PUBLIC)?;
    host.reload_systemd()?;
    host.systemctl("restart", UNIT)?;
    let has_passed = || Ok(matches!(journal.get(TRIAL), Ok(Some(Trial { passed: true, .. }))));
    ensure!(comes_true(patience, has_passed)?, "the new one did not reach the controller in {seconds} s");
    Ok(())
}

#[test]
fn released_records_open_whole() {
    crate::released::opens::<Trial>("trial");
}
