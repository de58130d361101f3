//! systemd, through its own programs.

use std::{ffi::OsString, path::Path, time::Duration};

use anyhow::{Context, Result, anyhow};
use slipway_messages::values::last_lines;

use super::{Host, Program};

impl Host {
    /// Whether there is a systemd to talk to.
    pub fn runs_systemd(&self) -> bool {
        self.is_live() && self.exists("/run/systemd/system")
    }

    /// Whether this process is the agent's service.
    pub fn is_system_service(&self) -> bool {
        self.runs_systemd() && std::env::var_os("NOTIFY_SOCKET").is_some() && nix::unistd::geteuid().is_root()
    }

    /// One that Slipway wrote.
    pub fn remove_unit(&self, name: &str) -> Result<()> {
        let file = format!("{}/{name}", slipway_messages::paths::UNIT_DIR);
        if !self.exists(&file) {
            return Ok(());
        }
        ["stop", "disable"].iter().try_for_each(|verb| self.systemctl(verb, name))?;
        self.remove(file)?;
        self.reload_systemd()
    }

    pub fn reload_systemd(&self) -> Result<()> {
        if self.runs_systemd() {
            Program::new("systemctl", ["daemon-reload"]).run()?;
        }
        Ok(())
    }

    /// `systemctl VERB UNIT`. A failure comes with the end of the unit's log.
    pub fn systemctl(&self, verb: &str, unit: &str) -> Result<()> {
        assert!(self.is_live(), "nothing is started under a root directory");
        let result = Program::new("systemctl", [verb, "--", unit]).timeout(Duration::from_secs(300)).run();
        result.map(drop).map_err(|error| {
            let log = last_lines(&self.unit_log(unit, 6).unwrap_or_default(), 6);
            anyhow!(
                "cannot {verb} {unit}: {error:#}{}",
                log.iter().map(|line| format!("\n  {line}")).collect::<String>()
            )
        })
    }

    /// Unlike `systemctl enable`, it leaves the reload to the caller, who has one to do anyway.
    pub fn enable_without_reload(&self, unit: &str) -> Result<()> {
        assert!(self.is_live(), "nothing is enabled under a root directory");
        let enable = Program::new("systemctl", ["enable", "--no-reload", "--", unit]).run();
        enable.map(drop).with_context(|| format!("cannot enable {unit}"))
    }

    /// Debian's and Ubuntu's packages leave the first, and SUSE's the second.
    pub fn requires_reboot(&self) -> bool {
        self.exists("/run/reboot-required") || self.exists("/run/reboot-needed")
    }

    /// Returns as soon as systemd has taken the order.
    pub fn reboot(&self) -> Result<()> {
        Program::new("systemctl", ["reboot"]).run().map(drop)
    }

    /// What `systemctl is-enabled` says: `enabled`, `disabled`, `static` and so on.
    pub fn enablement(&self, unit: &str) -> Result<String> {
        Ok(Program::new("systemctl", ["is-enabled", "--", unit]).output()?.stdout.trim().into())
    }

    /// Whether a unit runs, or is about to.
    pub fn is_running(&self, unit: &str) -> Result<bool> {
        if !self.runs_systemd() {
            return Ok(false);
        }
        let state = Program::new("systemctl", ["is-active", "--", unit]).output()?.stdout;
        Ok(matches!(state.trim(), "active" | "activating" | "reloading"))
    }

    /// How long ago it was last started.
    pub fn age_of(&self, unit: &str) -> Option<Duration> {
        let asked = ["show", "--property=ActiveEnterTimestampMonotonic", "--value", "--", unit];
        let started = Duration::from_micros(Program::new("systemctl", asked).run().ok()?.trim().parse().ok()?);
        Duration::try_from_secs_f64(self.text("/proc/uptime")?.split(' ').next()?.parse().ok()?)
            .ok()?
            .checked_sub(started)
    }

    pub fn unit_log(&self, unit: &str, lines: u16) -> Result<String> {
        let (unit, lines) = (format!("--unit={unit}"), format!("--lines={lines}"));
        Program::new("journalctl", ["--quiet", "--no-pager", "--output=short-iso", &unit, &lines])
            .keep_last(128 << 10)
            .run()
    }

    /// Starts a program that outlives this one. A child of the agent's service would be killed with it, so there
    /// it becomes a transient unit.
    pub fn start_apart(&self, unit: &str, program: &Path, arguments: &[&str]) -> Result<()> {
        if !self.is_system_service() {
            return Program::new(program, arguments).detach();
        }
        self.start_unit(unit, program, arguments)
    }

    pub fn start_unit(&self, unit: &str, program: &Path, arguments: &[&str]) -> Result<()> {
        let options =
            ["--quiet", "--collect", "--service-type=exec", "--description=Slipway command", "--unit", unit, "--"];
        let mut all: Vec<OsString> = options.map(Into::into).into();
        all.push(program.into());
        all.extend(arguments.iter().map(|argument| argument.replace('$', "$$").into()));
        Program::new("systemd-run", all).run().map(drop)
    }
}
