//! What is wrong with a manifest, and what an error may say.

use slipway_messages::document::Fault;

use crate::{shared::join, *};

fn fields(faults: Vec<Fault>) -> String {
    Vec::from_iter(faults.into_iter().map(|fault| fault.field)).join(" ")
}

#[test]
fn names_each_wrong_setting() {
    assert_eq!(fields(settings(json!({})).faults()), "");
    let endpoints = json!({"ecs": "http://127.0.0.1:1", "slb": "https://127.0.0.1:1"});
    let wrong = json!({"region": "a.b/", "vpcID": "", "kmsKeyID": "k", "endpoints": endpoints, "tags": {"acs:x": ""}});
    assert_eq!(fields(settings(wrong).faults()), "region vpcID kmsKeyID endpoints.ecs endpoints.slb tags.acs:x");
}

#[test]
fn names_each_field_that_it_cannot_honour() {
    let (alibaba, good) = (settings(json!({})), machine(json!({}), keeping_a_disk()));
    assert_eq!(fields([alibaba.template_faults(&good.template), alibaba.slot_faults(&good.slot)].concat()), "");
    assert_eq!(settings(json!({"securityGroupIDs": []})).template_faults(&good.template).len(), 1);

    let template = json!({
        "cpus": 2, "memory": "4Gi", "systemDisk": {"size": "40G", "storageCluster": "c"}, "placement": "p", "folder": "f",
        "isoStorage": "i", "spread": "preferred", "settings": {"a": "b"}, "disks": [disk("/a", "1G")],
    });
    let first = json!({"network": "n", "networkID": "i", "address": "fd00::1", "switch": "s"});
    let second = json!({"prefixLength": 24, "gateway": "10.0.0.1", "dns": ["10.0.0.2"]});
    let thin = with(disk("/b", "20Gi"), json!({"thin": true}));
    let wrong =
        shared::machine(template, json!({"hostname": "a--b", "nics": [first, second], "persistentDisks": [thin]}));
    assert_eq!(
        fields(alibaba.template_faults(&wrong.template)),
        "image flavors cpus memory systemDisk.size systemDisk.storageCluster placement folder isoStorage spread \
         settings disks[0].size"
    );
    assert_eq!(
        fields(alibaba.slot_faults(&wrong.slot)),
        "hostname nics[0].networkID nics[0].address nics[0].switch nics[1].network nics[1].prefixLength \
         nics[1].gateway nics[1].dns persistentDisks[0].thin"
    );
}

#[test]
fn keeps_keys_user_data_and_passwords_out_of_errors() {
    let (cloud, driver) = start();
    let wrong = connect(&cloud, json!({"accessKeySecret": {"content": "hunter2"}}));
    let said = fails(wrong.find(&plain()), "SignatureDoesNotMatch\nhelp: check accessKeyID");
    assert!(!said.contains("hunter2") && !said.contains("InstanceName"), "{said}");

    cloud.set(json!({"refuse": {"RunInstances": "InvalidUserData", "CreateClusterNodePool": "InvalidParameter"}}));
    let said = fails(driver.create(&plain(), &join()), "RunInstances failed: InvalidUserData: Refused for ***");
    assert!(said.contains("&UserData=***&"), "{said}");
    let refused = ack_of(&cloud).create_canary("canary", "np-workers", "vsw-spare-0", "ecs.g8i.xlarge");
    fails(refused, r#""login_password":"***""#);
}

#[test]
fn takes_no_refusal_for_a_machine_that_is_gone() {
    let (cloud, driver) = start();
    cloud.set(json!({"refuse": {"DescribeInstances": "Forbidden.RAM"}}));
    fails(driver.find(&plain()), "DescribeInstances failed: Forbidden.RAM");
    fails(driver.delete(&plain()), "Forbidden.RAM");
}

#[test]
fn trusts_only_the_given_ca() {
    let (cloud, other) = (StandIn::start("alibaba"), StandIn::start("alibaba"));
    fails(connect(&cloud, json!({"ca": other.ca})).find(&plain()), "certificate");
}
