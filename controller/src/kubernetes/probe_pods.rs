//! Short-lived pods in a namespace of their own: servers behind a Service, and clients that try things.

use std::{
    net::{IpAddr, SocketAddr},
    time::{Duration, Instant},
};

use anyhow::{Context, Result};
use k8s_openapi::api::core::v1::{Namespace, Pod, Service};
use kube::{Api, Client, ResourceExt, api::ListParams};
use serde_json::{Value, json};
use slipway_messages::values::{HostName, NodeName, shorten};

const LABEL: &str = "slipway.dev/verify";
const PORT: u16 = 8080;
/// For each round of pods.
const PATIENCE: Duration = Duration::from_secs(120);
/// Takes a number and a command line for each check, and notes its last line in the pod's status: after `+` if it passed.
const CLIENT: &str = r#"set -f
while [ $# -gt 0 ]; do
  (for try in 1 2 3 4 5; do
    if said=$(timeout 4 $2 2>&1 </dev/null); then echo "$1:+$(echo "$said" | tail -n 1 | cut -c 1-100)"; exit; fi
    sleep 1
  done
  echo "$1: $(echo "${said:-no answer}" | tail -n 1)") >>/dev/termination-log &
  shift 2
done
wait"#;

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

/// A command line that fetches from a server at this address.
pub fn get(address: &str) -> Option<String> {
    Some(format!("wget -q -O /dev/null http://{}/hostname", SocketAddr::new(address.parse().ok()?, PORT)))
}

pub fn dns_name(domain: &HostName) -> String {
    format!("kubernetes.default.svc.{domain}")
}

pub struct ProbePods<'a> {
    client: &'a Client,
    namespace: String,
    image: &'a str,
}

/// A client pod that has run.
pub struct Ended {
    pub address: Option<IpAddr>,
    /// The last line that each command printed.
    pub results: Vec<Result<String, String>>,
}

impl<'a> ProbePods<'a> {
    pub async fn open(client: &'a Client, image: &'a str) -> Result<Self> {
        let namespaces = Api::<Namespace>::all(client.clone());
        // What a controller that was stopped has left behind.
        for old in namespaces.list(&ListParams::default().labels(LABEL)).await? {
            let age = old.creation_timestamp().map(|made| jiff::Timestamp::now().as_second() - made.0.as_second());
            if age > Some(3600) {
                namespaces.delete(&old.name_any(), &Default::default()).await.ok();
            }
        }
        let name = format!("slipway-verify-{:08x}", rand::random::<u32>());
        namespaces
            .create(&Default::default(), &object(json!({"metadata": {"name": name, "labels": {LABEL: ""}}})))
            .await?;
        Ok(Self { client, namespace: name, image })
    }

    pub async fn close(self) -> Result<()> {
        let deleted = Api::<Namespace>::all(self.client.clone()).delete(&self.namespace, &Default::default()).await;
        deleted.map(drop).with_context(|| format!("cannot delete the namespace {}", self.namespace))
    }

    /// The Service's addresses, and a server on each node.
    pub async fn serve(&self, nodes: &[&NodeName]) -> Result<(Vec<String>, Vec<Result<Pod, String>>)> {
        let spec =
            json!({"selector": {LABEL: "server"}, "ipFamilyPolicy": "PreferDualStack", "ports": [{"port": PORT}]});
        let services = Api::<Service>::namespaced(self.client.clone(), &self.namespace);
        let service = services
            .create(&Default::default(), &object(json!({"metadata": {"name": "server"}, "spec": spec})))
            .await?;
        let service = service.spec.and_then(|spec| spec.cluster_ips).unwrap_or_default();
        let serve = json!(["httpd", "-f", "-p", PORT.to_string(), "-h", "/etc"]);
        Ok((service, self.round("server", nodes.iter().map(|node| (*node, serve.clone())).collect(), "Running").await?))
    }

    /// A client on each node, which runs these command lines.
    pub async fn run(&self, checks: Vec<(&NodeName, Vec<String>)>) -> Result<Vec<Result<Ended, String>>> {
        let commands = checks.iter().map(|(node, lines)| {
            let words = lines.iter().enumerate().flat_map(|(index, line)| [index.to_string(), line.clone()]);
            let words = ["sh".into(), "-c".into(), CLIENT.into(), "-".into()].into_iter().chain(words);
            // Kubernetes would take `$(` and `$$` for its own.
            (*node, json!(words.map(|word: String| word.replace('$', "$$")).collect::<Vec<_>>()))
        });
        let pods = self.round("client", commands.collect(), "Succeeded").await?;
        let ended = pods.into_iter().zip(&checks).map(|(pod, (_, lines))| {
            let status = pod?.status.unwrap_or_default();
            let mut containers = status.container_statuses.into_iter().flatten();
            let said = containers.find_map(|container| container.state?.terminated?.message).unwrap_or_default();
            let results = (0..lines.len()).map(|index| {
                let line = said.lines().find_map(|line| line.strip_prefix(&format!("{index}:"))).unwrap_or("no result");
                line.strip_prefix('+').map(|text| text.trim().into()).ok_or_else(|| line.trim().into())
            });
            Ok(Ended { address: status.pod_ip.and_then(|address| address.parse().ok()), results: results.collect() })
        });
        Ok(ended.collect())
    }

    /// A pod on each node, once it is in this phase; or why it is not.
    async fn round(
        &self,
        role: &str,
        commands: Vec<(&NodeName, Value)>,
        phase: &str,
    ) -> Result<Vec<Result<Pod, String>>> {
        let (pods, began) = (Api::<Pod>::namespaced(self.client.clone(), &self.namespace), Instant::now());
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
                    break Err(shorten(&why.unwrap_or_default(), 500));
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
