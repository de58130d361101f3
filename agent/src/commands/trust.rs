//! CAs that the whole machine trusts, the way Debian and Ubuntu keep them.

use anyhow::{Result, ensure};
use slipway_messages::{command::TrustedCas, values::digest};

use super::{Pass, files};
use crate::host::Program;

const DIRECTORY: &str = "/usr/local/share/ca-certificates/slipway";
const KEY: &str = "trusted-cas";

pub fn converge(pass: &mut Pass, wanted: &TrustedCas) -> Result<()> {
    let (host, journal) = (pass.host, pass.journal);
    let name = |certificate: &String| format!("slipway-{}.crt", &digest(certificate)[..16]);
    ensure!(
        !host.is_live() || host.has_program("update-ca-certificates"),
        "the package ca-certificates is not installed"
    );
    for certificate in &wanted.certificates {
        files::own_file(pass, format!("{DIRECTORY}/{}", name(certificate)), certificate.as_str())?;
    }
    let names: Vec<String> = wanted.certificates.iter().map(name).collect();
    for stale in host.list(DIRECTORY)?.iter().filter(|found| !names.contains(found)) {
        pass.fix(format!("remove {stale}"), || host.remove(format!("{DIRECTORY}/{stale}")))?;
    }
    // The record is what makes this happen after a crash that came just after the files were written.
    if host.is_live() && (!pass.differences.is_empty() || journal.get(KEY)? != Some(names.clone())) {
        pass.fix("update the system's list of CAs", || {
            journal.remove(KEY)?;
            Program::new("update-ca-certificates", [""; 0]).timeout(std::time::Duration::from_secs(300)).run()?;
            journal.put(KEY, &names)
        })?;
    }
    Ok(())
}
