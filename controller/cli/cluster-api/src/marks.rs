//! The labels, annotations and taints of a pool's Nodes.

use std::collections::BTreeMap;

use serde_json::json;

use crate::{
    field::Field,
    native::{Native, map},
    objects::{CLUSTER_NAME, leave_marks},
    pool::Pool,
    registration::Registration,
};

pub const RETAIN: &str = "cpaas.io/retain-vm";
/// Those of a Machine that Cluster API passes on to its Node.
const LABEL_DOMAINS: [&str; 3] = ["node-role.kubernetes.io", "node-restriction.kubernetes.io", "node.cluster.x-k8s.io"];
const ANNOTATION_DOMAINS: [&str; 1] = ["node.cluster.x-k8s.io"];

/// Also the value of the kubelet's flag for taints that are only for a node's start, if there are any. HCS and DCS pass
/// on all of a Machine's labels and annotations, which is `takes_all`.
pub fn read(pool: &Pool, registration: &Registration, retains: Native, takes_all: bool) -> (Native, Option<Native>) {
    let passed_on = |marks: Field, domains: &[&str]| -> BTreeMap<String, Native> {
        let is_passed = |key: &str| {
            let domain = format!(".{}", key.split('/').next().unwrap_or_default());
            key == RETAIN
                || (takes_all && key != CLUSTER_NAME && !key.contains(".cluster.x-k8s.io/"))
                || domains.iter().any(|known| domain.ends_with(&format!(".{known}")))
        };
        let passed = marks.entries().into_iter().filter(|(key, _)| is_passed(key));
        passed.map(|(key, value)| (key.into(), value.copy_or_empty())).collect()
    };
    let mut labels = BTreeMap::from_iter(registration.labels.clone());
    labels.extend(passed_on(pool.metadata.key("labels"), &LABEL_DOMAINS));
    let mut annotations = passed_on(pool.metadata.key("annotations"), &ANNOTATION_DOMAINS);
    annotations.entry(RETAIN.into()).or_insert(retains);
    leave_marks(&pool.metadata);

    let (taints, startup) = taints(&registration.taints, pool.machine.key("taints").items(), pool.is_control_plane);
    (map! {"labels": Native::map(labels), "annotations": Native::map(annotations), "taints": taints}, startup)
}

/// From those that a kubelet registers with, and any others. Also those for a node's start, as in `read`.
pub fn taints<'a>(registered: &Field<'a>, others: Vec<Field<'a>>, is_control_plane: bool) -> (Native, Option<Native>) {
    let (startup, lasting): (Vec<_>, Vec<_>) = registered.items().into_iter().chain(others).partition(is_for_startup);
    let keeps_default = is_control_plane && !registered.is_present();
    let default = map! {"key": "node-role.kubernetes.io/control-plane", "effect": "NoSchedule"};
    let taints = match lasting.is_empty() {
        true => (is_control_plane && !keeps_default).then(|| json!([])).into(),
        false => Native::from(
            keeps_default.then_some(default).into_iter().chain(lasting.iter().map(taint)).collect::<Vec<_>>(),
        ),
    };
    let spelled: Vec<String> = startup.iter().map(spell).collect();
    (taints, startup.first().map(|first| first.gives(spelled.join(","))))
}

/// A pool's taints are kept on its Nodes, and these are for a program to take off, as Cilium does with its own.
fn is_for_startup(taint: &Field) -> bool {
    taint.key("timeAdded").leave("has no effect");
    taint.key("propagation").one_of(&["Always", "OnInitialization"]) == Some("OnInitialization")
        || ["not-ready", "uninitialized"].iter().any(|end| taint.key("key").peek().ends_with(end))
}

fn taint(given: &Field) -> Native {
    let (key, effect) = (given.key("key").required(), given.key("effect").required());
    given.gives(map! {"key": key.copy(), "value": given.key("value").copy(), "effect": effect.copy()})
}

fn spell(taint: &Field) -> String {
    let effect = taint.key("effect").required().one_of(&["NoSchedule", "PreferNoSchedule", "NoExecute"]);
    let parts = [taint.key("key").required().text(), taint.key("value").text(), effect];
    let [key, value, effect] = parts.map(Option::unwrap_or_default);
    format!("{key}={value}:{effect}")
}
