//! An ACK cluster's node pools, and the canary.

use crate::*;

const CANARY: &str = "slipway-canary-1";

fn start() -> (StandIn, Ack) {
    let cloud = StandIn::start("alibaba");
    let ack = ack_of(&cloud);
    (cloud, ack)
}

fn create_canary(ack: &Ack) -> Result<()> {
    ack.create_canary(CANARY, "np-workers", "vsw-spare-0", "ecs.g8i.xlarge")
}

fn node(pool: &str, name: &str, host: u8) -> Value {
    json!({"pool": pool, "name": name, "address": format!("10.77.0.{host}")})
}

#[test]
fn describes_the_cluster_its_pools_and_every_page_of_nodes() {
    let (cloud, ack) = start();
    let cluster = ack.cluster().unwrap();
    assert_eq!((cluster.vpc_id.as_str(), json!(cluster.service_cidr)), ("vpc-prod", json!(["172.21.0.0/20"])));
    let pools = ack.pools().unwrap();
    assert_eq!(Vec::from_iter(pools.iter().map(|pool| pool.name.as_str())), ["workers", "batch"]);
    assert_eq!((pools[0].flavors.len(), pools[0].flavors[0].as_str()), (4, "ecs.g9i.xlarge"));

    let workers = (1..=101).map(|host| node("workers", &format!("w-{host}"), host));
    cloud.set(json!({"addNodes": workers.chain([node("batch", "b", 200)]).collect::<Value>()}));
    let nodes = ack.nodes(&pools[0].id).unwrap();
    assert_eq!((nodes.len(), nodes[100].name.as_str(), nodes[100].address), (101, "w-101", "10.77.0.101".parse().ok()));
    fails(ack.nodes(""), "is not the id of a node pool");
    fails(
        slipway_drivers::alibaba::connect_ack(&settings_for(&cloud, json!({})), "c/../x"),
        "is not the id of an ACK cluster",
    );
}

#[test]
fn appends_a_vswitch_and_takes_only_that_one_away() {
    let (cloud, ack) = start();
    let mut pools = cloud.state()["pools"].clone();
    cloud.set(json!({"failTasks": 1}));
    fails(ack.add_vswitch("np-workers", "vsw-spare-0"), "ACK failed to change the node pool workers");
    cloud.set(json!({"loseAnswers": 100}));
    persist(|| ack.add_vswitch("np-workers", "vsw-spare-0"));
    pools["workers"]["scaling_group"]["vswitch_ids"] = json!(["vsw-nodes-a", "vsw-spare-0"]);
    assert_eq!(cloud.state()["pools"], pools);

    persist(|| ack.remove_vswitch("np-workers", "vsw-spare-0"));
    assert_eq!(ack.pools().unwrap()[0].vswitches, ["vsw-nodes-a"]);
    fails(ack.remove_vswitch("np-workers", "vsw-nodes-a"), "is the only vSwitch of the node pool workers");
}

#[test]
fn leaves_alone_a_list_of_vswitches_that_is_full_or_missing() {
    let (cloud, ack) = start();
    let full = Vec::from_iter((1..=8).map(|index| format!("vsw-spare-{index}")));
    cloud.set(json!({"changePools": {"np-workers": {"vswitch_ids": full}, "np-batch": {"vswitch_ids": null}}}));
    fails(ack.add_vswitch("np-workers", "vsw-spare-0"), "workers has 8 vSwitches, and ACK allows no more");
    fails(ack.add_vswitch("np-batch", "vsw-spare-0"), "batch lists no vSwitch");
    assert_eq!(cloud.state()["refusals"], json!([]));
}

#[test]
fn releases_the_named_nodes_unless_one_is_a_subscription() {
    let (cloud, ack) = start();
    let prepaid = with(node("workers", "paid", 3), json!({"prepaid": true}));
    cloud.set(json!({"addNodes": [node("workers", "goes", 1), node("workers", "stays", 2), prepaid]}));
    fails(ack.remove_nodes("np-workers", &["goes".into(), "paid".into()]), "subscription nodes: paid");
    cloud.set(json!({"loseAnswers": 100}));
    persist(|| ack.remove_nodes("np-workers", &["goes".into(), "gone".into()]));
    assert_eq!(each(&cloud, "nodes", "node_name"), json!(["stays", "paid"]));
    assert_eq!(each(&cloud, "instances", "InstanceId"), each(&cloud, "nodes", "instance_id"));
}

#[test]
fn a_canary_is_one_tainted_hourly_node_like_its_model() {
    let (cloud, ack) = start();
    cloud.set(json!({"canary": {"name": "bird", "address": "10.79.0.9"}, "loseAnswers": 100}));
    persist(|| create_canary(&ack));
    let state = cloud.state();
    assert_eq!((&state["others"], each(&cloud, "nodes", "node_name")), (&json!([CANARY]), json!(["bird"])));
    let (pool, mark) = (&state["pools"][CANARY], "slipway.dev/canary");
    let mut group = pool["scaling_group"].clone();
    assert_eq!(group.as_object_mut().unwrap().remove("login_password").unwrap().as_str().unwrap().len(), 30);
    let expected = json!({
        "vswitch_ids": ["vsw-spare-0"], "instance_types": ["ecs.g8i.xlarge"], "desired_size": 1,
        "instance_charge_type": "PostPaid", "spot_strategy": "NoSpot", "image_id": "m-debian", "image_type": "Custom",
        "security_group_ids": ["sg-prod"], "system_disk_category": "cloud_essd", "system_disk_size": 120,
        "system_disk_encrypted": true, "system_disk_kms_key_id": "key-prod",
        "tags": [{"key": "team", "value": "shop"}, {"key": mark, "value": format!("c-prod/{CANARY}")}],
    });
    assert_eq!(group, expected);
    assert_eq!(pool["kubernetes_config"]["labels"][1], json!({"key": mark, "value": CANARY}));
    assert_eq!(pool["kubernetes_config"]["taints"], json!([{"key": mark, "value": CANARY, "effect": "NoSchedule"}]));
    fails(ack.create_canary(CANARY, "np-workers", "vsw-spare-1", "ecs.g8i.xlarge"), "is in vsw-spare-0, not");

    persist(|| ack.delete_canary(CANARY));
    assert_is_empty(&cloud);
}

#[test]
fn a_canary_has_no_public_address_and_a_system_disk_that_is_encrypted_like_its_models() {
    let (cloud, ack) = start();
    let verdict = |canary: Value| {
        cloud.set(json!({"canary": canary}));
        create_canary(&ack).unwrap();
        let verdict = ack.inspect_canary(CANARY, "np-workers").unwrap().map(|proofs| proofs.join("; "));
        ack.delete_canary(CANARY).unwrap();
        verdict
    };
    assert_eq!(verdict(json!({})).unwrap(), "it has no public address; its system disk is encrypted with key-prod");
    for (canary, fault) in [
        (json!({"instance": {"PublicIpAddress": {"IpAddress": ["203.0.113.5"]}}}), "public address 203.0.113.5"),
        (json!({"instance": {"EipAddress": {"IpAddress": "203.0.113.6"}}}), "public address 203.0.113.6"),
        (json!({"systemDisk": {"Encrypted": false}}), "is not encrypted, and those of workers are"),
        (json!({"systemDisk": {"KMSKeyId": "key-other"}}), "with key-other, and those of workers with key-prod"),
    ] {
        assert!(verdict(canary).unwrap_err().ends_with(fault), "{fault}");
    }
    cloud.set(json!({"changePools": {"np-workers": {"system_disk_encrypted": false, "system_disk_kms_key_id": ""}}}));
    assert!(verdict(json!({})).unwrap().ends_with("workers does not ask for that"));
}

#[test]
fn gives_no_password_to_a_canary_that_cannot_have_one() {
    for model in [json!({"key_pair": "ops"}), json!({"image_type": "ContainerOS"})] {
        let (cloud, ack) = start();
        cloud.set(json!({"changePools": {"np-workers": model}}));
        create_canary(&ack).unwrap();
        assert_eq!(cloud.state()["pools"][CANARY]["scaling_group"].get("login_password"), None);
    }
}

#[test]
fn says_why_a_canary_did_not_start_even_to_a_later_process() {
    let (cloud, ack) = start();
    cloud.set(json!({"sellsOut": ["ecs.g8i.xlarge"]}));
    for ack in [&ack, &ack_of(&cloud)] {
        assert!(fails(create_canary(ack), "ACK failed to start the canary").contains("NoStock"));
    }
    ack.delete_canary(CANARY).unwrap();
    assert_is_empty(&cloud);
}

#[test]
fn releases_the_canarys_instance_if_ack_leaves_it_and_no_other() {
    let (cloud, ack) = start();
    cloud.set(json!({"leaveInstances": true, "addNodes": [node("workers", "stays", 1)]}));
    create_canary(&ack).unwrap();
    ack.delete_canary(CANARY).unwrap();
    assert_eq!(cloud.state()["vms"], json!(["worker-of-np-workers"]));
}

#[test]
fn takes_no_other_pool_for_a_canary() {
    let (_cloud, ack) = start();
    fails(ack.delete_canary("batch"), "batch is not a canary");
    fails(ack.create_canary("batch", "np-workers", "vsw-nodes-a", "ecs.g8i.xlarge"), "batch is not a canary");
    assert_eq!(ack.pools().unwrap().len(), 2);
}
