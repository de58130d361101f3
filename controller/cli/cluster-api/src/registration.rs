//! `initConfiguration` and `joinConfiguration`. A pool has one set of settings, so the control plane gets both.

use std::{collections::BTreeSet, net::IpAddr};

use slipway_messages::paths;

use crate::{
    endpoint::API_PORT,
    field::Field,
    flags::{self, Flag, is_templated},
    native::{Native, map},
};

const DIFFERS: &str = "this differs from initConfiguration, and all control planes are set up alike";
const FOR_ALL: &str = "given for only one of init and join, and applied to every control plane";
pub const OWN_PROVIDER_ID: &str = "left out: a node has a providerID if one of Slipway's drivers made its machine";

#[derive(Default)]
pub struct Skipped {
    pub coredns: bool,
    pub kube_proxy: bool,
}

/// What a kubelet registers with.
pub struct Registration<'a> {
    pub flags: Vec<Flag<'a>>,
    pub labels: Vec<(String, Native)>,
    pub taints: Field<'a>,
}

/// `stages` are a pool's configuration for init, for join, or for both in that order.
pub fn read<'a>(stages: &[Field<'a>]) -> Registration<'a> {
    stages.iter().for_each(fixed);
    let each = stages.iter().map(|stage| {
        let all = flags::read(&stage.get("nodeRegistration.kubeletExtraArgs"));
        let (labels, rest): (Vec<_>, Vec<_>) = all.into_iter().partition(|flag| flag.name == "node-labels");
        (
            labels.iter().flat_map(|flag| labels_of(&flag.value)).collect(),
            rest.into_iter().filter(reaches_kubelet).collect(),
        )
    });
    let (labels, flags): (Vec<Vec<_>>, Vec<Vec<_>>) = each.unzip();
    let flags = unite(flags, |flag: &Flag<'a>| (flag.name, flag.value.peek(), &flag.value));
    let labels = unite(labels, |(key, value, field)| (key, value, field));
    let labels = labels.into_iter().map(|(key, value, field)| (key.into(), field.gives(value))).collect();
    let spell = |taints: &Field| {
        let one =
            |taint: &Field| ["key", "value", "effect"].map(|key| taint.key(key).text().unwrap_or_default()).join(" ");
        taints.items().iter().map(one).collect::<BTreeSet<_>>()
    };
    Registration { flags, labels, taints: agreed(stages, "nodeRegistration.taints", spell) }
}

/// A setting that may be given for init, for join, or alike for both.
pub fn agreed<'a, T: PartialEq>(stages: &[Field<'a>], path: &str, value: impl Fn(&Field<'a>) -> T) -> Field<'a> {
    match &stages.iter().map(|stage| stage.get(path)).collect::<Vec<_>>()[..] {
        [init, join] if init.is_present() && join.is_present() => {
            if value(init) != value(join) {
                join.fault(DIFFERS);
            }
            init.clone()
        }
        [init, join] if init.is_present() || join.is_present() => {
            let given = if init.is_present() { init } else { join };
            given.note(FOR_ALL);
            given.clone()
        }
        all => all[0].clone(),
    }
}

/// Of one list, or of init's and join's.
fn unite<'a, T>(lists: Vec<Vec<T>>, parts: impl Fn(&T) -> (&'a str, &'a str, &Field<'a>)) -> Vec<T> {
    let mut lists = lists.into_iter();
    let mut init = lists.next().unwrap_or_default();
    let Some(mut join) = lists.next() else { return init };
    let values = |list: &[T], name: &str| -> Vec<&str> {
        list.iter().map(&parts).filter(|(other, ..)| *other == name).map(|(_, value, _)| value).collect()
    };
    for (name, _, field) in init.iter().chain(&join).map(&parts) {
        if values(&init, name).is_empty() || values(&join, name).is_empty() {
            field.note(format!("{name} is {FOR_ALL}"));
        }
    }
    join.retain(|item| {
        let (name, value, field) = parts(item);
        let known = values(&init, name);
        if !known.is_empty() && !known.contains(&value) {
            field.fault(DIFFERS);
        }
        known.is_empty()
    });
    init.extend(join);
    init
}

fn labels_of<'a>(field: &Field<'a>) -> Vec<(&'a str, &'a str, Field<'a>)> {
    let pairs = field.text().unwrap_or_default().split(',').map(str::trim).filter(|pair| !pair.is_empty());
    let label = |pair: &'a str| {
        let (key, value) = pair.split_once('=').unwrap_or((pair, ""));
        if key == "metal3.io/uuid" {
            field.note("metal3.io/uuid is left out: only that provider knows it, and only that provider reads it");
        } else if is_templated(pair) {
            field.fault(format!("the label {key} is the same on every node of a pool, and cannot be a template"));
        } else {
            return Some((key, value, field.clone()));
        }
        None
    };
    pairs.filter_map(label).collect()
}

fn reaches_kubelet(flag: &Flag) -> bool {
    let value = flag.value.peek();
    // What is no address, or no host name, is a word that a script was to replace on each node.
    let is_per_node = match flag.name {
        "node-ip" => !value.is_empty() && value.split(',').any(|address| address.trim().parse::<IpAddr>().is_err()),
        "hostname-override" => is_templated(value) || value.contains(|c: char| c.is_ascii_uppercase() || c == '$'),
        name => name == "provider-id",
    };
    if is_per_node {
        leave_for_one_node(flag);
    }
    !is_per_node && !flag.value.is_left() && flag.passes()
}

/// If it is a flag of the kubelet that says which node this is.
pub fn leave_for_one_node(flag: &Flag) {
    flag.value.leave(match flag.name {
        "provider-id" => OWN_PROVIDER_ID,
        "node-ip" => "left out: Slipway gives each kubelet its node's address",
        "hostname-override" => "left out: a node keeps the name that it enrolled with",
        _ => return,
    });
}

/// What Slipway decides for itself.
fn fixed(stage: &Field) {
    for key in ["apiVersion", "kind"] {
        stage.key(key).text();
    }
    let node = stage.key("nodeRegistration");
    node.key("name").leave("has no effect: a node keeps the name that it enrolled with");
    node.key("imagePullSerial").leave("has no effect: images are pulled side by side");
    check_runtime(&node.key("criSocket"));
    for key in ["bootstrapTokens", "discovery"] {
        stage.key(key).leave("has no effect: nodes join with certificates from Slipway, and with no token");
    }
    stage.key("timeouts").leave("has no effect: kubeadm's own timeouts apply");
    stage.key("caCertPath").only(paths::CA_CERTIFICATE, "Slipway puts the CA there");
    let local = stage.either("localAPIEndpoint", "controlPlane.localAPIEndpoint");
    local
        .key("advertiseAddress")
        .leave("has no effect: each API server advertises its node's address, which network.nodeCIDRs can pick");
    if local.key("bindPort").number().is_some_and(|port| ![0, API_PORT].contains(&port)) {
        local.key("bindPort").fault("only 6443 is supported: the API server listens there");
    }
    for phase in stage.key("skipPhases").items() {
        phase.one_of(&["addon", "addon/coredns", "addon/kube-proxy", "show-join-command"]);
    }
}

pub fn check_runtime(socket: &Field) {
    if socket.text().is_some_and(|socket| !socket.ends_with("/run/containerd/containerd.sock")) {
        socket.fault("only containerd is supported, at /run/containerd/containerd.sock");
    }
}

pub fn skipped_addons(init: &Field) -> Skipped {
    let phases = init.key("skipPhases").items();
    let has = |name: &str| phases.iter().any(|phase| [name, "addon"].contains(&phase.peek()));
    Skipped { coredns: has("addon/coredns"), kube_proxy: has("addon/kube-proxy") }
}

/// The settings that are a pool's in Cluster API, and the cluster's in Slipway.
pub fn shared(stages: &[Field]) -> Native {
    let nodes: Vec<Field> = stages.iter().map(|stage| stage.key("nodeRegistration")).collect();
    let lists: Vec<Field> = nodes.iter().map(|node| node.key("ignorePreflightErrors")).collect();
    let names = |list: &Field| list.items().iter().filter_map(Field::text).map(String::from).collect::<BTreeSet<_>>();
    let ignored: BTreeSet<String> = lists.iter().flat_map(names).collect();
    if let Some(first) = lists.iter().find(|list| list.is_given())
        && lists.iter().any(|list| names(list) != ignored)
    {
        first.note("a check that is passed over for any node is passed over for all");
    }
    let policies: Vec<Field> = nodes.iter().map(|node| node.key("imagePullPolicy")).collect();
    let first = policies.iter().find(|policy| policy.is_given());
    if let Some(first) = first {
        policies.iter().for_each(|policy| policy.only(first.peek(), "a cluster has one policy"));
    }
    map! {
        "ignorePreflightErrors": ignored.into_iter().map(Native::from).collect::<Vec<_>>(),
        "imagePullPolicy": first.map(Field::copy),
    }
}
