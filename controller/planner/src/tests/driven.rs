//! Machines and zones, against the model of a cloud.

use std::collections::BTreeMap;

use rand::{SeedableRng, rngs::StdRng};
use slipway_model::{
    infrastructure::{Found, Power, Stock, Subnet, Vpc},
    records::{Leaving, Trust, VmPhase, ZonePhase},
};

use super::{
    cloud::{Cloud, SLOTS, ZONES, run_failing, with_b},
    *,
};

#[test]
fn no_crash_makes_a_duplicate_leaks_a_vm_or_loses_a_persistent_disk() {
    for seed in 0..30 {
        let mut cloud = Cloud::with(&SLOTS.replace("replicas: 2", "replicas: 0"));
        cloud.chance = Some(StdRng::seed_from_u64(seed));
        assert_eq!(cloud.apply(SLOTS).machines.len(), 2);
        let (old, edited) = (Vec::from_iter(cloud.vms.keys().cloned()), SLOTS.replace("image: one", "image: two"));
        assert!(cloud.apply(&edited).to_string().contains("REPLACE w1"));
        assert_eq!((cloud.status().phase, cloud.creates, cloud.most_vms), (ClusterPhase::Ready, 4, 2), "seed {seed}");
        assert!(old.iter().all(|name| !cloud.vms.contains_key(name)) && cloud.apply(&edited).empty);

        cloud.world.store(propose_deletion(&cloud.world.cluster(), false, &cloud.world.0));
        cloud.run();
        assert!(cloud.vms.is_empty() && cloud.world.0.clusters.is_empty(), "seed {seed}");
        assert_ne!(cloud.disks["w1"], DiskContent::Blank);
    }
}

#[test]
fn with_a_surge_the_new_machine_is_in_service_before_the_old_one_goes() {
    let spec = ZONES.replace("replicas: 1", "replicas: 2").replace("[f]}", "[f]}, maxSurge: 1");
    let mut cloud = Cloud::with(&spec);
    cloud.world.store_plan(&spec.replace("[f]", "[g]")).unwrap();
    cloud.world.settle();
    assert!(cloud.world.cluster().members.values().all(|member| member.leaving.is_none()));
    cloud.run();
    assert_eq!((cloud.status().phase, cloud.creates, cloud.most_vms, cloud.vms.len()), (ClusterPhase::Ready, 4, 3, 2));
}

#[test]
fn a_vm_that_is_neither_running_nor_off_is_asked_to_stop() {
    let mut cloud = Cloud::with(SLOTS);
    cloud.world.store(propose_deletion(&cloud.world.cluster(), false, &cloud.world.0));
    let (cluster, look) = (cloud.world.cluster(), Job::Find(name("w1")));
    let paused = Found { power: Power::Changing, ..cluster.provisioned.machines[&name("w1")].found.clone().unwrap() };
    let done = Done::after(None, &cluster, look.clone(), Ok(Answer::Seen(Some(paused))), cloud.world.0.now);
    cloud.world.0.drivers.done.insert(look.topic(&cluster), done.into());
    assert!(advance(&cluster, &cloud.world.0).contains(&Action::Drive(Job::Stop { name: name("w1"), force: false })));
}

#[test]
fn a_retained_vm_runs_on_and_holds_its_slot() {
    let mut cloud = Cloud::with(SLOTS);
    Arc::make_mut(cloud.nodes().get_mut("w1").unwrap()).annotations.insert("cpaas.io/retain-vm".into(), "true".into());
    cloud.apply(&SLOTS.replace("image: one", "image: two"));
    assert_eq!(cloud.vms.values().find(|(host, _)| host.as_str() == "w1").unwrap().1.power, Power::Running);
    let status = cloud.status();
    assert!(status.phase == ClusterPhase::Stuck && status.problem.unwrap().to_string().contains("w1: its retained VM"));

    cloud.vms.retain(|_, (host, _)| host.as_str() != "w1");
    cloud.world.0.now += jiff::SignedDuration::from_mins(1);
    cloud.run();
    assert_eq!(cloud.status().phase, ClusterPhase::Stuck, "its absence is no order");
    let mut cluster = (*cloud.world.cluster()).clone();
    crate::machines::end(&mut cluster, &"w1".parse().unwrap());
    cloud.world.store(cluster);
    cloud.run();
    assert_eq!(cloud.status().phase, ClusterPhase::Ready);
}

#[test]
fn the_order_to_retain_holds_while_the_api_server_is_down_and_for_a_dead_node() {
    let (mut cloud, w1) = (Cloud::with(SLOTS), "w1".parse().unwrap());
    Arc::make_mut(cloud.nodes().get_mut("w1").unwrap()).annotations.insert("cpaas.io/retain-vm".into(), "true".into());
    cloud.run();
    cloud.nodes().clear();
    let cluster = cloud.world.cluster();
    let dead = Change::Drop(w1).apply(&cluster.with_leaving(&"w1".parse().unwrap(), Leaving::Dead));
    let phases = |own: Cluster| Vec::from_iter(own.provisioned.machines.values().map(|vm| vm.phase));
    assert_eq!(phases(dead), [VmPhase::Retained, VmPhase::Made]);
    assert_eq!(phases(propose_deletion(&cluster, false, &cloud.world.0)), [VmPhase::Retained, VmPhase::Ending]);
}

#[test]
fn a_ready_machine_is_not_given_up_because_a_step_of_its_own_is_unfinished() {
    let spec = ZONES.replace("[f]}", "[f]}, maxSurge: 1");
    let mut cloud = Cloud::with(&spec);
    cloud.world.store_plan(&spec.replace("[f]", "[g]").replace("zones: [a]", "zones: [a], sysctls: {a.b: 1}")).unwrap();
    cloud.world.settle();
    assert!(cloud.world.cluster().members.values().all(|member| member.leaving.is_none()));
}

#[test]
fn a_deletion_takes_new_credentials_and_no_other_edit() {
    let mut cloud = Cloud::with(SLOTS);
    cloud.world.store(propose_deletion(&cloud.world.cluster(), false, &cloud.world.0));
    let fixed = SLOTS.replace("program: p", "program: p, secrets: {key: {content: new}}");
    assert!(cloud.world.store_plan(&fixed.replace("image: one", "image: two")).unwrap_err().contains("being deleted"));
    assert!(cloud.world.store_plan(&SLOTS.replace("program: p", "program: q")).unwrap_err().contains("the program p"));
    assert!(!cloud.apply(&fixed).empty && cloud.vms.is_empty());
}

#[test]
fn a_backup_does_not_take_a_slots_newer_machine_for_its_own() {
    let mut cloud = Cloud::with(SLOTS);
    Arc::make_mut(cloud.nodes().get_mut("w1").unwrap()).provider_id = Some("model://newer".into());
    let cluster = Cluster { trust: slipway_model::records::Trust::FromBackup, ..(*cloud.world.cluster()).clone() };
    let refusal = adopt(&cluster, BTreeMap::new(), &cloud.world.0).err().unwrap();
    assert!(refusal.cause.contains("w1 has joined since the backup: drain it, delete its VM"), "{refusal}");
}

#[test]
fn a_zone_that_a_template_names_is_not_removed() {
    let mut cloud = Cloud::with(&with_b(1));
    let pinned =
        ZONES.replace("zones: [a], machines: {template: {", "machines: {slots: [{hostname: w1}], template: {zone: b, ");
    let said = cloud.plan_zones(&pinned, ZoneRequest { removes: "b".parse().ok(), ..Default::default() }).unwrap_err();
    assert!(said.contains("template.zone") && said.contains("b is to be removed"), "{said}");
}

#[test]
fn a_blank_disk_in_the_place_of_a_persistent_one_is_not_formatted() {
    let mut cloud = Cloud::with(SLOTS);
    cloud.disks.clear();
    cloud.apply(&SLOTS.replace("image: one", "image: two"));
    cloud.world.0.now += jiff::SignedDuration::from_mins(3);
    assert!(cloud.status().machines[0].problem.as_ref().unwrap().to_string().contains("has held a volume"));
    assert_eq!((&cloud.disks["w1"], cloud.creates), (&DiskContent::Blank, 3), "and w2 is not replaced meanwhile");
}

#[test]
fn a_slot_binds_to_the_enrolled_node_that_has_its_name_and_address() {
    let mut world = World::new(&["cp1", "w1", "w2"]);
    let spec = SLOTS.replace(".11", ".2");
    assert!(world.store_plan(&spec).unwrap_err().contains("192.0.2.12 is not among its addresses"));
    let plan = world.apply(&spec.replace(".12", ".3")).unwrap();
    assert!(plan.machines.is_empty() && world.steps("w1").contains(&"volume /srv".into()));
    assert!(!advance(&world.cluster(), &world.0).iter().any(|action| matches!(action, Action::Drive(_))));
}

#[test]
fn a_backup_orders_and_deletes_nothing() {
    let mut cloud = Cloud::with(SLOTS);
    cloud.world.store_plan(&SLOTS.replace("image: one", "image: two")).unwrap();
    cloud.world.store(Cluster { trust: Trust::FromBackup, ..(*cloud.world.cluster()).clone() });
    cloud.run();
    assert!(cloud.creates == 2 && cloud.status().problem.unwrap().to_string().contains("machines were being replaced"));
}

#[test]
fn what_would_strand_or_resize_a_persistent_disk_is_refused() {
    let mut cloud = Cloud::with(SLOTS);
    for (old, new, why) in [
        ("size: 10Gi", "size: 20Gi", "persistentDisks[0]: the size"),
        ("image: one", "zone: b", "slots[0]: its persistent disks are in no named zone"),
        ("program: p", "program: q", "has machines, disks or zones in the program p"),
    ] {
        let said = cloud.world.store_plan(&SLOTS.replace(old, new)).unwrap_err();
        assert!(said.contains(why), "{said}");
    }
}

#[test]
fn a_libvirt_host_stays_while_it_has_machines_and_others_come_and_go() {
    let (a, b) = ("{name: a, uri: 'qemu+ssh://one/system'}", "{name: b, uri: 'qemu+ssh://two/system'}");
    let on = |hosts: &str| {
        let spec = SLOTS.replace("exec: {program: p}", &format!("libvirt: {{hosts: [{hosts}]}}"));
        spec.replace("one}", "one, cpus: 1, memory: 1Gi}").replace("address:", "prefixLength: 24, address:")
    };
    let mut cloud = Cloud::with(&on(a));
    for hosts in [format!("{a}, {b}"), a.replace("+ssh", "+tls")] {
        cloud.world.store_plan(&on(&hosts)).unwrap();
    }
    for hosts in [format!("{b}, {a}"), a.replace("one", "three")] {
        let said = cloud.world.store_plan(&on(&hosts)).unwrap_err();
        assert!(said.contains("w1 has its VM or disks on one, which must stay the first host"), "{said}");
    }
}

#[test]
fn a_zone_opens_after_its_canary_and_only_new_nodes_go_there() {
    for seed in 0..20 {
        let mut cloud = Cloud::with(ZONES);
        cloud.chance = Some(StdRng::seed_from_u64(seed));
        cloud.apply(&with_b(4));
        assert_eq!((cloud.zones(), cloud.creates), (vec!["a", "a", "b", "b"], 5), "seed {seed}");
        assert!(cloud.apply(&with_b(4)).empty);

        let without = ZONES.replace("replicas: 1", "replicas: 4");
        assert!(cloud.world.store_plan(&without).unwrap_err().contains("slipway zone remove b"));
        let removal = ZoneRequest { removes: "b".parse().ok(), ..Default::default() };
        let (cluster, _) = cloud.plan_zones(&without, removal).unwrap();
        cloud.world.store(cluster);
        cloud.run();
        assert_eq!((cloud.zones(), cloud.subnets.len()), (vec!["a"; 4], 1), "seed {seed}");
        assert!(cloud.apply(&without).empty);
    }
}

#[test]
fn a_canary_in_the_wrong_zone_leaves_the_pools_as_they_were() {
    let mut cloud = Cloud::with(ZONES);
    cloud.misplaces = true;
    cloud.apply(&with_b(1));
    let status = cloud.status();
    assert_eq!((status.zones[1].phase, cloud.zones()), (ZonePhase::Failed, vec!["a"]));
    assert!(status.problem.unwrap().to_string().contains("asked for in zone b, and is in zone a"));
}

#[test]
fn a_range_that_is_taken_or_a_zone_with_no_stock_is_refused_with_free_ranges() {
    let mut cloud = Cloud::with(ZONES);
    let subnets = vec![Subnet { id: "theirs".into(), zone: None, range: "198.51.100.0/23".parse().unwrap() }];
    let ranges = ["198.51.100.0/22", "10.244.128.0/17"].map(|range| range.parse().unwrap()).into();
    let stock = [("b".parse().unwrap(), vec![Stock { flavor: "f".into(), usable: false, state: "SoldOut".into() }])];
    let survey =
        Survey { vpc: Some(Vpc { ranges, subnets, reserved_addresses: 4 }), stock: stock.into(), advised_flavors: 0 };
    let said = cloud.plan_zones(&with_b(1), ZoneRequest { survey, removes: None }).unwrap_err();
    for part in [
        "b has no stock: f (SoldOut)",
        "the subnet theirs",
        "free are 198.51.102.0/24, 198.51.103.0/24",
        "not in the VPC",
        "free are 10.244.128.0/20",
    ] {
        assert!(said.contains(part), "{part}: {said}");
    }
}

#[test]
fn a_platform_that_has_never_answered_can_be_corrected_and_one_that_has_begun_a_vm_cannot() {
    let mut cloud = Cloud::with(&SLOTS.replace("replicas: 2", "replicas: 0"));
    cloud.world.store_plan(SLOTS).unwrap();
    run_failing(&mut cloud, |_| true);
    assert_eq!(cloud.status().phase, ClusterPhase::Stuck);
    cloud.world.store_plan(&SLOTS.replace("replicas: 2", "replicas: 1")).unwrap();
    run_failing(&mut cloud, |_| true);
    assert_eq!(cloud.world.cluster().provisioned.machines.len(), 1);

    cloud.world.store_plan(&SLOTS.replace("program: p", "program: q")).unwrap();
    run_failing(&mut cloud, |job| matches!(job, Job::Create(_)));
    assert!(cloud.world.store_plan(SLOTS).unwrap_err().contains("in the program q"));
}

#[test]
fn a_persistent_disk_can_be_corrected_until_a_vm_is_made_with_it() {
    let mut cloud = Cloud::with(&SLOTS.replace("replicas: 2", "replicas: 0"));
    let on = |storage: &str| SLOTS.replace("size: 10Gi", &format!("size: 10Gi, storage: {storage}"));
    cloud.world.store_plan(&on("wrong")).unwrap();
    run_failing(&mut cloud, |job| matches!(job, Job::Create(_)));
    cloud.apply(&on("right"));
    assert_eq!(cloud.status().phase, ClusterPhase::Ready);
    assert!(cloud.world.store_plan(&on("wrong")).unwrap_err().contains("fixed once it is made"));

    let plan = cloud.world.store_plan(&on("right").replace("/srv", "/sr")).unwrap().to_string();
    assert!(
        plan.contains("/srv (10Gi, xfs): persistent, and DETACHED")
            && plan.contains("/sr (10Gi, xfs): persistent, and BLANK"),
        "{plan}"
    );
}

#[test]
fn scale_takes_no_healthy_node_in_the_place_of_one_that_was_just_stopped() {
    for stopped in ["w1", "w2"] {
        let mut cloud = Cloud::with(&SLOTS.replace("replicas: 2", "replicas: 2\n    autoscale: {min: 1, max: 2}"));
        let stop =
            Order::Power { machine: name(stopped), switch: Switch::Stop, force: true, etcd: EtcdView::default() };
        cloud.world.order(stop).unwrap();
        let why = cloud.world.order(Order::Scale { pool: "w".parse().unwrap(), replicas: 1 }).unwrap_err();
        assert!(why.contains(&format!("{stopped} would be the first to leave")), "{why}");
    }
}
