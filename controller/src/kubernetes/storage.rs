//! Asks an API server for its PersistentVolumes, and for what is attached to its nodes.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use anyhow::Result;
use jiff::Timestamp;
use k8s_openapi::api::{
    core::v1::{Node, PersistentVolume, Pod},
    storage::v1::VolumeAttachment,
};
use kube::{Api, Client, ResourceExt};
use slipway_planner::{KubeNode, KubeVolume, Storage};

use super::pages::all;

pub async fn list(client: &Client) -> Result<Storage> {
    let at = Timestamp::now();
    let mut volumes: Vec<_> = all(Api::all(client.clone())).await?.into_iter().filter_map(digest).collect();
    // Only its pods show which node has the data of such a one.
    let mut unpinned: Vec<_> =
        volumes.iter_mut().filter(|volume| volume.path.is_some() && volume.terms.is_empty()).collect();
    let namespaces: BTreeSet<String> =
        unpinned.iter().filter_map(|volume| Some(volume.claim.split_once('/')?.0.into())).collect();
    for namespace in namespaces {
        for pod in all(Api::<Pod>::namespaced(client.clone(), &namespace)).await? {
            let (claims, node) = (Vec::from_iter(claims_of(&pod)), pod.spec.and_then(|spec| spec.node_name));
            for volume in unpinned.iter_mut().filter(|volume| claims.contains(&volume.claim)) {
                volume.used_on.extend(node.clone());
            }
        }
    }
    let mut attachments = BTreeMap::<_, Vec<_>>::new();
    for attachment in all(Api::<VolumeAttachment>::all(client.clone())).await? {
        let source = attachment.spec.source.persistent_volume_name.as_ref();
        if let Some(volume) = volumes.iter_mut().find(|volume| Some(&volume.name) == source) {
            volume.attached_to.insert(attachment.spec.node_name.clone());
        }
        attachments.entry(attachment.spec.node_name.clone()).or_default().push(attachment.name_any());
    }
    Ok(Storage { at, volumes, attachments })
}

/// For a cluster that is not watched.
pub async fn nodes(client: &Client) -> Result<BTreeMap<String, Arc<KubeNode>>> {
    let nodes = all(Api::<Node>::all(client.clone())).await?;
    Ok(nodes.into_iter().map(|node| (node.name_any(), super::nodes::digest(node))).collect())
}

fn digest(volume: PersistentVolume) -> Option<KubeVolume> {
    let (name, uid, claim) = (volume.name_any(), volume.uid()?, claim_of(&volume)?);
    let spec = volume.spec?;
    let path = spec.local.map(|local| local.path).or(spec.host_path.map(|host| host.path));
    let terms = spec.node_affinity.and_then(|affinity| affinity.required).map(|required| required.node_selector_terms);
    Some(KubeVolume {
        name,
        uid,
        claim,
        path,
        terms: terms.unwrap_or_default(),
        used_on: BTreeSet::new(),
        attached_to: BTreeSet::new(),
    })
}

fn claim_of(volume: &PersistentVolume) -> Option<String> {
    let claim = volume.spec.as_ref()?.claim_ref.as_ref()?;
    Some(format!("{}/{}", claim.namespace.as_ref()?, claim.name.as_ref()?))
}

fn claims_of(pod: &Pod) -> impl Iterator<Item = String> {
    pod.spec.iter().flat_map(|spec| spec.volumes.iter().flatten()).filter_map(|volume| {
        let ephemeral = volume.ephemeral.as_ref().map(|_| format!("{}-{}", pod.name_any(), volume.name));
        let name = volume.persistent_volume_claim.as_ref().map(|claim| claim.claim_name.clone()).or(ephemeral)?;
        Some(format!("{}/{name}", pod.namespace()?))
    })
}

/// A volume that is attached to this node, and that none of these pods, which stay on it, has a claim to.
pub async fn still_attached(client: &Client, node: &Node, staying: &[&Pod]) -> Result<Option<String>> {
    let attachments =
        all(Api::<VolumeAttachment>::all(client.clone())).await?.into_iter().map(|attachment| attachment.spec);
    let attached: BTreeSet<_> = attachments
        .filter(|attachment| attachment.node_name == node.name_any())
        .filter_map(|attachment| attachment.source.persistent_volume_name)
        .collect();
    let listed: BTreeSet<_> = node
        .status
        .iter()
        .flat_map(|status| status.volumes_attached.iter().flatten())
        .map(|volume| &volume.name)
        .collect();
    if attached.is_empty() && listed.is_empty() {
        return Ok(None);
    }
    let needed: BTreeSet<String> = staying.iter().flat_map(|pod| claims_of(pod)).collect();
    let is_attached = |volume: &PersistentVolume| {
        let csi = volume.spec.as_ref().and_then(|spec| spec.csi.as_ref());
        attached.contains(&volume.name_any())
            || csi
                .is_some_and(|csi| listed.contains(&format!("kubernetes.io/csi/{}^{}", csi.driver, csi.volume_handle)))
    };
    let mut volumes = all(Api::<PersistentVolume>::all(client.clone())).await?.into_iter().filter(is_attached);
    Ok(volumes
        .find(|volume| claim_of(volume).is_none_or(|claim| !needed.contains(&claim)))
        .map(|volume| volume.name_any()))
}
