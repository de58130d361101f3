//! Tries a cluster's network with real pods. Nodes can be Ready while a hypervisor drops their pods' traffic.

use anyhow::{Context, Result};
use k8s_openapi::api::core::v1::Service;
use kube::{Api, Client};
use slipway_messages::values::NodeName;
use slipway_model::{api::diagnosis::Trial, records::Cluster};

use super::probe_pods::{ProbePods, dns_name, get};

/// In a larger cluster, so many are tried, spread over its names.
const MAX_NODES: usize = 50;

pub async fn verify(client: &Client, cluster: &Cluster, nodes: Vec<NodeName>, image: &str) -> Result<Vec<Trial>> {
    let nodes: Vec<_> = nodes.iter().step_by(nodes.len().div_ceil(MAX_NODES).max(1)).collect();
    let has_dns = Api::<Service>::namespaced(client.clone(), "kube-system").get_opt("kube-dns").await?.is_some();
    let probe_pods = ProbePods::open(client, image).await?;
    let trials = play(&probe_pods, cluster, &nodes, image, has_dns).await;
    probe_pods.close().await.and(trials)
}

async fn play(
    probe_pods: &ProbePods<'_>,
    cluster: &Cluster,
    nodes: &[&NodeName],
    image: &str,
    has_dns: bool,
) -> Result<Vec<Trial>> {
    let ((service, servers), mut trials) = (probe_pods.serve(nodes).await?, Vec::new());
    let failed = |node: &NodeName, error| Trial {
        check: "start".into(),
        from: node.clone(),
        to: image.into(),
        peer: None,
        error: Some(error),
    };
    let servers = nodes
        .iter()
        .zip(servers)
        .filter_map(|(node, pod)| Some((*node, pod.map_err(|error| trials.push(failed(node, error))).ok()?.status?)));
    let servers: Vec<_> = servers.collect();

    let endpoint = cluster.endpoint();
    let (host, port) = endpoint.rsplit_once(':').context("the endpoint has no port")?;
    let dns = dns_name(&cluster.spec.network.dns_domain);
    let checks = servers.iter().zip(servers.iter().cycle().skip(1)).map(|((node, _), (next, status))| {
        let pods = status.pod_ips.iter().flatten().map(|pod| ("pod", format!("{} on {next}", pod.ip), get(&pod.ip)));
        let all = pods.chain(service.iter().map(|address| ("service", address.clone(), get(address)))).chain([
            ("dns", dns.clone(), has_dns.then(|| format!("nslookup {dns}."))),
            ("endpoint", endpoint.clone(), Some(format!("nc -w 3 {} {port} -e true", host.trim_matches(['[', ']'])))),
        ]);
        (*node, *next, all.filter_map(|(check, to, line)| Some((check, to, line?))).collect::<Vec<_>>())
    });
    let checks: Vec<_> = checks.collect();
    let lines = checks.iter().map(|(node, _, checks)| (*node, checks.iter().map(|(.., line)| line.clone()).collect()));
    for ((node, next, checks), ended) in checks.iter().zip(probe_pods.run(lines.collect()).await?) {
        match ended {
            Err(error) => trials.push(failed(node, error)),
            Ok(ended) => trials.extend(checks.iter().zip(ended.results).map(|((check, to, _), result)| Trial {
                check: (*check).into(),
                from: (*node).clone(),
                to: to.clone(),
                peer: (*check == "pod").then(|| (*next).clone()),
                error: result.err(),
            })),
        }
    }
    Ok(trials)
}
