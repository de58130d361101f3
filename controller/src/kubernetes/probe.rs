//! Tries a zone from a pod on its canary.

use std::net::IpAddr;

use anyhow::{Context, Result};
use k8s_openapi::api::core::v1::Node;
use kube::{Api, Client, ResourceExt};
use slipway_messages::values::{HostName, NodeName};
use slipway_model::{
    api::diagnosis::DEFAULT_IMAGE,
    manifest::{CANARY_LABEL, Canary, ZONE_LABEL},
    records::ZoneRecord,
};

use super::{
    probe_pods::{self, ProbePods},
    soon,
};

pub struct Probe<'a> {
    pub canary: &'a NodeName,
    pub record: &'a ZoneRecord,
    pub settings: &'a Canary,
    pub dns_domain: &'a HostName,
}

pub fn is_ready(node: &Node) -> bool {
    let mut conditions = node.status.iter().flat_map(|status| status.conditions.iter().flatten());
    conditions.any(|condition| condition.type_ == "Ready" && condition.status == "True")
}

impl Probe<'_> {
    /// What was shown, or what is wrong with the zone. The outer error says nothing of the zone.
    pub async fn run(&self, client: &Client) -> Result<Result<Vec<String>, String>> {
        let nodes = soon(Api::<Node>::all(client.clone()).list(&Default::default())).await?;
        let is_elsewhere = |node: &&Node| {
            node.labels().get(ZONE_LABEL).map(String::as_str) != Some(self.record.zone.name.as_str())
                && !node.labels().contains_key(CANARY_LABEL)
        };
        let other = nodes.iter().filter(|node| is_ready(node)).find(is_elsewhere);
        let other =
            other.context("no Node of another zone is Ready")?.name_any().parse().map_err(anyhow::Error::msg)?;
        let image = self.settings.image.as_ref().map_or(DEFAULT_IMAGE, |image| image.as_str());
        let probe_pods = ProbePods::open(client, image).await?;
        let verdict = self.play(&probe_pods, &other).await;
        probe_pods.close().await.and(verdict)
    }

    async fn play(&self, probe_pods: &ProbePods<'_>, other: &NodeName) -> Result<Result<Vec<String>, String>> {
        let (addresses, mut servers) = probe_pods.serve(&[other]).await?;
        servers.remove(0).map_err(|why| anyhow::anyhow!("a pod on {other} does not start: {why}"))?;
        let (service, dns) =
            (addresses.first().context("the Service has no address")?, probe_pods::dns_name(self.dns_domain));
        let echo = format!("wget -q -O - {}", self.settings.echo_url);
        let lines = vec![format!("nslookup {dns}."), probe_pods::get(service).unwrap_or_default(), echo.clone()];
        let mut ended = probe_pods.run(vec![(self.canary, lines), (other, vec![echo])]).await?.into_iter();
        let (own, theirs) = (ended.next().context("no pod")?, ended.next().and_then(Result::ok));
        Ok(own.map_err(|why| format!("it does not start: {why}")).and_then(|own| {
            let said = |index: usize, what: &str| own.results[index].clone().map_err(|why| format!("{what}: {why}"));
            let (range, address) = (self.record.zone.pod_cidr, own.address.ok_or("it has no address")?);
            if !range.contains(&address) {
                return Err(format!("its address {address} is not in {range}"));
            }
            said(0, &format!("it cannot resolve {dns}"))?;
            said(1, &format!("it cannot reach a Service on {other}"))?;
            let egress: IpAddr = said(2, "it cannot reach canary.echoURL")?
                .parse()
                .map_err(|_| "canary.echoURL did not answer with an address")?;
            // With nothing named, it must leave as the other zones do, or by an address of its own zone.
            let named = [&self.settings.egress, &self.record.network.egress].into_iter().find(|all| !all.is_empty());
            let usual = theirs.and_then(|theirs| theirs.results[0].as_ref().ok()?.parse().ok());
            let expected = named.cloned().unwrap_or(Vec::from_iter(usual));
            if !expected.contains(&egress) && (named.is_some() || !self.record.zone.node_cidr.contains(&egress)) {
                let expected = Vec::from_iter(expected.iter().map(IpAddr::to_string)).join(" or ");
                return Err(format!("it leaves by {egress}, and should by {expected}"));
            }
            Ok(vec![
                format!("a pod on it has the address {address}, in {range}"),
                format!("the pod resolves {dns}"),
                format!("the pod reaches a Service on {other}, in another zone"),
                format!("the pod leaves by {egress}"),
            ])
        }))
    }
}
