//! The rules for versions, registries, CAs and the proxy.

use slipway_messages::{
    document::Fault,
    values::{Source, Version},
};

use super::Findings;
use crate::{
    manifest::{Minor, Spec, minors::SUPPORTED, software::Login},
    pki,
};

pub fn check(spec: &Spec, findings: &mut Findings) {
    version(&spec.kubernetes_version, findings);
    let (major, minor) = Minor::of(&spec.kubernetes_version).least_containerd;
    if spec.install.containerd_version.as_ref().is_some_and(|given| given.series() < (major, minor)) {
        let cause = format!("Kubernetes {} needs containerd {major}.{minor} or later", spec.kubernetes_version);
        findings.warnings.push(Fault::new("install.containerdVersion", cause));
    }
    for (index, source) in spec.trusted_cas.iter().flatten().enumerate() {
        findings.under(&format!("trustedCAs[{index}]"), |findings| ca(source, findings));
    }
    if spec.ntp.as_ref().is_some_and(|ntp| ntp.servers.is_empty()) {
        findings.fault("ntp.servers", "give at least one");
    }
    if let Some(proxy) = &spec.proxy {
        if proxy.http_proxy.is_none() && proxy.https_proxy.is_none() {
            findings.fault("proxy", "give httpProxy, httpsProxy or both");
        }
        findings.under("proxy", |findings| access(&None, &proxy.login, findings));
    }
    let registries = &spec.containerd.registries;
    for (index, registry) in registries.iter().enumerate() {
        findings.under(&format!("containerd.registries[{index}]"), |findings| {
            if registries[..index].iter().any(|earlier| earlier.host == registry.host) {
                findings.fault("host", format!("{} is given twice", registry.host));
            }
            access(&registry.ca, &registry.login, findings);
            for (index, mirror) in registry.mirrors.iter().enumerate() {
                findings.under(&format!("mirrors[{index}]"), |findings| access(&mirror.ca, &mirror.login, findings));
            }
        });
    }
}

fn version(version: &Version, findings: &mut Findings) {
    let (field, oldest) = ("kubernetesVersion", Minor::OLDEST);
    let supported = format!("v1.{} to v1.{}", SUPPORTED.start(), SUPPORTED.end());
    match version.series() {
        (1, minor) if SUPPORTED.contains(&minor) => {}
        (1, minor) if minor > *SUPPORTED.end() => {
            findings.warnings.push(Fault::new(field, format!("{version} is untested: this Slipway knows {supported}")))
        }
        (1, minor) if minor >= oldest => findings
            .warnings
            .push(Fault::new(field, format!("{version} is no longer tested; upgrade to one of {supported}"))),
        (2.., _) => findings.fault(field, format!("{version} is not supported: this Slipway knows {supported}")),
        _ => findings.fault(field, format!("{version} is not supported: Slipway needs v1.{oldest}.0 or later")),
    }
}

fn access(authority: &Option<Source>, login: &Option<Login>, findings: &mut Findings) {
    authority.iter().for_each(|source| findings.under("ca", |findings| ca(source, findings)));
    let Some(Login { username, password }) = login else { return };
    if username.is_empty() || username.contains(|c: char| c == ':' || c.is_control()) {
        findings.fault("login.username", "expected a name with no colon");
    }
    if password.content.is_some() && password.text().trim().is_empty() {
        findings.fault("login.password", format!("{} holds no text", password.origin()));
    }
}

fn ca(source: &Source, findings: &mut Findings) {
    if let Some(Err(cause)) = source.content.as_ref().map(|_| pki::certificates_in(&source.text())) {
        findings.fault("", format!("{} {cause}", source.origin()));
    }
}
