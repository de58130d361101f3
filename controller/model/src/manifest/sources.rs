//! The places where a manifest takes `content`, `fromFile` or `fromEnv`.

use slipway_messages::{
    document::{Fault, is_within},
    values::Contents,
};

use super::{Spec, concealed::is_reference};

/// Any place in a manifest that takes content.
pub struct Place<'a> {
    pub field: String,
    pub content: &'a mut Option<Contents>,
    pub from_file: &'a mut Option<String>,
    pub from_env: &'a mut Option<String>,
}

/// Drops the findings in fields whose content is a reference to what the controller has stored, and so is not at hand to judge.
pub fn spare_references(spec: &mut Spec, findings: &mut Vec<Fault>) {
    let is_referring = |place: &Place| place.content.as_ref().is_some_and(|content| is_reference(content.bytes()));
    let referring: Vec<Place> = places(spec).into_iter().filter(is_referring).collect();
    findings.retain(|finding| !referring.iter().any(|place| is_within(&finding.field, &place.field)));
}

pub fn places(spec: &mut Spec) -> Vec<Place<'_>> {
    macro_rules! source {
        ($field:expr, $owner:expr) => {
            Place {
                field: $field,
                content: &mut $owner.content,
                from_file: &mut $owner.from_file,
                from_env: &mut $owner.from_env,
            }
        };
    }
    let fields: Vec<String> = spec.all_pools().map(|(field, _)| field).collect();
    let (mut all, mut volumes) = (Vec::new(), Vec::new());
    for (field, pool) in fields.iter().zip(std::iter::once(&mut spec.control_plane).chain(&mut spec.pools)) {
        all.extend(
            pool.files.iter_mut().enumerate().map(|(index, file)| source!(format!("{field}.files[{index}]"), file)),
        );
        all.extend(
            pool.patches
                .iter_mut()
                .enumerate()
                .map(|(index, patch)| source!(format!("{field}.patches[{index}]"), patch)),
        );
        all.extend(pool.ignition.iter_mut().map(|ignition| source!(format!("{field}.ignition"), ignition)));
        all.extend(pool.cloud_config.iter_mut().map(|config| source!(format!("{field}.cloudConfig"), config)));
        volumes.push((field.clone(), &mut pool.volumes));
    }
    volumes.extend(
        spec.nodes.iter_mut().enumerate().map(|(index, node)| (format!("spec.nodes[{index}]"), &mut node.volumes)),
    );
    for (field, volumes) in volumes {
        let keys =
            volumes.iter_mut().enumerate().filter_map(|(index, volume)| Some((index, &mut volume.luks.as_mut()?.key)));
        all.extend(keys.map(|(index, key)| source!(format!("{field}.volumes[{index}].luks.key"), key)));
    }
    for (index, addon) in spec.addons.iter_mut().enumerate() {
        let secrets = addon.secrets.iter_mut();
        all.extend(secrets.map(|(name, secret)| source!(format!("spec.addons[{index}].secrets.{name}"), secret)));
    }
    if let Some(infrastructure) = &mut spec.infrastructure {
        let driver = infrastructure.name();
        let own = infrastructure.sources().into_iter();
        all.extend(own.map(|(field, source)| source!(format!("spec.infrastructure.{driver}.{field}"), source)));
    }
    let cas = spec.trusted_cas.iter_mut().flatten().enumerate();
    all.extend(cas.map(|(index, ca)| source!(format!("spec.trustedCAs[{index}]"), ca)));
    let proxy_login = spec.proxy.iter_mut().flat_map(|proxy| &mut proxy.login);
    all.extend(proxy_login.map(|login| source!("spec.proxy.login.password".into(), login.password)));
    for (index, registry) in spec.containerd.registries.iter_mut().enumerate() {
        let field = format!("spec.containerd.registries[{index}]");
        let mirrors = registry.mirrors.iter_mut().enumerate();
        let mirrors =
            mirrors.map(|(index, mirror)| (format!("{field}.mirrors[{index}]"), &mut mirror.ca, &mut mirror.login));
        for (field, ca, login) in mirrors.chain([(field.clone(), &mut registry.ca, &mut registry.login)]) {
            all.extend(ca.iter_mut().map(|ca| source!(format!("{field}.ca"), ca)));
            all.extend(login.iter_mut().map(|login| source!(format!("{field}.login.password"), login.password)));
        }
    }
    all
}

pub fn missing(spec: &Spec) -> Vec<Fault> {
    let mut spec = spec.clone();
    let faults = places(&mut spec).into_iter().filter(|source| source.content.is_none()).map(|source| {
        let cause = match source.from_file.is_some() || source.from_env.is_some() {
            true => "only the `slipway` command reads fromFile and fromEnv; give content",
            false => "give one of content, fromFile and fromEnv",
        };
        Fault::new(source.field, cause)
    });
    faults.collect()
}
