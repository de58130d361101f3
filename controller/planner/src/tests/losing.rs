//! The PersistentVolumes that go with a VM.

use slipway_model::{
    manifest::ZONE_LABEL,
    records::{Leaving, Trust},
};

use super::{
    cloud::{Cloud, SLOTS, ZONES, with_b},
    *,
};

fn with_volumes(spec: &str, volumes: Vec<KubeVolume>) -> Cloud {
    let mut cloud = Cloud::with(spec);
    cloud.volumes = volumes;
    cloud.run();
    cloud
}

fn weighed(cloud: &mut Cloud, spec: &str, removes: Option<&str>) -> Vec<String> {
    let request = ZoneRequest { removes: removes.and_then(|zone| zone.parse().ok()), ..Default::default() };
    let (mut cluster, mut plan) = cloud.plan_zones(spec, request).unwrap();
    weigh(&mut cluster, &mut plan, &BTreeSet::new(), &cloud.world.0).unwrap();
    assert!(plan.destroys);
    plan.volumes.iter().map(|loss| format!("{} {:?}", loss.volume, loss.fate)).collect()
}

#[test]
fn a_plan_names_each_volume_that_does_not_outlive_its_node() {
    let anywhere = |name, path| KubeVolume { terms: Vec::new(), ..kube_volume(name, path, ("", "")) };
    let volumes = vec![
        local_volume("root", "w1"),
        kube_volume("persistent", Some("/srv/a"), (HOSTNAME, "w1")),
        kube_volume("beside", Some("/srv2/a"), (HOSTNAME, "w1")),
        kube_volume("lvm", None, (HOSTNAME, "w2")),
        local_volume("elsewhere", "cp1"),
        anywhere("nfs", None),
        KubeVolume { used_on: ["w2".into()].into(), ..anywhere("unpinned", Some("/data")) },
        KubeVolume { used_on: ["cp1".into()].into(), ..anywhere("used-elsewhere", Some("/data")) },
    ];
    let mut cloud = with_volumes(SLOTS, volumes);
    let replaced = weighed(&mut cloud, &SLOTS.replace("image: one", "image: two"), None);
    assert_eq!(replaced, ["root Lost", "beside Lost", "lvm Lost", "unpinned Lost"]);
    let emptied = weighed(&mut cloud, &SLOTS.replace("replicas: 2", "replicas: 0"), None);
    assert_eq!(emptied, ["root Lost", "persistent Stranded", "beside Lost", "lvm Lost", "unpinned Lost"]);
    let moved = weighed(&mut cloud, &SLOTS.replace("mountPath: /srv", "mountPath: /new"), None);
    assert_eq!(moved, ["root Lost", "persistent Stranded", "beside Lost"]);
}

#[test]
fn a_zones_volume_outlives_a_replacement_but_not_the_zone() {
    let mut cloud = Cloud::with(ZONES);
    cloud.volumes = ["a", "b"].map(|zone| kube_volume(&format!("in-{zone}"), None, (ZONE_LABEL, zone))).into();
    cloud.apply(&with_b(2));
    assert_eq!(weighed(&mut cloud, &with_b(2).replace("[f]", "[g]"), None), [""; 0]);
    assert_eq!(weighed(&mut cloud, &ZONES.replace("replicas: 1", "replicas: 2"), Some("b")), ["in-b Stranded"]);
}

#[test]
fn a_replacement_waits_for_each_volume_to_be_given_up_and_detached() {
    let (mut cloud, edited) = (with_volumes(SLOTS, vec![local_volume("old", "w1")]), SLOTS.replace("one", "two"));
    assert!(cloud.world.store_plan(&edited).unwrap_err().contains("old (claim default/old): LOST with the VM of w1"));
    cloud.world.store_plan_giving_up("v1.34.3", &edited, &["old".into()].into()).unwrap();
    // Another under the same name is another volume.
    cloud.volumes[0].uid = "made again".into();
    cloud.run();
    let status = cloud.status();
    assert!(
        status.phase == ClusterPhase::Stuck && status.nodes[1].message.to_string().contains("--give-up-volume old"),
        "{status:?}"
    );

    cloud.attachments.insert("w1".into(), vec!["csi-1".into()]);
    cloud.world.store_plan_giving_up("v1.34.3", &edited, &["old".into()].into()).unwrap();
    cloud.run();
    cloud.world.0.now += jiff::SignedDuration::from_mins(9);
    cloud.run();
    assert!(cloud.creates == 2 && cloud.status().machines[0].problem.as_ref().unwrap().to_string().contains("csi-1"));
    cloud.attachments.clear();
    cloud.run();
    assert_eq!((cloud.status().phase, cloud.creates), (ClusterPhase::Ready, 4));
}

#[test]
fn no_node_is_planned_away_while_its_volumes_cannot_be_listed() {
    let mut cloud = Cloud::with(SLOTS);
    cloud.world.api().error = Some("connection refused".into());
    let said = cloud.world.store_plan(&SLOTS.replace("replicas: 2", "replicas: 1")).unwrap_err();
    assert!(said.contains("cannot list the PersistentVolumes") && said.contains("connection refused"), "{said}");
    assert!(!cloud.world.store_plan(&SLOTS.replace("name: w\n", "name: w\n    labels: {a: b}\n")).unwrap().destroys);
}

#[test]
fn a_replacement_that_comes_back_with_a_backup_needs_consent_again() {
    let (mut cloud, edited) = (Cloud::with(SLOTS), SLOTS.replace("image: one", "image: two"));
    cloud.world.store_plan(&edited).unwrap();
    cloud.world.store(Cluster { trust: Trust::Adopted, ..(*cloud.world.cluster()).clone() });
    let plan = cloud.world.store_plan(&edited).unwrap();
    assert!(plan.destroys && plan.to_string().contains("REPLACE w1"), "{plan}");
}

#[test]
fn what_was_given_up_as_stranded_is_named_again_when_its_retained_vm_is_deleted() {
    let unpinned = KubeVolume { terms: Vec::new(), used_on: ["w2".into()].into(), ..local_volume("data", "") };
    let (mut cloud, w2) = (with_volumes(SLOTS, vec![unpinned]), name("w2"));
    let mut cluster = with_tombstone(&cloud.world.cluster(), &w2, Leaving::Retained, &cloud.world.0);
    departures::give_up(&mut cluster, &[&w2].into(), &["data".into()].into(), &cloud.world.0).unwrap();
    cloud.world.store(cluster);
    cloud.volumes[0].used_on = ["w1".into()].into();
    cloud.run();
    let mut cluster = (*cloud.world.cluster()).clone();
    assert!(!cluster.members.contains_key(&w2));
    crate::machines::end(&mut cluster, &w2);
    let losses = departures::give_up(&mut cluster, &[&w2].into(), &BTreeSet::new(), &cloud.world.0).unwrap();
    assert!(volume_refusal(&losses).unwrap().to_string().contains("data (claim default/data): LOST with the VM of w2"));
}

#[test]
fn a_deletion_names_what_is_lost_and_is_refused_for_what_is_attached() {
    let disk =
        KubeVolume { path: None, terms: Vec::new(), attached_to: ["w2".into()].into(), ..local_volume("disk", "") };
    let cloud = with_volumes(SLOTS, vec![local_volume("root", "w1"), disk]);
    let deleted = propose_deletion(&cloud.world.cluster(), false, &cloud.world.0);
    let losses = departures::of_deletion(&deleted, &BTreeSet::new(), &cloud.world.0);
    assert_eq!(Vec::from_iter(losses.iter().map(|loss| loss.volume.as_str())), ["disk", "root"]);
    assert!(volume_refusal(&losses).unwrap().to_string().ends_with("--give-up-volume disk"));
    assert_eq!(volume_refusal(&departures::of_deletion(&deleted, &["disk".into()].into(), &cloud.world.0)), None);
}
