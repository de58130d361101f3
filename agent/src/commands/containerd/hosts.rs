//! The files that tell containerd where a registry's images are: hosts.toml, and the CAs that it names.

use std::collections::BTreeMap;

use slipway_messages::command::{Registry, RegistryHost};
use toml_edit::{DocumentMut, Item, Table, value};

/// Contents by path.
pub fn files(
    directory: &str,
    name: &RegistryHost,
    registry: &Registry,
    is_containerd_1: bool,
) -> BTreeMap<String, String> {
    let (directory, mut files, mut document) = (format!("{directory}/{name}"), BTreeMap::new(), DocumentMut::new());
    let mut trust = |table: &mut Table, file: String, ca: &Option<String>| {
        if let Some(ca) = ca {
            let path = format!("{directory}/{file}.crt");
            table["ca"] = value(&path);
            files.insert(path, ca.clone());
        }
    };
    trust(&mut document, "slipway".into(), &registry.ca);
    // containerd refuses a file that has no such table.
    let mut hosts = Table::new();
    // containerd 1 cannot read an IPv6 address in a table's heading, and containerd 2 looks for hosts nowhere else.
    let is_dotted = is_containerd_1 && registry.mirrors.iter().any(|mirror| mirror.url.as_str().contains('['));
    for (index, mirror) in registry.mirrors.iter().enumerate() {
        let mut host = Table::new();
        host["capabilities"] = value(toml_edit::Array::from_iter(["pull", "resolve"]));
        // A path with its own /v2 is a project within a registry, as Harbor's and Artifactory's caches are.
        if mirror.url.parts().2.split('/').any(|part| part == "v2") {
            host["override_path"] = value(true);
        }
        trust(&mut host, format!("slipway-mirror-{index}"), &mirror.ca);
        if let Some(authorization) = &mirror.authorization {
            host["header"] = value(toml_edit::InlineTable::from_iter([("Authorization", authorization.expose())]));
        }
        host.set_dotted(is_dotted);
        hosts.insert(mirror.url.as_str(), Item::Table(host));
    }
    hosts.set_implicit(!hosts.is_empty());
    document["host"] = Item::Table(hosts);
    files.insert(format!("{directory}/hosts.toml"), document.to_string());
    files
}
