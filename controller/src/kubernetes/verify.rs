//! Tries a cluster's network with real pods. Nodes can be Ready while a hypervisor drops their pods' traffic.

use std::{
    net::SocketAddr,
    time::{Duration, Instant},
};

use anyhow::{Context, Result};
use k8s_openapi::api::core::v1::{Namespace, Pod, Service};
use kube::{Api, Client, ResourceExt, api::ListParams};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use slipway_messages::values::NodeName;

use crate::store::records::Cluster;

const LABEL: &str = "slipway.dev/verify";
const PORT: u16 = 8080;
/// In a larger cluster, so many are tried, spread over its names.
const MAX_NODES: usize = 50;
/// For each of the two rounds of pods.
const PATIENCE: Duration = Duration::from_secs(120);
/// Takes a name, a program and its arguments for each check, and notes what came of them in the pod's status.
const CLIENT: &str = r#"while [ $# -gt 0 ]; do
  (for try in 1 2 3 4 5; do
    if said=$(timeout 4 $2 2>&1 </dev/null); then echo "$1:"; exit; fi
    sleep 1
  done
  echo "$1: $(echo "${said:-no answer}" | tail -n 1)") >>/dev/termination-log &
  shift 2
done
wait"#;

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Trial {
    /// `pod`, `service`, `dns` or `endpoint`; or `start`, for a pod that did not.
    pub check: String,
    pub from: NodeName,
    pub to: String,
    /// Unset if it passed.
    pub error: Option<String>,
}

pub async fn verify(client: &Client, cluster: &Cluster, nodes: Vec<NodeName>, image: &str) -> Result<Vec<Trial>> {
    let namespaces = Api::<Namespace>::all(client.clone());
    // What a controller that was stopped has left behind.
    for old in namespaces.list(&ListParams::default().labels(LABEL)).await? {
        let age = old.creation_timestamp().map(|made| jiff::Timestamp::now().as_second() - made.0.as_second());
        if age > Some(3600) {
            namespaces.delete(&old.name_any(), &Default::default()).await.ok();
        }
    }
    let name = format!("slipway-verify-{:08x}", rand::random::<u32>());
    namespaces.create(&Default::default(), &object(json!({"metadata": {"name": name, "labels": {LABEL: ""}}}))).await?;
    let nodes: Vec<_> = nodes.iter().step_by(nodes.len().div_ceil(MAX_NODES).max(1)).collect();
    let trials = Scene { client, namespace: &name, image }.play(cluster, &nodes).await;
    namespaces
        .delete(&name, &Default::default())
        .await
        .with_context(|| format!("cannot delete the namespace {name}"))?;
    trials
}

/// A container's security context that meets the standard of this name.
pub fn restricted() -> Value {
    json!({
        "runAsNonRoot": true,
        "runAsUser": 65534,
        "allowPrivilegeEscalation": false,
        "capabilities": {"drop": ["ALL"]},
        "seccompProfile": {"type": "RuntimeDefault"},
    })
}

fn object<T: serde::de::DeserializeOwned>(json: Value) -> T {
    serde_json::from_value(json).expect("an object that the program spells")
}

struct Scene<'a> {
    client: &'a Client,
    namespace: &'a str,
    image: &'a str,
}

impl Scene<'_> {
    async fn play(&self, cluster: &Cluster, nodes: &[&NodeName]) -> Result<Vec<Trial>> {
        let spec =
            json!({"selector": {LABEL: "server"}, "ipFamilyPolicy": "PreferDualStack", "ports": [{"port": PORT}]});
        let services = Api::<Service>::namespaced(self.client.clone(), self.namespace);
        let service = services
            .create(&Default::default(), &object(json!({"metadata": {"name": "server"}, "spec": spec})))
            .await?;
        let service = service.spec.and_then(|spec| spec.cluster_ips).unwrap_or_default();
        let has_dns =
            Api::<Service>::namespaced(self.client.clone(), "kube-system").get_opt("kube-dns").await?.is_some();

        let serve = json!(["httpd", "-f", "-p", PORT.to_string(), "-h", "/etc"]);
        let servers =
            self.round("server", nodes.iter().map(|node| (*node, serve.clone())).collect(), "Running").await?;
        let mut trials = Vec::new();
        let mut started = |node: &NodeName, pod: Result<Pod, String>| {
            let failed =
                |error| Trial { check: "start".into(), from: node.clone(), to: self.image.into(), error: Some(error) };
            pod.map_err(|error| trials.push(failed(error))).ok()?.status
        };
        let servers: Vec<_> =
            nodes.iter().zip(servers).filter_map(|(node, pod)| Some((*node, started(node, pod)?))).collect();

        let get = |address: &str| {
            Some(format!("wget -q -O /dev/null http://{}/hostname", SocketAddr::new(address.parse().ok()?, PORT)))
        };
        let endpoint = cluster.endpoint();
        let (host, port) = endpoint.rsplit_once(':').context("the endpoint has no port")?;
        let dns = format!("kubernetes.default.svc.{}", cluster.spec.network.dns_domain);
        let checks = servers.iter().zip(servers.iter().cycle().skip(1)).map(|((node, _), (next, status))| {
            let pods =
                status.pod_ips.iter().flatten().map(|pod| ("pod", format!("{} on {next}", pod.ip), get(&pod.ip)));
            let all = pods.chain(service.iter().map(|address| ("service", address.clone(), get(address)))).chain([
                ("dns", dns.clone(), has_dns.then(|| format!("nslookup {dns}."))),
                (
                    "endpoint",
                    endpoint.clone(),
                    Some(format!("nc -w 3 {} {port} -e true", host.trim_matches(['[', ']']))),
                ),
            ]);
            (*node, all.filter_map(|(check, to, line)| Some((check, to, line?))).collect::<Vec<_>>())
        });
        let checks: Vec<_> = checks.collect();
        let commands = checks.iter().map(|(node, checks)| {
            let words = checks.iter().enumerate().flat_map(|(index, (.., line))| [index.to_string(), line.clone()]);
            // Kubernetes would take `$(` and `$$` for its own.
            let script = ["sh".into(), "-c".into(), CLIENT.replace('$', "$$"), "-".into()];
            (*node, json!(script.into_iter().chain(words).collect::<Vec<_>>()))
        });
        let clients = self.round("client", commands.collect(), "Succeeded").await?;
        let ended: Vec<_> =
            checks.iter().zip(clients).filter_map(|(own, pod)| Some((own, started(own.0, pod)?))).collect();
        for ((node, checks), status) in ended {
            let mut containers = status.container_statuses.into_iter().flatten();
            let said = containers.find_map(|container| container.state?.terminated?.message).unwrap_or_default();
            for (index, (check, to, _)) in checks.iter().enumerate() {
                let line = said.lines().find_map(|line| line.strip_prefix(&format!("{index}:"))).unwrap_or("no result");
                let error = Some(line.trim().to_owned()).filter(|error| !error.is_empty());
                trials.push(Trial { check: (*check).into(), from: (*node).clone(), to: to.clone(), error });
            }
        }
        Ok(trials)
    }

    /// A pod on each node, once it is in this phase; or why it is not.
    async fn round(
        &self,
        role: &str,
        commands: Vec<(&NodeName, Value)>,
        phase: &str,
    ) -> Result<Vec<Result<Pod, String>>> {
        let (pods, began) = (Api::<Pod>::namespaced(self.client.clone(), self.namespace), Instant::now());
        for (index, (node, command)) in commands.iter().enumerate() {
            let pod = self.pod(role, index, node, command);
            // The namespace's service account takes a moment to appear.
            while let Err(error) = pods.create(&Default::default(), &pod).await {
                anyhow::ensure!(began.elapsed() < Duration::from_secs(20), error);
                tokio::time::sleep(Duration::from_millis(300)).await;
            }
        }
        let mut results = Vec::new();
        for index in 0..commands.len() {
            results.push(loop {
                let pod = pods.get(&format!("{role}-{index}")).await?;
                let status = pod.status.clone().unwrap_or_default();
                let waiting =
                    status.container_statuses.into_iter().flatten().find_map(|container| container.state?.waiting);
                let is_hopeless = status.phase.as_deref() == Some("Failed")
                    || waiting.as_ref().is_some_and(|waiting| waiting.reason.as_deref() == Some("ImagePullBackOff"));
                if status.phase.as_deref() == Some(phase) {
                    break Ok(pod);
                } else if is_hopeless || began.elapsed() > PATIENCE {
                    let why = waiting
                        .and_then(|waiting| waiting.message.or(waiting.reason))
                        .or(status.message)
                        .or(status.phase);
                    break Err(why.unwrap_or_default().chars().take(500).collect());
                }
                tokio::time::sleep(Duration::from_millis(300)).await;
            });
        }
        Ok(results)
    }

    /// It ends by itself.
    fn pod(&self, role: &str, index: usize, node: &NodeName, command: &Value) -> Pod {
        let spec = json!({
            "nodeName": node,
            "restartPolicy": "Never",
            "activeDeadlineSeconds": 600,
            "terminationGracePeriodSeconds": 1,
            "automountServiceAccountToken": false,
            "tolerations": [{"operator": "Exists"}],
            "containers": [{"name": role, "image": self.image, "command": command, "securityContext": restricted()}],
        });
        object(json!({"metadata": {"name": format!("{role}-{index}"), "labels": {LABEL: role}}, "spec": spec}))
    }
}
