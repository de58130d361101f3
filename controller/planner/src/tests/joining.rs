//! Control planes that join.

use super::*;
use crate::membership::etcd;

const THREE: &str = "endpoint: {host: api.example}\ncontrolPlane: {replicas: 3, selector: {role: cp}}";

/// kubeadm runs on cp2, and cp3 waits.
fn with_cp2_joining(version: &str, more: &str) -> World {
    let mut world = World::new(&["cp1", "cp2", "cp3"]);
    for node in ["cp1", "cp2", "cp3"] {
        let software = &mut world.reported(node).facts.software;
        (software.kubeadm, software.kubelet) = (Some(version.into()), Some(version.into()));
    }
    world.store_plan_of(version, &format!("{THREE}\n{more}")).unwrap();
    world.settle();
    ["cp1", "cp2", "cp3"].iter().for_each(|node| world.finish(node));
    world.see_etcd(&["cp1"], &[]);
    world.settle();
    world.work_until("cp2", "kubeadm join", StepState::Running);
    world
}

fn claim_after(world: &mut World, members: &[&str], down: &[&str]) -> Option<String> {
    world.see_etcd(members, down);
    world.settle();
    world.cluster().etcd_claim.as_ref().map(ToString::to_string)
}

#[test]
fn the_next_joins_once_the_new_member_votes_and_answers() {
    let mut world = with_cp2_joining("v1.34.3", "");
    assert_eq!(claim_after(&mut world, &["cp1"], &[]).unwrap(), "cp2");
    assert_eq!(claim_after(&mut world, &["cp1", "cp2"], &["cp2"]).unwrap(), "cp2");
    world.see_etcd(&["cp1", "cp2"], &[]);
    Arc::make_mut(world.0.etcds.get_mut(&Uuid::max()).unwrap()).members[1].is_learner = true;
    world.settle();
    assert_eq!(world.cluster().etcd_claim, Some(name("cp2")));

    assert_eq!(claim_after(&mut world, &["cp1", "cp2"], &[]), None);
    assert!(etcd::is_changing(&world.cluster(), &world.0), "no control plane may restart while that kubeadm runs");
    assert_eq!(claim_after(&mut world, &["cp1", "cp2"], &[]).unwrap(), "cp3");
}

#[test]
fn a_member_whose_join_fails_after_its_promotion_is_removed_only_when_the_next_has_joined() {
    let (mut world, all) = (with_cp2_joining("v1.34.3", ""), ["cp1", "cp2", "cp3"]);
    claim_after(&mut world, &all[..2], &[]);
    claim_after(&mut world, &all[..2], &[]);
    world.work_until("cp3", "kubeadm join", StepState::Running);
    world.work_until("cp2", "kubeadm join", StepState::Failed);
    assert_eq!([claim_after(&mut world, &all, &[]), claim_after(&mut world, &all, &[])], [None, None]);
    world.finish("cp3");
    assert_eq!(claim_after(&mut world, &all, &[]).unwrap(), "cp2");
}

#[test]
fn a_kubelet_registers_through_the_endpoint_only_where_it_is_to_use_its_own_api_server_afterwards() {
    let is_allowed = |version, more| {
        with_cp2_joining(version, more).commands("cp2").iter().any(|command| match command {
            Command::Kubeadm(join) => String::from_utf8_lossy(join.input.config.bytes())
                .contains(slipway_messages::command::Kubeadm::KUBELET_CONF_CHECK),
            _ => false,
        })
    };
    assert!(is_allowed("v1.33.4", ""));
    assert!(!is_allowed("v1.32.1", ""));
    assert!(!is_allowed(
        "v1.34.3",
        "kubeadm: {clusterConfiguration: {featureGates: {ControlPlaneKubeletLocalMode: false}}}"
    ));
    assert!(!is_allowed("v1.34.3", "kubeadm: {ignorePreflightErrors: [all]}"), "kubeadm refuses a name beside that");
}

#[test]
fn another_try_waits_until_the_node_of_the_last_is_not_ready() {
    let mut world = with_cp2_joining("v1.34.3", "");
    world.node("cp3").presence = Presence::Offline;
    world.api().nodes.insert("cp2".into(), kube_node("cp2").into());
    world.work_until("cp2", "kubeadm join", StepState::Interrupted);
    claim_after(&mut world, &["cp1"], &[]);
    claim_after(&mut world, &["cp1"], &[]);
    assert!(world.steps("cp2")[0].contains("reset"));
    world.finish("cp2");
    assert_eq!(claim_after(&mut world, &["cp1"], &[]), None);
    world.api().nodes.insert("cp2".into(), KubeNode { ready: false, ..kube_node("cp2") }.into());
    assert_eq!(claim_after(&mut world, &["cp1"], &[]).unwrap(), "cp2");
}
