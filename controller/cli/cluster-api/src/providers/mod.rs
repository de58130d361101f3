//! The infrastructure half. HCS and DCS become drivers and slots; any other provider's is left to whoever made the nodes.

mod dcs;
mod hcs;

use std::{cell::RefCell, collections::HashMap};

use crate::{
    endpoint::Endpoint,
    field::Field,
    marks::RETAIN,
    native::{Native, map},
    objects::{Object, Objects, leave_marks},
    pool::Pool,
};

const SELECTOR_ANNOTATION: &str = "slipway.dev/selector";
const LEFT: &str = "left to the infrastructure";
const ASSIGNED: &str = "the provider assigns this when it makes a machine; leave it out of a template";

#[derive(Default)]
enum Provider<'a> {
    Hcs(hcs::Subnets<'a>),
    Dcs,
    #[default]
    Other,
}

#[derive(Default)]
pub struct Infrastructure<'a> {
    provider: Provider<'a>,
    pub native: Native,
    /// They must agree.
    pub endpoints: Vec<Endpoint<'a>>,
    /// A DNS name for the endpoint's address.
    pub alias: Option<Field<'a>>,
    pub network_type: Option<Field<'a>>,
    /// Its reference is at fault.
    pub is_missing: bool,
    /// For the control plane's template.
    spread: Native,
    /// By the name of each pool of slots, the pool of nodes that has it.
    claims: RefCell<HashMap<&'a str, String>>,
}

#[derive(Default)]
pub struct Machines {
    /// None for a pool of enrolled nodes.
    pub native: Option<Native>,
    pub selector: Native,
    pub retains: Native,
}

impl<'a> Infrastructure<'a> {
    pub fn read(objects: &Objects<'a>, cluster: &Object<'a>) -> Self {
        let reference = cluster.spec().key("infrastructureRef");
        let Some(object) = reference.is_given().then(|| objects.follow(cluster, &reference, None)).flatten() else {
            return Self { is_missing: reference.is_given(), ..Self::default() };
        };
        let spec = object.spec();
        let own = match object.kind {
            "HCSCluster" => hcs::cluster(objects, object),
            "DCSCluster" => dcs::cluster(objects, object),
            _ => {
                let endpoints = Vec::from_iter(Endpoint::given(&spec.key("controlPlaneEndpoint")));
                leave_but(&spec, "controlPlaneEndpoint");
                return Self { endpoints, ..Self::default() };
            }
        };
        spec.key("encryptionProviderConfigRef")
            .refuse("Slipway makes the key that encrypts Secrets, and cannot use this one");
        Self { network_type: Some(spec.key("networkType").required()), ..own }
    }

    pub fn is_huawei(&self) -> bool {
        !matches!(self.provider, Provider::Other)
    }

    /// For the API server's certificate.
    pub fn names(&self) -> Vec<Native> {
        self.alias.iter().map(Field::copy).collect()
    }

    pub fn machines(&self, objects: &Objects<'a>, pool: &Pool<'a, '_>) -> Machines {
        let expected = match self.provider {
            Provider::Hcs(_) => Some("HCSMachineTemplate"),
            Provider::Dcs => Some("DCSMachineTemplate"),
            Provider::Other => None,
        };
        let (reference, zone) = (pool.machine.key("infrastructureRef"), pool.machine.key("failureDomain"));
        zone.leave(LEFT);
        let Some(object) = objects.follow(pool.object, &reference, expected) else {
            return Machines { native: Some(reference.key("name").gives(Native::default())), ..Machines::default() };
        };
        let (metadata, spec) = (object.spec().get("template.metadata"), object.spec().get("template.spec"));
        let (key, slots_kind) = match object.kind {
            "HCSMachineTemplate" => ("configPoolRef", "HCSMachineConfigPool"),
            "DCSMachineTemplate" => ("ipHostPoolRef", "DCSIpHostnamePool"),
            _ => return enrolled(pool, object),
        };
        if !self.is_huawei() && !self.is_missing {
            reference.key("kind").fault("this needs the Cluster's infrastructureRef to be of the same provider");
        }
        let retains = metadata.key("annotations").key(RETAIN).copy();
        leave_marks(&metadata);
        spec.key("providerID").refuse(ASSIGNED);
        let slots = objects.follow(object, &spec.key(key), Some(slots_kind));
        let slots = slots.filter(|slots| self.claim(slots, pool, &reference)).map_or(spec.nothing(), Object::spec);
        let (template, slots) = match (&self.provider, key) {
            (Provider::Hcs(subnets), _) => (hcs::template(&spec), hcs::slots(&slots, Some(subnets))),
            (_, "configPoolRef") => (hcs::template(&spec), hcs::slots(&slots, None)),
            _ => (dcs::template(&spec), dcs::slots(&slots, &spec)),
        };
        let template = template.and(map! {"spread": pool.is_control_plane.then(|| self.spread.clone())});
        let native = reference.gives(map! {"template": spec.gives(template), "slots": slots});
        Machines { native: Some(native), selector: selector(pool).unwrap_or_default(), retains }
    }

    fn claim(&self, slots: &Object<'a>, pool: &Pool, reference: &Field) -> bool {
        let other = self.claims.borrow_mut().insert(slots.name, pool.object.root.origin.field.clone());
        if let Some(other) = &other {
            reference.fault(format!(
                "{other} takes its hosts from {} too; give each a {} of its own",
                slots.name, slots.kind
            ));
        }
        other.is_none()
    }
}

/// Notes all of a map but for one key.
fn leave_but(map: &Field, kept: &str) {
    let rest: Vec<_> = map.entries().into_iter().filter(|(key, _)| *key != kept).collect();
    rest.iter().for_each(|(_, field)| field.settle());
    if !rest.is_empty() {
        map.note(format!("{LEFT}: {}", rest.iter().map(|(key, _)| *key).collect::<Vec<_>>().join(", ")));
    }
}

fn enrolled(pool: &Pool, template: &Object) -> Machines {
    // Bring Your Own Host chooses among registered hosts, as Slipway does.
    let own = template.spec().get("template.spec.selector");
    let is_byoh = template.kind == "ByoMachineTemplate" && own.is_given();
    let labels = is_byoh.then(|| {
        own.key("matchExpressions").refuse("nodes are chosen only by matchLabels");
        own.gives(Native::map(
            own.key("matchLabels").entries().into_iter().map(|(key, value)| (key, value.copy_or_empty())),
        ))
    });
    template.spec().leave(LEFT);
    let selector = selector(pool).or(labels);
    if selector.is_none() {
        pool.object.root.note(format!(
            "Slipway makes no machines from any {}, and takes free enrolled nodes, for a control plane only those labelled \
             role=control-plane; to choose them, annotate this \
             object with {SELECTOR_ANNOTATION}: KEY=VALUE",
            template.kind
        ));
    }
    Machines { selector: selector.unwrap_or_default(), ..Machines::default() }
}

fn selector(pool: &Pool) -> Option<Native> {
    let field = pool.object.annotation(SELECTOR_ANNOTATION);
    let pairs: Option<Vec<_>> = field.text()?.split(',').map(|pair| pair.trim().split_once('=')).collect();
    if pairs.is_none() {
        field.fault("expected KEY=VALUE, or several with commas between them");
    }
    Some(field.gives(Native::map(pairs?.into_iter().map(|(key, value)| (key, value.into())))))
}

/// Both providers say GB and MB, and count in powers of two.
fn size(field: &Field, unit: &str) -> Native {
    if field.clone().required().number() == Some(0) {
        field.fault("expected at least 1");
    }
    field.gives(field.number().map(|number| format!("{number}{unit}")))
}

fn hostname(field: &Field) -> Native {
    let is_end = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit();
    let is_valid = |name: &str| {
        name.starts_with(is_end) && name.ends_with(is_end) && name.chars().all(|c| is_end(c) || "-.".contains(c))
    };
    if field.clone().required().text().is_some_and(|name| !is_valid(name)) {
        field.fault("use lower-case letters, digits, '-' and '.', with a letter or digit at each end");
    }
    let at = field.origin.position;
    field.copy().or_stand_in(format!("stand-in-{}-{}", at.line, at.column))
}

/// Where a disk is mounted, and how. A disk that is given no format gets `default`.
fn mount(disk: &Field, path: &str, default: Option<&str>) -> Native {
    let (path, format) = (disk.key(path), disk.key("format"));
    if !path.is_given() {
        path.fault("this is required: a raw disk is not supported");
    }
    let format = if default.is_none() { format.required() } else { format };
    let name = if format.is_given() { format.one_of(&["xfs", "ext4"]) } else { default };
    disk.gives(map! {"mountPath": path.copy(), "format": format.gives(name)})
}

fn mount_options(list: &Field) -> Native {
    let split = |item: &Field| {
        let options = item.text().unwrap_or_default().split(',').map(str::trim);
        options.filter(|option| !["", "defaults"].contains(option)).map(|option| item.gives(option)).collect::<Vec<_>>()
    };
    list.gives(list.items().iter().flat_map(split).collect::<Vec<_>>())
}

/// Persistent disks, in the order of their `slot`.
fn in_order<'a>(list: &Field<'a>) -> Vec<(Option<u32>, Field<'a>)> {
    let mut disks: Vec<_> = list.items().into_iter().map(|disk| (disk.key("slot").required().number(), disk)).collect();
    disks.sort_by_key(|(slot, _)| *slot);
    for pair in disks.windows(2).filter(|pair| pair[0].0.is_some() && pair[0].0 == pair[1].0) {
        pair[1].1.key("slot").fault("another disk of this host has this slot");
    }
    disks
}
