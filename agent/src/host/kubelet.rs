//! The kubelet that runs, whoever has set it up.

use anyhow::{Context, Result, ensure};
use slipway_messages::{
    inspection::{Flags, flags},
    paths,
};
use x509_parser::pem::Pem;

use super::{Host, Program};

impl Host {
    /// From its process, since any number of units and files may have had a hand in them.
    pub fn kubelet_flags(&self) -> Result<Flags> {
        ensure!(self.runs_systemd(), "this machine does not run systemd");
        let id = Program::new("systemctl", ["show", "--property=MainPID", "--value", "kubelet.service"]).run()?;
        let line = self.text(format!("/proc/{}/cmdline", id.trim())).context("kubelet.service does not run")?;
        Ok(flags(line.split('\0').filter(|word| !word.is_empty())))
    }

    /// The text of the kubelet's unit, and of the drop-in that kubeadm's package gives it.
    pub fn kubelet_unit(&self) -> Result<String> {
        let asked = ["show", "--property=FragmentPath,DropInPaths", "--value", "kubelet.service"];
        let listed = Program::new("systemctl", asked).run()?;
        let is_replaced = |path: &&str| path.ends_with("/kubelet.service") || path.ends_with("/10-kubeadm.conf");
        Ok(Vec::from_iter(listed.split_whitespace().filter(is_replaced).filter_map(|path| self.text(path))).join("\n"))
    }

    /// The name under which the API server knows this kubelet.
    pub fn kubelet_name(&self) -> Option<String> {
        let pair = self.text(paths::KUBELET_CLIENT_CERTIFICATE)?;
        let pem = Pem::iter_from_buffer(pair.as_bytes()).flatten().find(|block| block.label == "CERTIFICATE")?;
        let certificate = pem.parse_x509().ok()?;
        let user = certificate.subject().iter_common_name().next()?.as_str().ok()?;
        user.strip_prefix("system:node:").map(Into::into)
    }
}
