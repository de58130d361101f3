//! The file's objects, the references between them, and the fate of those that nothing refers to.

use std::{cell::Cell, collections::HashSet};

use slipway_messages::document::Node;

use crate::{
    field::Field,
    ledger::Ledger,
    placeholders::{self, Text},
    secrets,
};

pub const CLUSTER_NAME: &str = "cluster.x-k8s.io/cluster-name";
/// What an API server adds to the metadata of an object that is then exported.
const RECORDS: [&str; 7] =
    ["uid", "resourceVersion", "generation", "creationTimestamp", "managedFields", "ownerReferences", "finalizers"];
/// The kinds that Slipway reads, by group. Those of HCS and DCS begin so.
const GROUPS: [(&str, &[&str]); 4] = [
    ("cluster.x-k8s.io", &["Cluster", "MachineDeployment", "MachineHealthCheck"]),
    ("controlplane.cluster.x-k8s.io", &["KubeadmControlPlane"]),
    ("bootstrap.cluster.x-k8s.io", &["KubeadmConfigTemplate"]),
    ("infrastructure.cluster.x-k8s.io", &["HCS", "DCS"]),
];

pub struct Object<'a> {
    pub root: Field<'a>,
    pub kind: &'a str,
    pub name: &'a str,
    group: &'a str,
    namespace: &'a str,
    is_used: Cell<bool>,
}

pub struct Objects<'a>(pub Vec<Object<'a>>);

impl<'a> Object<'a> {
    fn new(node: &'a Node, ledger: &'a Ledger) -> Self {
        let text =
            |path: &[&str]| path.iter().try_fold(node, |node, key| node.get(key)).and_then(Node::text).unwrap_or("");
        let (kind, name) = (text(&["kind"]), text(&["metadata", "name"]));
        let root = Field::root(ledger, node, if kind.is_empty() { "object".into() } else { format!("{kind}/{name}") });
        // Unlike the node, the root sees through a misspelt key.
        let [version, kind, name, namespace] =
            ["apiVersion", "kind", "metadata.name", "metadata.namespace"].map(|path| root.get(path).peek());
        let group = version.rsplit_once('/').map_or("", |(group, _)| group);
        let object = Self { root, kind, name, group, namespace, is_used: false.into() };
        if object.is_cluster_api() || kind == "Secret" {
            placeholders::check(&object.root, if kind == "Secret" { Text::Secret } else { Text::Setting });
        }
        for path in ["apiVersion", "kind", "metadata.name"] {
            object.root.get(path).required().text();
        }
        object
    }

    fn is_cluster_api(&self) -> bool {
        self.group.ends_with("cluster.x-k8s.io")
    }

    pub fn is_in(&self, namespace: &str) -> bool {
        self.namespace.is_empty() || namespace.is_empty() || self.namespace == namespace
    }

    pub fn namespace(&self) -> &'a str {
        self.namespace
    }

    pub fn spec(&self) -> Field<'a> {
        self.root.key("spec")
    }

    pub fn annotation(&self, key: &str) -> Field<'a> {
        self.root.get("metadata.annotations").key(key)
    }

    /// Each of its fields must now be settled.
    pub fn take(&self) -> &Self {
        self.is_used.set(true);
        let is_kind = |kind: &&str| *kind == self.kind || (kind.len() == 3 && self.kind.starts_with(kind));
        if let Some((group, _)) = GROUPS.iter().find(|(_, kinds)| kinds.iter().any(is_kind)) {
            self.root.key("apiVersion").one_of(&[&format!("{group}/v1beta1"), &format!("{group}/v1beta2")]);
        }
        self
    }

    fn finish_used(&self) {
        let metadata = self.root.key("metadata");
        metadata.key("namespace").text();
        RECORDS.iter().for_each(|key| metadata.key(key).settle());
        if RECORDS.iter().any(|key| metadata.key(key).is_given()) {
            metadata.note("the management cluster's records of this object have no effect");
        }
        self.root.key("status").leave("has no effect: Slipway observes the cluster itself");
        self.annotation("cluster.x-k8s.io/paused").refuse("a cluster cannot be applied paused; remove this");
        leave_marks(&metadata);
        if self.kind == "Secret" {
            secrets::leave_unused_keys(self);
        }
        self.root.sweep();
    }

    fn finish_unused(&self) {
        let is_near = strsim::osa_distance("machinedeployment", &self.kind.to_lowercase()) <= 2;
        if self.is_cluster_api() && self.kind != "MachineDeployment" && is_near {
            // Nothing refers to one, so a whole pool would be missing.
            return self.root.key("kind").fault("unknown kind; did you mean MachineDeployment?");
        }
        let note = match self.kind {
            "MachinePool" | "MachineSet" | "Machine" if self.is_cluster_api() => {
                return self.root.fault("this kind is not supported; describe workers with a MachineDeployment");
            }
            "ClusterResourceSet" | "HelmChartProxy" => {
                "not applied: install what it names with kubectl, or as an add-on"
            }
            "Secret" => "not used, and not applied to the cluster",
            _ if self.group == "infrastructure.cluster.x-k8s.io" && !self.kind.contains("CS") => {
                "left to the infrastructure"
            }
            _ if self.is_cluster_api() => "has no effect: nothing that Slipway reads refers to it",
            _ => "not Cluster API's, and not applied to the cluster",
        };
        self.root.note(note);
    }
}

/// Lists the labels and annotations that nothing has read.
pub fn leave_marks(metadata: &Field) {
    for marks in [metadata.key("labels"), metadata.key("annotations")] {
        marks.key(CLUSTER_NAME).settle();
        let mut rest = marks.entries();
        rest.retain(|(_, value)| !value.is_settled());
        for (_, value) in rest.iter().filter(|(key, _)| key.starts_with("slipway.dev/")) {
            value.fault("Slipway reads no such key here");
        }
        if !rest.is_empty() {
            let keys: Vec<&str> = rest.iter().map(|(key, _)| *key).collect();
            marks.leave(format!("only for a management cluster, and of no effect: {}", keys.join(", ")));
        }
    }
}

/// Each document, or the items of one that is a List, as `kubectl get -o yaml` prints it.
pub fn listed(documents: &[Node]) -> impl Iterator<Item = &Node> {
    documents.iter().flat_map(|node| {
        let is_list = node.get("kind").and_then(Node::text) == Some("List");
        match node.get("items").and_then(Node::items) {
            Some(items) if is_list => items,
            _ => std::slice::from_ref(node),
        }
    })
}

impl<'a> Objects<'a> {
    pub fn new(documents: &'a [Node], ledger: &'a Ledger) -> Self {
        let (mut objects, mut seen) = (Vec::new(), HashSet::new());
        for object in listed(documents).map(|node| Object::new(node, ledger)) {
            if object.name.is_empty() || seen.insert((object.group, object.kind, object.namespace, object.name)) {
                objects.push(object);
            } else {
                object.root.fault("the file already has an object of this kind and name");
            }
        }
        Self(objects)
    }

    pub fn of_kind(&self, kind: &str) -> impl Iterator<Item = &Object<'a>> {
        self.0.iter().filter(move |object| object.kind == kind && object.is_cluster_api())
    }

    /// The object that a reference of `owner`'s names. `kind` is what it must be, where only one will do.
    pub fn follow(&self, owner: &Object, reference: &Field<'a>, kind: Option<&str>) -> Option<&Object<'a>> {
        let reference = reference.clone().required();
        for key in ["apiVersion", "apiGroup", "uid", "resourceVersion"] {
            reference.key(key).text();
        }
        let (name, named_kind) = (reference.key("name").required(), reference.key("kind"));
        let namespace = reference.key("namespace").text().unwrap_or(owner.namespace);
        name.text();
        match kind {
            Some(kind) => named_kind.one_of(&[kind]),
            None => named_kind.clone().required().text(),
        };
        let kind = kind.unwrap_or(named_kind.peek());
        let mut named = self.0.iter().filter(|object| object.kind == kind && object.name == name.peek());
        let found = named.clone().find(|object| object.is_in(namespace));
        if found.is_none() && !named_kind.is_faulty() {
            let mut others = self.0.iter().filter(|object| object.kind == kind).map(|object| object.name);
            let help = match (named.next(), others.next()) {
                (Some(other), _) => format!(" in the namespace {namespace}; there is one in {}", other.namespace),
                (_, Some(first)) => {
                    format!("; it has {}", others.take(9).fold(first.into(), |all: String, name| all + ", " + name))
                }
                _ => "\nhelp: there is no management cluster, so every object must be in this one file".into(),
            };
            name.fault(format!("the file has no {kind} {}{help}", name.peek()));
        }
        found.map(Object::take)
    }

    pub fn finish(&self) {
        for object in &self.0 {
            if object.is_used.get() {
                object.finish_used()
            } else {
                object.finish_unused()
            }
            object.root.find_slips();
        }
    }
}
