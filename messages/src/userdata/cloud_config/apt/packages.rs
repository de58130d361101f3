//! `packages`, `package_update` and `package_upgrade`.

use super::{NODE_SOFTWARE, script};
use crate::{
    command::Command,
    document::{Fault, Node},
    userdata::cloud_config::{
        fields::{Fields, Modules, is_word, one_or_many},
        scripts::quote,
    },
};

/// They depend on a containerd of their own.
const DOCKER: [&str; 2] = ["docker.io", "docker-ce"];

pub struct Packages {
    update: bool,
    upgrade: bool,
    wanted: Vec<Package>,
}

struct Package {
    name: String,
    /// `=VERSION` or `/SUITE`, or nothing.
    choice: String,
    /// What to say if this is for a cluster's node.
    clash: Option<Fault>,
}

impl Packages {
    pub fn read(modules: &mut Modules) -> Self {
        let mut either = |keys: [&str; 2]| keys.map(|key| modules.flag(key)).contains(&true);
        let (update, upgrade) = (either(["package_update", "apt_update"]), either(["package_upgrade", "apt_upgrade"]));
        let wanted = modules.read("packages", |node, _| one_or_many(node, entry));
        Self { update, upgrade, wanted: wanted.into_iter().flatten().flatten().collect() }
    }

    pub fn changes_any(&self) -> bool {
        self.upgrade || !self.wanted.is_empty()
    }

    pub fn clashes_with_a_cluster(&self) -> Vec<Fault> {
        self.wanted.iter().filter_map(|package| package.clash.clone()).take(16).collect()
    }

    /// The upgrade is a script of its own, so that a new package does not run it again and a cluster can leave it out.
    pub fn commands(&self) -> Vec<Command> {
        let (chosen, any): (Vec<_>, Vec<_>) = self.wanted.iter().partition(|package| !package.choice.is_empty());
        let mut lines = String::new();
        // A package that is there already changes only to a version that is asked for.
        for (verb, packages) in [("install --allow-downgrades", chosen), ("install --no-upgrade", any)] {
            let words = Vec::from_iter(packages.iter().map(|one| quote(&format!("{}{}", one.name, one.choice))));
            if !words.is_empty() {
                lines += &format!("apt_get {verb} -- {}\n", words.join(" "));
            }
        }
        let upgrade = self.upgrade.then(|| script("package_upgrade", "update\napt_get dist-upgrade\n"));
        let is_needed = !lines.is_empty() || (self.update && !self.upgrade);
        upgrade.into_iter().chain(is_needed.then(|| script("packages", &format!("update\n{lines}")))).collect()
    }
}

/// A package, or `{apt: [PACKAGE]}`.
fn entry(item: &Node) -> Result<Vec<Package>, Fault> {
    match Fields::of(item) {
        Ok(fields) if fields.has("apt") || fields.has("snap") => {
            Ok(fields.read("apt", |list| one_or_many(list, package))?.unwrap_or_default())
        }
        _ if item.is_null() => Ok(Vec::new()),
        _ => Ok(vec![package(item)?]),
    }
}

fn package(node: &Node) -> Result<Package, Fault> {
    let expected = || node.fault("expected one package, as NAME, NAME=VERSION, NAME/SUITE or [NAME, VERSION]");
    let text = match node.items() {
        None => node.text().ok_or_else(expected)?.trim().to_owned(),
        Some([name]) => name.read()?,
        Some([name, version]) => format!("{}={}", name.read::<String>()?, version.read::<String>()?),
        Some(_) => return Err(expected()),
    };
    let (name, choice) = text.split_at(text.find(['=', '/']).unwrap_or(text.len()));
    if !is_word(name, "+-.:_^") || !(choice.is_empty() || is_word(&choice[1..], "+-.:~*")) {
        return Err(expected());
    }
    // `NAME:ARCHITECTURE` is the same package, and `NAME-` removes it.
    let plain = name.split(':').next().unwrap_or_default().trim_end_matches(['-', '+']);
    let clash = (NODE_SOFTWARE.contains(&plain) || DOCKER.contains(&plain)).then(|| {
        let help = "take it out: Slipway installs the runtime and Kubernetes, and upgrades them node by node";
        node.fault(format!("{plain} would change what runs the pods, on all nodes at once\nhelp: {help}"))
            .under("packages")
    });
    Ok(Package { name: name.into(), choice: choice.into(), clash })
}
