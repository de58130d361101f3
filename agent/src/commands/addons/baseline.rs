//! What kubeadm last printed for an object. All else in the object is an operator's, or the API server's.

use base64::{Engine, prelude::BASE64_STANDARD};
use serde_json::Value;

/// On the object itself, so that it holds for every control plane, and goes back with a snapshot. It is in base64,
/// since `kubectl get -o yaml | sed` would otherwise change it along with the object.
const ANNOTATION: &str = "slipway.dev/rendered";
/// The names under which the API server records our writes, and kubeadm's. Ours may hold an operator's changes.
pub const MANAGER: &str = "slipway-agent";
const KUBEADM: &str = "kubeadm";

pub fn read(live: &Value) -> Option<Value> {
    let json = BASE64_STANDARD.decode(live["metadata"]["annotations"][ANNOTATION].as_str()?).ok()?;
    serde_json::from_slice(&json).ok()
}

pub fn noted(mut object: Value, rendered: &Value) -> Value {
    object["metadata"]["annotations"][ANNOTATION] = BASE64_STANDARD.encode(rendered.to_string()).into();
    object
}

/// For an object with no annotation. `previous` is this kubeadm's output for the earlier settings, but the
/// object may be from an earlier kubeadm or snapshot. So the fields that differ between those are taken from it, unless
/// somebody else has written them.
pub fn infer(live: &Value, previous: &Value, has_new_patches: bool) -> Value {
    let name = live["metadata"]["name"].as_str().unwrap_or_default();
    let image = format!(r#"/f:spec/f:template/f:spec/f:containers/k:{{"name":"{name}"}}/f:image"#);
    let mut fields = vec![
        ("/data/config.conf", "/f:data/f:config.conf"),
        ("/data/kubeconfig.conf", "/f:data/f:kubeconfig.conf"),
        ("/rules", "/f:rules"),
    ];
    let is_first = live["spec"]["template"]["spec"]["containers"][0]["name"] == name;
    fields.extend(is_first.then_some(("/spec/template/spec/containers/0/image", image.as_str())));
    // The earlier patches are not known.
    fields.extend(has_new_patches.then_some(("/spec/template/spec", "/f:spec/f:template/f:spec")));

    let (mut base, entries) = (previous.clone(), live["metadata"]["managedFields"].as_array());
    for (pointer, managed) in fields {
        let writers = entries.into_iter().flatten().filter(|entry| entry["fieldsV1"].pointer(managed).is_some());
        let writers: Vec<&Value> = writers.map(|entry| &entry["manager"]).collect();
        if !writers.is_empty()
            && writers.iter().all(|writer| *writer == KUBEADM || (*writer == MANAGER && managed == image))
            && let Some((place, value)) = base.pointer_mut(pointer).zip(live.pointer(pointer))
        {
            *place = value.clone();
        }
    }
    base
}
