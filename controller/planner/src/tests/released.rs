//! A cluster that a released planner made goes on as it was.

#[path = "../../../../tests/released/fixtures.rs"]
mod fixtures;

use slipway_messages::{command::Stamps, values::CommandId};
use slipway_model::{
    api::operations::Kind,
    records::{Assigned, Maintenance, Stage},
};

use super::*;
use crate::render::commands::Subject;

fn stored<T: serde::Serialize + serde::de::DeserializeOwned>(kind: &str) -> Vec<T> {
    let records = fixtures::of(&format!("controller/{kind}"));
    records.iter().for_each(|record| fixtures::assert_opens_whole::<T>(kind, record));
    records.into_iter().map(|record| serde_json::from_value(record).unwrap()).collect()
}

/// What a node acts on when it changes: another id runs a command again, and another stamp restarts a part.
fn ids_and_stamps(commands: &[Command]) -> (Vec<CommandId>, Vec<Stamps>) {
    let stamps = commands.iter().filter_map(|command| match command {
        Command::Kubeadm(kubeadm) => Some(kubeadm.stamps.clone()),
        Command::KubeadmSettings(settings) => Some(settings.stamps.clone()),
        _ => None,
    });
    (commands.iter().filter_map(Command::id).cloned().collect(), stamps.collect())
}

/// Stamps hash serialized settings, so this fails if one of those gains a field that is written by default.
#[test]
fn stamps_and_command_ids_are_those_that_the_release_gave() {
    let (clusters, assignments) = (stored::<Cluster>("cluster"), stored::<Assigned>("assignment"));
    let is_given_again = |assigned: &Assigned| {
        let uid = assigned.assignment.cluster.as_ref().unwrap().uid;
        clusters.iter().filter(|cluster| cluster.uid == uid).any(|cluster| {
            cluster.members.iter().any(|(name, member)| {
                // The list may be from before the node had joined, or from after the deletion was ordered.
                let before = Stage { joined: false, ..assigned.stage.clone() };
                let deleted = Cluster { deleting: true, ..cluster.clone() };
                [(cluster, &assigned.stage), (cluster, &before), (&deleted, &assigned.stage)].into_iter().any(
                    |(cluster, stage)| {
                        let now = Subject { cluster, name, member, stage }.render().commands;
                        ids_and_stamps(&now) == ids_and_stamps(&assigned.assignment.commands)
                    },
                )
            })
        })
    };
    let again: Vec<_> = (1..).zip(&assignments).filter(|(_, one)| is_given_again(one)).map(|(line, _)| line).collect();
    // The other lines of assignment.jsonl are of a moment at which no cluster's record was kept.
    assert_eq!(again, [1, 2, 3, 4, 5, 8, 13, 14]);
}

#[test]
fn a_rotation_and_a_maintenance_that_were_under_way_become_operations() {
    let mut cluster = stored::<Cluster>("cluster").into_iter().find(|cluster| cluster.rotation.is_some()).unwrap();
    let maintenance = r#"{"id": "5f0c2a54-0d0e-4a57-9c43-6b1f4f6f3a10", "script": "true", "timeout": "10m",
        "reboots": true, "nodes": ["n2", "n3"]}"#;
    cluster.rollout.maintenance = Some(serde_json::from_str::<Maintenance>(maintenance).unwrap());
    let mut world = World::new(&[]);
    world.0.clusters.insert(cluster.name.clone(), Arc::new(cluster.clone()));

    advance(&cluster, &world.0).into_iter().for_each(|action| world.carry_out(action));
    let after = world.cluster();
    assert_eq!(
        (&after.rotation, &after.rollout, &after.members),
        (&cluster.rotation, &cluster.rollout, &cluster.members)
    );
    let open: Vec<_> = after.operations.iter().map(|operation| (Kind::of(&operation.work), &operation.end)).collect();
    assert!(open.contains(&(Kind::Rotation, &None)) && open.contains(&(Kind::Maintenance, &None)), "{open:?}");
}
