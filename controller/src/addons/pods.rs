//! Why a pod is not ready, and pods that are run as checks.

use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use k8s_openapi::{
    api::core::v1::{ContainerStatus, Event, Pod},
    apimachinery::pkg::apis::meta::v1::LabelSelector,
};
use kube::{
    Api, Client, ResourceExt,
    api::{ListParams, LogParams},
    core::Selector,
};
use serde_json::{Value, json};
use slipway_messages::values::{Name, first_line, last_lines, shorten};
use slipway_model::addons::Trial;

use super::objects::PAUSE;
use crate::kubernetes::{restricted, soon};

const LABEL: &str = "slipway.dev/check";
const MAX_PODS: u32 = 500;
const LOG_LINES: usize = 10;
/// Less than a command line waits for an answer.
const PATIENCE: Duration = Duration::from_secs(40);

/// With no readiness probe, a container that is about to crash is ready for a moment.
fn is_fresh(container: &ContainerStatus) -> bool {
    let proof = Duration::from_secs(if container.restart_count > 0 { 15 } else { 3 });
    let started = container.state.as_ref().and_then(|state| state.running.as_ref()?.started_at.as_ref());
    started.is_some_and(|time| time.0 + proof > jiff::Timestamp::now())
}

/// A workload's own counts lag behind its pods, so it may still count one that has crashed since. One that was evicted,
/// or is a Job's with the same labels, is not counted at all.
fn is_unproven(pod: &Pod) -> bool {
    let is_meant_to_last = pod.spec.as_ref().and_then(|spec| spec.restart_policy.as_deref()) == Some("Always");
    let running = pod.status.iter().filter(|status| status.phase.as_deref() == Some("Running"));
    let mut containers = running.flat_map(|status| status.container_statuses.iter().flatten());
    containers.any(|container| is_fresh(container) || (is_meant_to_last && !container.ready))
}

/// Of the newest pod that is not ready; or, where enough are, of one that has yet to show that it stays up.
pub async fn first_trouble(
    client: &Client,
    namespace: &Name,
    selector: &Value,
    are_ready: bool,
) -> Result<Option<String>> {
    let selector = Selector::try_from(serde_json::from_value::<LabelSelector>(selector.clone())?)?;
    let pods: Api<Pod> = Api::namespaced(client.clone(), namespace.as_str());
    let all = soon(pods.list(&ListParams::default().labels_from(&selector).limit(MAX_PODS))).await?;
    let is_troubled = |pod: &Pod| match are_ready {
        true => is_unproven(pod),
        false => !super::objects::has_condition(&json!(pod.status), "Ready"),
    };
    let troubled = all.into_iter().filter(|pod| is_troubled(pod) && pod.metadata.deletion_timestamp.is_none());
    let Some(pod) = troubled.max_by_key(|pod| pod.creation_timestamp()) else { return Ok(None) };
    Ok(Some(format!("pod {} {}", pod.name_any(), trouble(&pods, &pod).await)))
}

/// The reason, and below it the last lines of its log.
async fn trouble(pods: &Api<Pod>, pod: &Pod) -> String {
    let status = pod.status.clone().unwrap_or_default();
    let containers =
        [status.init_container_statuses, status.container_statuses].map(Option::unwrap_or_default).concat();
    let unready = containers.iter().find(|container| !container.ready);
    let Some(ContainerStatus { name, state, last_state, ready, .. }) =
        unready.or(containers.iter().find(|container| is_fresh(container)))
    else {
        let unmet = status
            .conditions
            .into_iter()
            .flatten()
            .find_map(|condition| if condition.status == "False" { condition.message } else { None });
        return format!(
            "is pending: {}",
            shorten(&unmet.or(status.message).unwrap_or("it has no node yet".into()), 400)
        );
    };
    let (state, ended_before) =
        (state.clone().unwrap_or_default(), last_state.clone().and_then(|last| last.terminated));
    let previous = (state.waiting.is_some() || *ready) && ended_before.is_some();
    let reason = match (state.waiting, state.terminated.or(if previous { ended_before } else { None })) {
        (Some(waiting), _) if waiting.reason.as_deref().is_some_and(|reason| reason.contains("Image")) => {
            let containers =
                pod.spec.iter().flat_map(|spec| spec.init_containers.iter().flatten().chain(&spec.containers));
            let image = containers
                .filter(|container| container.name == *name)
                .find_map(|container| container.image.clone())
                .unwrap_or_default();
            return format!("cannot pull {image}\n  {}", shorten(&waiting.message.unwrap_or_default(), 600));
        }
        (_, Some(ended)) => format!("has ended with status {} ({})", ended.exit_code, ended.reason.unwrap_or_default()),
        (Some(waiting), None) => {
            let why = match waiting.message {
                None => last_warning(pods.clone().into_client(), pod).await.or(waiting.reason),
                given => given,
            };
            return format!("has not started: {}", shorten(first_line(&why.unwrap_or_default()), 400));
        }
        (None, None) if *ready => "has only just started".into(),
        (None, None) => "runs, and is not ready".into(),
    };
    let how = LogParams {
        container: Some(name.clone()),
        tail_lines: Some(LOG_LINES as i64),
        limit_bytes: Some(64 << 10),
        ..Default::default()
    };
    // A container that waits to be started again still has the log of its last run.
    let log = soon(pods.logs(&pod.name_any(), &how)).await.unwrap_or_default();
    last_lines(&log, LOG_LINES).iter().fold(reason, |text, line| format!("{text}\n  {line}"))
}

async fn last_warning(client: Client, pod: &Pod) -> Option<String> {
    let own = ListParams::default().fields(&format!("involvedObject.uid={},type=Warning", pod.uid()?));
    let events = soon(Api::<Event>::namespaced(client, &pod.namespace()?).list(&own)).await.ok()?;
    events.into_iter().max_by_key(|event| event.last_timestamp.clone())?.message
}

pub async fn try_out(client: &Client, namespace: &Name, Trial { image, command }: &Trial) -> Result<()> {
    let pods: Api<Pod> = Api::namespaced(client.clone(), namespace.as_str());
    // What a controller that was stopped has left behind.
    for old in soon(pods.list_metadata(&ListParams::default().labels(LABEL))).await? {
        if old.creation_timestamp().is_some_and(|made| made.0 + PATIENCE * 10 < jiff::Timestamp::now()) {
            soon(pods.delete(&old.name_any(), &Default::default())).await.ok();
        }
    }
    let spec = json!({
        "restartPolicy": "Never",
        "activeDeadlineSeconds": 600,
        "terminationGracePeriodSeconds": 1,
        "automountServiceAccountToken": false,
        "tolerations": [{"key": "node-role.kubernetes.io/control-plane", "operator": "Exists"}],
        "containers": [{"name": "check", "image": image, "command": command, "securityContext": restricted()}],
    });
    let pod = serde_json::from_value(
        json!({"metadata": {"generateName": "slipway-check-", "labels": {LABEL: ""}}, "spec": spec}),
    )?;
    let (name, began) = (soon(pods.create(&Default::default(), &pod)).await?.name_any(), Instant::now());
    let result = async {
        loop {
            let pod = soon(pods.get(&name)).await?;
            let status = json!(pod.status);
            let is_hopeless = status["containerStatuses"][0]["state"]["waiting"]["reason"] == "ErrImagePull";
            if status["phase"] == "Succeeded" {
                return Ok(());
            } else if status["phase"] == "Failed" || is_hopeless || began.elapsed() > PATIENCE {
                bail!("the pod of its check {}", trouble(&pods, &pod).await);
            }
            tokio::time::sleep(PAUSE).await;
        }
    };
    let result = result.await;
    soon(pods.delete(&name, &Default::default())).await.ok();
    result
}

#[test]
fn a_pod_that_has_crashed_is_no_proof_and_one_that_was_evicted_is_no_fault() {
    let pod = |phase: &str| {
        let state = json!({"terminated": {"exitCode": 3}});
        let container =
            json!({"name": "a", "image": "a", "imageID": "a", "ready": false, "restartCount": 0, "state": state});
        let status = json!({"phase": phase, "containerStatuses": [container]});
        serde_json::from_value(json!({"spec": {"containers": [], "restartPolicy": "Always"}, "status": status}))
            .unwrap()
    };
    assert!(is_unproven(&pod("Running")) && !is_unproven(&pod("Failed")));
}
