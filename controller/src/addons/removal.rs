//! Takes an add-on's objects out of a cluster, and leaves what may hold data unless told otherwise.

use std::time::Instant;

use anyhow::{Context, Result, bail, ensure};
use jiff::{SignedDuration, Timestamp};
use k8s_openapi::api::core::v1::PersistentVolumeClaim;
use kube::{
    Api, ResourceExt,
    api::{DeleteParams, Preconditions},
};
use slipway_model::records::addons::{Identity, Inventory, State};

use super::{
    blocks,
    objects::{CRD, HELM_POLICY, Objects, PAUSE, is_custom},
    release::Release,
    runner::Task,
};
use crate::kubernetes::{Refused, soon};

const HOLD_DATA: [&str; 4] = [CRD, "PersistentVolumeClaim", "PersistentVolume", "Namespace"];
/// An older order may have come back with a backup, when the add-on holds data again.
const MAX_AGE: SignedDuration = SignedDuration::from_hours(1);

/// An object, and its UID.
type Doomed = (Identity, Option<String>);

pub async fn remove(task: &Task, delete_data: bool) -> Result<(State, String)> {
    let (own, mut all) = (&task.installation, task.installation.inventory.objects.clone());
    if own.inventory == Inventory::default() {
        return Ok((State::NotInstalled, String::new()));
    }
    ensure!(
        Timestamp::now() < own.order.at + MAX_AGE,
        "the order to remove it is over an hour old\nhelp: give it again"
    );
    let connection = task.target.connect(&task.clusters).await?;
    let (home, others) = (own.inventory.release.as_ref(), task.namespaces_of_others());
    let mut objects = Objects::new(&connection.client, &task.name, home, Instant::now() + own.timeout().duration());
    let is_only_its = |identity: &Identity| identity.kind != "Namespace" || !others.contains(&identity.name);
    for place in &own.inventory.blocks {
        blocks::put(&connection.client, &task.name, place, "").await?;
    }
    all.extend(own.inventory.released.clone());
    if let Some(release) = home.map(|namespace| Release { name: &task.name, namespace })
        && let Some(released) = release.objects(&connection).await?
    {
        all.extend(released.clone());
        let (doomed, kept) = sort(&mut objects, &released, delete_data).await?;
        let mut must_spare = !kept.is_empty() || !released.iter().all(is_only_its);
        for identity in released.iter().filter(|object| !doomed.iter().any(|(other, _)| other == *object)) {
            must_spare |= objects.get(identity).await?.is_some();
        }
        // Helm spares nothing, and a chart's hooks may delete more.
        if must_spare {
            objects.protect(&kept).await?;
            task.note(|record| record.inventory.released = released).await?;
            release.forget(&connection.client).await?;
        } else {
            release.uninstall(&connection).await?;
        }
    }
    all.retain(is_only_its);
    let all = objects.locate(all).await?;
    let (doomed, kept) = sort(&mut objects, &all, delete_data).await?;
    delete(&mut objects, doomed).await?;

    let named: Vec<String> =
        kept.iter().filter(|object| object.kind != CRD).take(10).map(ToString::to_string).collect();
    let crds = Some(kept.iter().filter(|object| object.kind == CRD).count()).filter(|count| *count > 0);
    let said = named.into_iter().chain(crds.map(|count| format!("{count} CRD(s)"))).collect::<Vec<_>>().join(", ");
    let state = if kept.is_empty() { State::NotInstalled } else { State::Removed };
    task.note(|record| {
        record.inventory = Inventory { is_leftover: !kept.is_empty(), objects: kept, ..Inventory::default() }
    })
    .await?;
    Ok((state, format!("kept {said}")))
}

/// Of those that are there and still the add-on's: what is to go, and what is to stay.
pub async fn sort(
    objects: &mut Objects<'_>,
    all: &[Identity],
    delete_data: bool,
) -> Result<(Vec<Doomed>, Vec<Identity>)> {
    let (mut doomed, mut kept) = (Vec::new(), Vec::new());
    if all.is_empty() {
        return Ok((doomed, kept));
    }
    let claims =
        soon(Api::<PersistentVolumeClaim>::all(objects.client.clone()).list_metadata(&Default::default())).await?;
    for identity in all {
        let Some(found) = objects.get(identity).await?.filter(|found| objects.is_own(found)) else { continue };
        // Kubernetes deletes a claim with its owner, and a custom resource may own that owner.
        let owns_claim = claims.iter().any(|claim| {
            let is_near =
                is_custom(identity) && found.namespace().is_none_or(|namespace| Some(namespace) == claim.namespace());
            claim.owner_references().iter().any(|owner| is_near || Some(&owner.uid) == found.metadata.uid.as_ref())
        });
        let is_marked = found.annotations().get(HELM_POLICY).is_some_and(|policy| policy == "keep");
        match !delete_data && (HOLD_DATA.contains(&identity.kind.as_str()) || owns_claim || is_marked) {
            true => kept.push(identity.clone()),
            false => doomed.push((identity.clone(), found.metadata.uid)),
        }
    }
    Ok((doomed, kept))
}

pub async fn delete(objects: &mut Objects<'_>, doomed: Vec<Doomed>) -> Result<()> {
    // Custom resources go while their operator still runs, and claims once no pod uses them.
    let turn = |identity: &Identity| match identity.kind.as_str() {
        _ if is_custom(identity) => 0,
        CRD => 1,
        "PersistentVolumeClaim" | "PersistentVolume" => 3,
        "Namespace" => 4,
        _ => 2,
    };
    for now in 0..=4 {
        let group: Vec<&Doomed> = doomed.iter().rev().filter(|(identity, _)| turn(identity) == now).collect();
        for (identity, uid) in &group {
            let Some(api) = objects.api(identity).await? else { continue };
            let that_one =
                DeleteParams::background().preconditions(Preconditions { uid: uid.clone(), resource_version: None });
            match soon(api.delete(&identity.name, &that_one)).await {
                Err(error) if error.downcast_ref::<Refused>().is_some_and(|refused| refused.code == 404) => {}
                other => drop(other.with_context(|| format!("cannot delete {identity}"))?),
            }
        }
        for (identity, uid) in group {
            while let Some(found) = objects.get(identity).await?.filter(|found| found.metadata.uid == *uid) {
                if Instant::now() > objects.deadline {
                    bail!("{identity} is still being deleted; its finalizers are [{}]", found.finalizers().join(", "));
                }
                tokio::time::sleep(PAUSE).await;
            }
        }
    }
    Ok(())
}
