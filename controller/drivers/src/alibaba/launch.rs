//! Turns a machine into an order for one ECS instance.

use anyhow::{Context, Result, bail, ensure};
use base64::{Engine, prelude::BASE64_STANDARD};
use serde::Deserialize;
use serde_json::{Value, json};
use slipway_messages::{Problem, values::Secret};
use slipway_model::infrastructure::{
    Machine, Nic, Owner,
    alibaba::{GIB, Product::Ecs},
};

use super::{
    calls::{at_most_one, lettered},
    client::{Client, Refusal},
    disks::{category, data_disk_name},
    vswitches::VSwitch,
};

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct Image {
    pub image_id: String,
    pub image_name: String,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct DeploymentSet {
    deployment_set_id: String,
    #[serde(default)]
    deployment_set_name: String,
}

impl Client {
    /// Returns once the instance is listed.
    pub fn launch(&self, machine: &Machine, join: &Secret) -> Result<()> {
        let (zone, mut order) = self.network(machine)?;
        let template = &machine.template;
        let image = self.image(template.image.as_deref().context("the template names no image")?)?;
        let stock = template.flavors.iter().map(|flavor| self.stock_of(&zone, flavor));
        let mut stock = stock.collect::<Result<Vec<_>>>()?;

        if stock.iter().any(|stock| stock.usable) {
            // First, so that no VM boots and joins while another holds its disks.
            self.provide_disks(machine, &zone, None)?;
            let set = template.spread.map(|_| self.deployment_set(machine)).transpose()?;
            let Value::Object(rest) = self.order(machine, join) else { unreachable!("an order is an object") };
            order.as_object_mut().expect("an order is an object").extend(rest);
            (order["ZoneId"], order["ImageId"], order["DeploymentSetId"]) = (json!(zone), json!(image), json!(set));
        }
        for stock in stock.iter_mut().filter(|stock| stock.usable) {
            order["InstanceType"] = json!(stock.flavor);
            match self.make_once("RunInstances", order.clone(), &machine.id.to_string(), || self.instance(machine)) {
                Err(error) if ["OperationDenied.NoStock", "Zone.NotOnSale"].contains(&Refusal::code_of(&error)) => {
                    stock.state = Refusal::code_of(&error).into();
                }
                made => return made.map(drop),
            }
        }
        let states: String = stock.iter().map(|stock| format!("\n  {}  {}", stock.flavor, stock.state)).collect();
        bail!(
            Problem::new(format!("{zone} has no stock of any of the flavors{states}"))
                .help("list more instance types, or use another zone")
        )
    }

    fn order(&self, machine: &Machine, join: &Secret) -> Value {
        let (settings, template) = (&self.settings, &machine.template);
        let system = template.system_disk.clone().unwrap_or_default();
        let (encrypted, key) = (settings.encrypt_disks.then_some(true), &settings.kms_key_id);
        let data_disk = |disk| {
            json!({
                "DiskName": data_disk_name(machine, disk), "Size": disk.size.0 / GIB, "Category": category(&disk.storage),
                "DeleteWithInstance": true, "Encrypted": encrypted, "KMSKeyId": key,
            })
        };
        json!({
            "InstanceName": machine.name(),
            "HostName": machine.slot.hostname,
            "Amount": 1,
            "InstanceChargeType": "PostPaid",
            "SpotStrategy": "NoSpot",
            "InternetMaxBandwidthOut": 0,
            "KeyPairName": template.key_pair,
            "UserData": BASE64_STANDARD.encode(machine.cloud_config(join)),
            "SystemDisk": {
                "Category": category(&system.storage), "Size": system.size.map(|size| size.0 / GIB),
                "Encrypted": encrypted, "KMSKeyId": key,
            },
            "DataDisk": template.disks.iter().map(data_disk).collect::<Value>(),
            "Tag": self.tags(&machine.owner),
        })
    }

    /// The zone, which is that of the first NIC's vSwitch, and the part of the order that gives the NICs.
    fn network(&self, machine: &Machine) -> Result<(String, Value)> {
        let (all, groups) = (self.vswitches()?, &self.settings.security_group_ids);
        let only = [Nic::default()];
        let nics = if machine.slot.nics.is_empty() { &only[..] } else { &machine.slot.nics };
        let (mut zone, mut cards) = (machine.zone.clone(), Vec::new());
        for (index, nic) in nics.iter().enumerate() {
            let field = format!("{}: nics[{index}]", machine.slot.hostname);
            let vswitch = vswitch_for(machine, nic, &all).with_context(|| field.clone())?;
            let VSwitch { id, zone_id, cidr_block, .. } = vswitch;
            let zone = zone.get_or_insert_with(|| zone_id.clone());
            ensure!(zone == zone_id, "{field}: the vSwitch {id} is in {zone_id}, and the machine in {zone}");
            if let Some(address) = nic.address {
                ensure!(cidr_block.contains(&address), "{field}.address: {address} is outside {id}, {cidr_block}");
            }
            cards.push(json!({
                "InstanceType": if index == 0 { "Primary" } else { "Secondary" },
                "VSwitchId": id, "PrimaryIpAddress": nic.address, "SecurityGroupIds": groups,
            }));
        }
        let part = match &cards[..] {
            [card] => {
                json!({"VSwitchId": card["VSwitchId"], "PrivateIpAddress": nics[0].address, "SecurityGroupIds": groups})
            }
            _ => json!({"NetworkInterface": cards}),
        };
        Ok((zone.expect("there is a NIC"), part))
    }

    fn image(&self, name: &str) -> Result<String> {
        for filter in ["ImageName", "ImageId"] {
            let mut all: Vec<Image> = self.list(Ecs, "DescribeImages", json!({filter: name}), "/Images/Image")?;
            // ECS matches names loosely.
            all.retain(|image| image.image_name == name || image.image_id == name);
            if let Some(image) = at_most_one(all, &format!("the image {name}"))? {
                return Ok(image.image_id);
            }
        }
        bail!("image: {} has no image with the name or id {name}", self.settings.region)
    }

    fn deployment_sets(&self) -> Result<Vec<DeploymentSet>> {
        self.list(Ecs, "DescribeDeploymentSets", json!({}), "/DeploymentSets/DeploymentSet")
    }

    /// That of the machine's pool, made if need be.
    fn deployment_set(&self, machine: &Machine) -> Result<String> {
        let name = set_name(&machine.owner, &machine.pool);
        let look = || Ok(self.deployment_sets()?.into_iter().find(|set| set.deployment_set_name == name));
        let order = json!({"DeploymentSetName": name, "Strategy": "Availability"});
        let set = look()?.map_or_else(|| self.make_once("CreateDeploymentSet", order, &name, look), Ok)?;
        Ok(set.deployment_set_id)
    }

    pub fn delete_deployment_sets(&self, owner: &Owner) -> Result<()> {
        let start = set_name(owner, "");
        for set in self.deployment_sets()?.iter().filter(|set| set.deployment_set_name.starts_with(&start)) {
            self.change(Ecs, "DeleteDeploymentSet", &self.regional(json!({"DeploymentSetId": set.deployment_set_id})))?;
        }
        Ok(())
    }
}

fn set_name(owner: &Owner, pool: &str) -> String {
    lettered(format!("{owner}_{pool}"))
}

fn vswitch_for<'a>(machine: &Machine, nic: &Nic, all: &'a [VSwitch]) -> Result<&'a VSwitch> {
    let (what, mut found): (_, Vec<_>) = match (&nic.network_id, &nic.network, machine.subnet) {
        (Some(id), ..) => (format!("with the id {id}"), all.iter().filter(|one| one.id == *id).collect()),
        (_, Some(name), _) => (format!("named {name}"), all.iter().filter(|one| one.name == *name).collect()),
        (.., Some(range)) => (format!("for {range}"), all.iter().filter(|one| one.cidr_block == range).collect()),
        _ => bail!(Problem::new("no vSwitch is named").help("give the NIC a network, or list zones for the pool")),
    };
    // Each zone may have one of the same name.
    if let (Some(zone), 2..) = (&machine.zone, found.len()) {
        found.retain(|one| one.zone_id == *zone);
    }
    at_most_one(found, &format!("the vSwitch {what}"))?.with_context(|| format!("the VPC has no vSwitch {what}"))
}
