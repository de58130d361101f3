//! The driver's requests, beside those that Alibaba's Python SDK sends.

use std::{
    collections::BTreeSet,
    env,
    io::{Seek, Write},
    path::{Path, PathBuf},
    process::{Command, Stdio},
};

use crate::{
    shared::{join, owner, remove},
    *,
};

/// The SDK writes one for each list of objects that is not set.
fn drop_empty_lists(body: &mut Value) {
    if let Value::Object(fields) = body {
        fields.retain(|_, field| *field != json!([]));
        fields.values_mut().for_each(drop_empty_lists);
    }
}

fn essence(request: &Value) -> Value {
    let url = reqwest::Url::parse(&format!("http://host{}", request["target"].as_str().unwrap())).unwrap();
    let query: Value = url.query_pairs().collect();
    let mut body = serde_json::from_str(request["body"].as_str().unwrap()).unwrap_or_default();
    drop_empty_lists(&mut body);
    let headers = ["x-acs-action", "x-acs-version"].map(|name| &request["headers"][name]);
    json!([request["method"], url.path(), headers, query, body])
}

fn ask_sdk(given: &Value) -> Vec<Value> {
    let home = || Path::new(&env::var_os("HOME").unwrap()).join(".cache");
    let cache = env::var_os("XDG_CACHE_HOME").filter(|path| !path.is_empty()).map_or_else(home, PathBuf::from);
    let mut input = tempfile::tempfile().unwrap();
    input.write_all(given.to_string().as_bytes()).unwrap();
    input.rewind().unwrap();
    let script = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../tests/clouds/alibaba_sdk.py");
    let mut python = Command::new(cache.join("slipway/clouds/bin/python"));
    // It must find no proxy and no credentials.
    let home = tempfile::tempdir().unwrap();
    python.env_clear().env("HOME", home.path()).env("ALIBABA_CLOUD_ECS_METADATA_DISABLED", "true");
    let output = python.arg("-B").arg(script).stdin(input).stderr(Stdio::inherit()).output();
    let output = output.expect("`scripts/install-tools clouds` installs the SDK");
    assert!(output.status.success());
    serde_json::from_slice(&output.stdout).unwrap()
}

fn use_every_action(cloud: &StandIn) {
    let driver =
        connect(cloud, json!({"encryptDisks": true, "kmsKeyID": "key-prod", "tags": {"odd": "a&b=c d/é+%~*"}}));
    driver.vpc().unwrap();
    driver.inventory().unwrap();
    driver.stock("b", &[]).unwrap();
    fails(driver.open_zone(&owner(), &new_zone(), &[]), "egressAddress");
    cloud.set(json!({"routeTables": {"vsw-nodes-a": "vtb-custom"}}));
    driver.open_zone(&owner(), &new_zone(), &[old_zone()]).unwrap();
    driver.close_zone(&owner(), &new_zone()).unwrap();

    let disks = [disk("/a", "20Gi"), disk("/b", "30Gi")];
    let template = json!({"keyPair": "ops", "spread": "required", "systemDisk": {"size": "40Gi"}, "disks": disks});
    let nic = json!({"network": "nodes-a", "address": "10.77.0.21"});
    let full = machine(template, with(keeping_a_disk(), json!({"nics": [nic, {"network": "pods-a"}]})));
    for machine in [&full, &machine(json!({"image": "m-debian"}), json!({"nics": [nic]}))] {
        cloud.set(json!({"failTasks": 1}));
        fails(driver.create(machine, &join()), "did not start");
        driver.create(machine, &join()).unwrap();
        driver.reboot(machine).unwrap();
        remove(&*driver, machine);
    }
    driver.delete_disks(&full).unwrap();
    driver.clear(&owner()).unwrap();

    let ack = ack_of(cloud);
    let create_canary = || ack.create_canary("canary", "np-workers", "vsw-spare-0", "ecs.g8i.xlarge");
    ack.cluster().unwrap();
    cloud.set(json!({"failTasks": 1, "addNodes": [{"pool": "workers", "name": "w", "address": "10.77.0.9"}]}));
    for _ in 0..2 {
        fails(create_canary(), "failed to start");
    }
    ack.delete_canary("canary").unwrap();
    create_canary().unwrap();
    ack.inspect_canary("canary", "np-workers").unwrap().unwrap();
    ack.delete_canary("canary").unwrap();
    ack.add_vswitch("np-workers", "vsw-spare-0").unwrap();
    ack.remove_nodes("np-workers", &["w".into()]).unwrap();
}

#[test]
#[ignore = "long"]
fn signs_and_asks_as_alibabas_sdk_does() {
    let cloud = StandIn::start("alibaba");
    cloud.set(json!({"record": true}));
    use_every_action(&cloud);
    let recorded = &cloud.state()["requests"];
    let (ours, theirs) = (recorded.as_array().unwrap(), ask_sdk(recorded));
    let actions = BTreeSet::from_iter(ours.iter().map(|request| request["headers"]["x-acs-action"].as_str()));
    assert_eq!((actions.len(), theirs.len()), (40, ours.len()));
    for (ours, theirs) in ours.iter().zip(theirs) {
        assert_eq!(essence(ours), essence(&theirs["sent"]));
        assert_eq!(ours["headers"]["authorization"], theirs["signature"]);
        assert_eq!(theirs["sent"]["accepted"], true, "the stand-in would refuse the SDK's signature");
        assert_eq!(ours["answer"], theirs["answer"], "the stand-in answers with a field that the SDK does not know");
    }
}
