//! Edits the map from zones to pod vSwitches in Terway's `eni_conf`. The text may hold keys, so no error quotes it.

use anyhow::{Context, Result, anyhow, ensure};
use serde_json::{Value, json};

/// None if the zone has just that vSwitch already.
pub fn with_zone(conf: &str, zone: &str, vswitch: &str) -> Result<Option<String>> {
    edit(conf, zone, |listed| {
        let others: Vec<_> = listed.iter().filter(|id| *id != vswitch).map(String::as_str).collect();
        let help = "help: make podCIDR the range of the zone's vSwitch, or take the zone out of eni_conf";
        ensure!(others.is_empty(), "Terway has {} for {zone} already\n{help}", others.join(", "));
        if listed.is_empty() {
            listed.push(vswitch.into());
        }
        Ok(())
    })
}

/// The zone keeps any other vSwitch that it has. None if it does not have this one.
pub fn without_zone(conf: &str, zone: &str, vswitch: &str) -> Result<Option<String>> {
    edit(conf, zone, |listed| {
        listed.retain(|id| id != vswitch);
        Ok(())
    })
}

/// Those of all zones.
pub fn vswitches(conf: &str) -> Result<Vec<String>> {
    let conf = parse(conf)?;
    let lists = conf["vswitches"].as_object().into_iter().flat_map(|zones| zones.values()).filter_map(Value::as_array);
    Ok(lists.flatten().filter_map(Value::as_str).map(Into::into).collect())
}

fn parse(conf: &str) -> Result<Value> {
    serde_json::from_str(conf)
        .map_err(|error| anyhow!("eni_conf is not JSON, at line {} column {}", error.line(), error.column()))
}

fn edit(conf: &str, zone: &str, change: impl FnOnce(&mut Vec<String>) -> Result<()>) -> Result<Option<String>> {
    let mut conf = parse(conf)?;
    let zones = conf.get_mut("vswitches").and_then(Value::as_object_mut).context("eni_conf has no map of vswitches")?;
    let before: Option<Vec<String>> = serde_json::from_value(zones.get(zone).cloned().unwrap_or_default())
        .map_err(|_| anyhow!("eni_conf: vswitches.{zone} is not a list of ids"))?;
    let before = before.unwrap_or_default();
    let mut after = before.clone();
    change(&mut after)?;
    if after == before {
        return Ok(None);
    }
    if after.is_empty() {
        zones.remove(zone);
    } else {
        zones.insert(zone.into(), json!(after));
    }
    Ok(Some(format!("{conf:#}\n")))
}
