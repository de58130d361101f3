//! A KubeadmControlPlane or a MachineDeployment, as a pool.

use crate::{
    cluster::refuse_pause,
    field::Field,
    flags, marks,
    native::{Native, map},
    objects::{Object, Objects, leave_marks},
    providers::Infrastructure,
    registration, rollout,
};

pub struct Pool<'a, 'o> {
    pub object: &'o Object<'a>,
    pub is_control_plane: bool,
    /// None if it is at fault.
    pub replicas: Option<u32>,
    /// The metadata and the spec of each Machine.
    pub metadata: Field<'a>,
    pub machine: Field<'a>,
    /// The KubeadmConfigSpec, and the object that holds it.
    pub config: Field<'a>,
    pub config_owner: &'o Object<'a>,
}

impl<'a, 'o> Pool<'a, 'o> {
    pub fn control_plane(object: &'o Object<'a>) -> Self {
        let (template, config) =
            (object.spec().key("machineTemplate").required(), object.spec().key("kubeadmConfigSpec"));
        // v1beta1 has no `spec` in between.
        let machine = if template.key("spec").is_given() { template.key("spec") } else { template.clone() };
        let (replicas, metadata) = (replicas(object), template.key("metadata"));
        Self { object, is_control_plane: true, replicas, metadata, machine, config, config_owner: object }
    }

    pub fn workers(objects: &'o Objects<'a>, object: &'o Object<'a>, cluster: &Object) -> Self {
        let (spec, machine) = (object.spec(), object.spec().get("template.spec").required());
        refuse_pause(&spec);
        for name in [spec.key("clusterName").required(), machine.key("clusterName")] {
            if name.text().is_some_and(|name| name != cluster.name && !cluster.name.is_empty()) {
                name.fault(format!("the file has no Cluster {}; it has {}", name.peek(), cluster.name));
            }
        }
        if !object.is_in(cluster.namespace()) {
            object.root.get("metadata.namespace").fault(format!("the Cluster is in {}", cluster.namespace()));
        }
        // It ties Machines to their MachineDeployment, as belonging to a pool does.
        spec.key("selector").settle();
        machine.key("providerID").refuse("this belongs to one machine, and cannot be in a template");
        machine
            .get("bootstrap.dataSecretName")
            .refuse("ready-made bootstrap data cannot join a node; give a configRef");

        let template = objects.follow(object, &machine.get("bootstrap.configRef"), Some("KubeadmConfigTemplate"));
        let config_owner = template.unwrap_or(object);
        let config = template.map_or(machine.nothing(), |template| {
            leave_marks(&template.spec().get("template.metadata"));
            template.spec().get("template.spec")
        });
        for key in ["clusterConfiguration", "initConfiguration"] {
            config.key(key).leave("has no effect on a worker");
        }
        let (replicas, metadata) = (replicas(object), spec.get("template.metadata"));
        Self { object, is_control_plane: false, replicas, metadata, machine, config, config_owner }
    }

    /// Its `initConfiguration`, if it may found the cluster, and its `joinConfiguration`.
    pub fn stages(&self) -> Vec<Field<'a>> {
        let init = self.is_control_plane.then(|| self.config.key("initConfiguration"));
        init.into_iter().chain([self.config.key("joinConfiguration")]).collect()
    }

    pub fn native(&self, objects: &Objects<'a>, infrastructure: &Infrastructure<'a>, bootstrap: Native) -> Native {
        let (root, machines) = (&self.object.root, infrastructure.machines(objects, self));
        let stand_in = format!("stand-in-{}", root.origin.position.line);
        let name = (!self.is_control_plane).then(|| root.get("metadata.name").copy().or_stand_in(stand_in));
        let registration = registration::read(&self.stages());
        let (marks, startup_taints) = marks::read(self, &registration, machines.retains, infrastructure.is_huawei());
        let rollout = rollout::read(self, machines.native.is_some());
        let pool = map! {
            "name": name,
            "replicas": Some(root.get("spec.replicas")).filter(Field::is_given).map(|field| field.gives(self.replicas.unwrap_or(1))),
            "selector": machines.selector,
            "machines": machines.native.map(|native| native.and(map! {"maxSurge": rollout.surge})),
            "maxUnavailable": rollout.unavailable,
            "nodeDrainTimeout": rollout.drain_timeout,
        };
        let flags = flags::write(&registration.flags, startup_taints.map(|taints| ("register-with-taints", taints)));
        root.gives(pool.and(marks).and(map! {"kubeletExtraArgs": flags}).and(bootstrap))
    }
}

fn replicas(object: &Object) -> Option<u32> {
    let field = object.spec().key("replicas");
    if field.is_given() { field.number() } else { Some(1) }
}
