//! The driver's requests, beside those that Huawei's Python SDK sends for the public cloud.

use std::{
    env,
    io::{Seek, Write},
    path::{Path, PathBuf},
    process::{Command, Stdio},
};

use base64::prelude::*;
use serde_json::{Value, json};

use crate::{
    shared::{join, owner},
    *,
};

/// The paths of HCS, and the public cloud's for the same call.
const OTHER_PATHS: [(&str, &str); 3] = [
    ("/v2/stand-in-project/volumes/", "/v2/stand-in-project/cloudvolumes/"),
    ("/v2/stand-in-project/volumes", "/v2.1/stand-in-project/cloudvolumes"),
    ("/v2.0/lbaas/", "/v2/stand-in-project/elb/"),
];

/// The fields that only HCS has.
const OWN_FIELDS: [(&str, &str); 5] = [
    ("server", "power_on"),
    ("loadbalancer", "ip_target_enable"),
    ("loadbalancer", "elb_virsubnet_ids"),
    ("loadbalancer", "elb_virsubnet_l4_ips"),
    ("loadbalancer", "elb_virsubnet_l7_ips"),
];

fn essence(request: &Value) -> (&Value, String, Value) {
    let body = serde_json::from_str(request["body"].as_str().unwrap()).unwrap_or_default();
    (&request["method"], request["target"].as_str().unwrap().into(), body)
}

fn as_public(request: &Value) -> (&Value, String, Value) {
    let (method, path, mut body) = essence(request);
    for (kind, field) in OWN_FIELDS {
        if let Some(fields) = body.get_mut(kind) {
            fields.as_object_mut().unwrap().remove(field).unwrap();
        }
    }
    (method, OTHER_PATHS.iter().fold(path, |path, (ours, theirs)| path.replace(ours, theirs)), body)
}

fn ask_sdk(given: &Value) -> Value {
    let home = || Path::new(&env::var_os("HOME").unwrap()).join(".cache");
    let cache = env::var_os("XDG_CACHE_HOME").filter(|path| !path.is_empty()).map_or_else(home, PathBuf::from);
    let mut input = tempfile::tempfile().unwrap();
    input.write_all(given.to_string().as_bytes()).unwrap();
    input.rewind().unwrap();
    let script = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../tests/clouds/hcs_sdk.py");
    let mut python = Command::new(cache.join("slipway/clouds/bin/python"));
    // It must find no proxy and no credentials, and it writes in its home.
    let home = tempfile::tempdir().unwrap();
    let output = python
        .env_clear()
        .env("HOME", home.path())
        .arg("-B")
        .arg(script)
        .stdin(input)
        .stderr(Stdio::inherit())
        .output();
    let output = output.expect("scripts/install-tools installs the SDK");
    assert!(output.status.success());
    serde_json::from_slice(&output.stdout).unwrap()
}

#[test]
#[ignore = "needs Huawei's SDK from PyPI"]
fn signs_and_asks_as_huaweis_sdk_does() {
    let ((cloud, driver), zone) = (start(), zone("b", "10.90.0.0/24"));
    let template = json!({"keyPair": "ops", "spread": "required", "systemDisk": {"storage": "SSD", "size": "40Gi"}});
    let nics = json!([{"network": "nodes", "address": "10.77.0.21"}, {"network": "storage"}]);
    let odd = machine(json!({"image": "a&b=c d/é+%~*"}), json!({}));
    let machine = machine(template, with(keeping_a_disk(), json!({"nics": nics})));
    cloud.set(json!({"record": true, "ignoreShutdown": true}));
    fails(driver.create(&odd, &join()), "no active image");
    driver.open_zone(&owner(), &zone, &[]).unwrap();
    driver.create(&machine, &join()).unwrap();
    driver.balance(&balancer(443, &["10.77.0.21"])).unwrap();
    driver.inventory().unwrap();
    driver.reboot(&machine).unwrap();
    driver.stop(&machine, false).unwrap();
    driver.stop(&machine, true).unwrap();
    driver.detach(&machine).unwrap();
    driver.delete(&machine).unwrap();
    driver.delete_disks(&machine).unwrap();
    driver.clear(&owner()).unwrap();
    driver.close_zone(&owner(), &zone).unwrap();

    let about = json!({
        "name": machine.name(), "owner": owner(), "disk": machine.disk_name(&machine.slot.persistent_disks[0]),
        "description": format!("Slipway machine {} of {}", machine.id, owner()),
        "userData": BASE64_STANDARD.encode(machine.cloud_config(&join())),
    });
    let given = with(cloud.state(), about);
    let said = ask_sdk(&given);
    let (ours, theirs) = (given["requests"].as_array().unwrap(), said["sent"].as_array().unwrap());
    assert_eq!(said["signatures"], ours.iter().map(|ours| ours["headers"]["authorization"].clone()).collect::<Value>());

    let changes: Vec<_> = ours.iter().filter(|request| request["method"] != "GET").collect();
    assert_eq!((changes.len(), theirs.len()), (24, 24));
    for (ours, theirs) in changes.into_iter().zip(theirs) {
        assert_eq!(as_public(ours), essence(theirs));
        assert_eq!(theirs["accepted"], true, "the stand-in would refuse the SDK's signature");
    }
}
