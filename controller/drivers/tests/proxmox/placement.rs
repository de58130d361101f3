//! Which host a VM goes to.

use std::thread;

use crate::*;

fn pool<const N: usize>(template: Value) -> [Machine; N] {
    let pool = plain().pool;
    std::array::from_fn(|n| Machine {
        pool: pool.clone(),
        ..machine(template.clone(), json!({"hostname": format!("n{n}")}))
    })
}

fn hosts(site: &Site, machines: &[Machine]) -> Vec<String> {
    let mut hosts: Vec<String> = machines.iter().map(|it| site.vm(it)["host"].as_str().unwrap().into()).collect();
    hosts.sort();
    hosts
}

#[test]
fn spreads_machines_that_are_made_at_the_same_time() {
    let (site, [machines @ .., fourth]) = (Site::start(), pool::<4>(json!({"spread": "required"})));
    thread::scope(|scope| {
        for machine in &machines {
            scope.spawn(|| site.create(machine));
        }
    });
    assert_eq!(hosts(&site, &machines), ["pve1", "pve2", "pve3"]);
    fails(site.driver.create(&fourth, &join()), "pve3: it has a VM of the pool, and `spread` is required");
}

#[test]
fn a_preferred_spread_shares_the_hosts_that_are_online() {
    let (site, machines) = (Site::start(), pool::<3>(json!({"spread": "preferred"})));
    site.cloud.set(json!({"hosts": {"pve2": "offline"}}));
    machines.iter().for_each(|machine| site.create(machine));
    assert_eq!(hosts(&site, &machines), ["pve1", "pve1", "pve3"]);
}

#[test]
fn a_clone_that_was_cut_off_and_so_not_counted_is_made_anew_elsewhere() {
    let (site, machines) = (Site::start(), pool::<2>(json!({"spread": "required"})));
    site.cloud.set(json!({"spare": 1, "failTasks": 1}));
    fails(site.driver.create(&machines[0], &join()), "cannot configure the VM");
    site.create(&machines[1]);
    assert_eq!(hosts(&site, &machines), ["pve1", "pve1"]);
    fails(site.driver.create(&machines[0], &join()), "this one is made anew");
    site.create(&machines[0]);
    assert_eq!(hosts(&site, &machines), ["pve1", "pve2"]);
}

#[test]
fn a_template_on_local_storage_serves_only_the_hosts_that_have_a_copy() {
    let template = json!({"spread": "required", "image": "local-debian"});
    let (site, [machines @ .., third]) = (Site::start(), pool::<3>(template));
    machines.iter().for_each(|machine| site.create(machine));
    assert_eq!(hosts(&site, &machines), ["pve1", "pve2"]);
    assert!(site.vm(&machines[1])["files"]["user-data"].is_string());
    fails(site.driver.create(&third, &join()), "pve3: it lacks the VM template");
}

#[test]
fn a_zone_is_a_host() {
    let machine = machine(json!({"zone": "pve3"}), json!({}));
    let site = Site::with(&machine);
    assert_eq!(site.driver.find(&machine).unwrap().unwrap().zone.as_deref(), Some("pve3"));
    assert_eq!(site.driver.stock("pve2", &[]).unwrap(), []);
    fails(site.driver.stock("pve9", &[]), "no host pve9; it has pve1, pve2, pve3");
}

#[test]
fn says_why_no_host_fits_before_it_makes_anything() {
    let site = Site::start();
    let nics = |nics: Value| json!({"nics": nics});
    for (template, slot, words) in [
        (json!({"image": "ubuntu"}), json!({}), "template.image: no host that is online has a VM template"),
        (json!({"placement": "pve9"}), json!({}), "template.placement: Proxmox has no host pve9"),
        (json!({"isoStorage": "ceph"}), json!({}), "the storage ceph does not take the content `iso`"),
        (json!({"systemDisk": {"size": "4Gi"}}), json!({}), "is less than the VM template's 8Gi"),
        (json!({"systemDisk": {"storage": "local-lvm"}, "zone": "pve2"}), json!({}), "from and to shared storage"),
        (json!({"disks": [disk("/a", json!({"storage": "san"}))]}), json!({}), "it has no storage san"),
        (json!({"zone": "pve3"}), nics(json!([{"network": "storage"}])), "pve3: it has no bridge or VNet storage"),
        (json!({}), nics(json!([{}, {}, {}])), "nics[2].network: is needed"),
    ] {
        fails(site.driver.create(&machine(template, slot), &join()), words);
    }
    site.assert_empty();
}
