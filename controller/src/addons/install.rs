//! Installs one add-on. Any step may be the last, since all of it can be done again.

use std::time::{Duration, Instant};

use anyhow::{Result, bail, ensure};
use slipway_addons::{Fetcher, helm::Fetched, orders};
use slipway_model::{
    addons::{Block, Recipe},
    records::addons::{BlockPlace, Inventory, State},
};

use super::{
    blocks, checks,
    objects::{CRD, Objects, PAUSE, without},
    release::Release,
    removal,
    runner::Task,
    survey::{ApplyOrder, Item, survey, survey_chart},
    target::Connection,
};

/// A short timeout is meant for the checks, not to leave an add-on half applied.
const TO_APPLY: Duration = Duration::from_secs(120);

pub async fn install(task: &Task, take_over: bool) -> Result<(State, String)> {
    let (connection, own) = (task.target.connect(&task.clusters).await?, &task.installation);
    if let Some(why) = orders::refusal(&own.spec, &connection.facts).or_else(|| task.unmet_need()) {
        bail!(why);
    }
    let recipe = slipway_addons::render(&own.spec, &connection.facts)?;
    if !own.inventory.is_installed() && !take_over && !recipe.present_if.is_empty() {
        match checks::examine(&connection.client, &recipe.namespace, &recipe.present_if).await {
            Ok(()) => return Ok((State::Present, "the cluster has its own, which is left alone".into())),
            Err(error) if error.is::<checks::Unanswered>() => {
                return Err(error.context("cannot tell whether the cluster has its own"));
            }
            Err(_) => {}
        }
    }
    let changes = apply(task, &connection, &recipe, take_over).await?;

    let (deadline, mut said) = (Instant::now() + own.timeout().duration(), String::new());
    while let Err(error) = checks::examine(&connection.client, &recipe.namespace, &recipe.checks).await {
        if Instant::now() > deadline || task.is_outdated() {
            bail!("{changes}, but after {} {error:#}", own.timeout());
        }
        let why = format!("{error:#}");
        if std::mem::replace(&mut said, why.lines().next().unwrap_or_default().into()) != said {
            task.tell(State::Installing, &said).await?;
        }
        tokio::time::sleep(PAUSE * 2).await;
    }
    Ok((State::Ready, changes))
}

/// Says what it changed.
async fn apply(task: &Task, connection: &Connection, recipe: &Recipe, take_over: bool) -> Result<String> {
    let (own, store, client) = (&task.installation, task.store(), &connection.client);
    let bundled = store.bundles.all().into_values().flat_map(|bundle| bundle.downloads.clone());
    let mut fetcher = Fetcher {
        blobs: task.blobs.clone(),
        trusted_cas: task.target.trusted_cas(),
        known: bundled.chain(own.pins.clone()).collect(),
        used: Default::default(),
    };
    let wanted = fetcher.objects(recipe).await?;
    let file = match &recipe.chart {
        Some(chart) => Some(fetcher.chart(chart).await?),
        None => None,
    };
    let chart = recipe
        .chart
        .as_ref()
        .zip(file.as_deref())
        .map(|(chart, file)| Fetched { file, values: [&chart.values, &own.spec.chart_values] });

    let (old, release) = (&own.inventory, Release { name: &task.name, namespace: &recipe.namespace });
    let home = chart.map(|_| &recipe.namespace);
    ensure!(
        old.release.is_none() || old.release.as_ref() == home,
        "its Helm release would move or go\nhelp: remove it first"
    );
    let mut objects = Objects::new(client, &task.name, home, Instant::now() + own.timeout().duration().max(TO_APPLY));
    let items = survey(&mut objects, recipe, wanted, take_over).await?;
    let outdated = match chart {
        Some(chart) if release.is_current(client, chart).await? && objects.are_there(&old.released).await? => None,
        other => other,
    };
    if let Some(chart) = outdated
        && !take_over
    {
        survey_chart(&mut objects, connection, &release, chart).await?;
    }

    let place = |block: &Block| BlockPlace {
        namespace: recipe.namespace.clone(),
        config_map: block.config_map.clone(),
        key: block.key.clone(),
    };
    let mut new = Inventory {
        objects: items.iter().filter(|item| item.is_own).map(|item| item.identity.clone()).collect(),
        release: home.cloned(),
        released: old.released.clone(),
        blocks: recipe.blocks.iter().map(place).collect(),
        is_leftover: false,
    };
    let dropped_blocks: Vec<_> = old.blocks.iter().filter(|old| !new.blocks.contains(old)).cloned().collect();
    let both = Inventory {
        objects: [without(&old.objects, &new.objects), new.objects.clone()].concat(),
        blocks: [&dropped_blocks[..], &new.blocks].concat(),
        ..new.clone()
    };
    task.note(|record| (record.inventory, record.pins) = (both, fetcher.used)).await?;

    let mut changed = apply_stage(&mut objects, &items, ApplyOrder::Ground).await?;
    changed += apply_stage(&mut objects, &items, ApplyOrder::Plain).await?;
    let mut earlier = [&old.objects[..], &old.released].concat();
    if let Some(chart) = outdated {
        // Helm deletes what the chart no longer renders.
        let released = release.objects(connection).await?.unwrap_or_default();
        let precious = removal::sort(&mut objects, &released, false).await?.1;
        objects.protect(&precious).await?;
        earlier.extend(without(&precious, &earlier));
        release.install(connection, chart, take_over).await?;
    }
    if chart.is_some() {
        new.released = release.objects(connection).await?.unwrap_or_default();
    }
    changed += apply_stage(&mut objects, &items, ApplyOrder::Late).await?;
    for place in &dropped_blocks {
        changed += usize::from(blocks::put(client, &task.name, place, "").await?);
    }
    for (place, block) in new.blocks.iter().zip(&recipe.blocks) {
        changed += usize::from(blocks::put(client, &task.name, place, &block.text).await?);
    }
    let (earlier, now) =
        (objects.locate(earlier).await?, objects.locate([&new.objects[..], &new.released].concat()).await?);
    let (doomed, kept) = removal::sort(&mut objects, &without(&earlier, &now), false).await?;
    changed += doomed.len();
    removal::delete(&mut objects, doomed).await?;
    new.objects.extend(kept);
    let serial = own.order.serial;
    task.note(|record| {
        (record.inventory, record.applied) = (new, record.order.serial == serial);
        record.applied_digest = record.applied.then(|| recipe.contents_digest());
    })
    .await?;
    Ok(match (changed, outdated.is_some()) {
        (0, false) => "nothing changed".into(),
        (0, true) => "its chart was installed".into(),
        (_, false) => format!("{changed} object(s) changed"),
        (_, true) => format!("its chart was installed, and {changed} object(s) changed"),
    })
}

async fn apply_stage(objects: &mut Objects<'_>, items: &[Item], stage: ApplyOrder) -> Result<usize> {
    let mut changed = 0;
    for item in items.iter().filter(|item| item.stage == stage) {
        changed += usize::from(objects.apply(&item.identity, &item.object).await?);
    }
    for item in items.iter().filter(|item| item.stage == stage && item.identity.kind == CRD) {
        objects.await_established(&item.identity).await?;
    }
    Ok(changed)
}
