//! The keys that Secrets are under in etcd, and the API server's file of them.

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use slipway_messages::{inspection::items, values::Secret};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct EncryptionKey {
    /// Rises with each rotation. 0 stands for all that an imported cluster had, so that it is rotated away like any key.
    pub number: u32,
    /// 32 bytes, in base64. For number 0, the list of the cluster's providers in JSON.
    pub secret: Secret,
}

impl EncryptionKey {
    fn of_providers(providers: &[Value]) -> Self {
        Self { number: 0, secret: json!(providers).to_string().into() }
    }

    /// From an API server's EncryptionConfiguration, which is null if it has none.
    pub fn found_in(configuration: &Value) -> Result<Self, String> {
        let providers = match items(&configuration["resources"]) {
            [] => &[json!({"identity": {}})][..],
            [only] if only["resources"] == json!(["secrets"]) => items(&only["providers"]),
            // A rotation rewrites only Secrets, so it would leave the others unreadable.
            _ => return Err("it encrypts more than Secrets".into()),
        };
        if providers.iter().any(|provider| provider.get("kms").is_some()) {
            return Err("its Secrets are encrypted through a KMS".into());
        }
        Ok(Self::of_providers(providers))
    }

    pub fn is_found(&self) -> bool {
        self.number == 0
    }

    /// Whether it stands for no encryption at all.
    pub fn is_plain(&self) -> bool {
        self.found_providers().first().is_some_and(|first| first.get("identity").is_some())
    }

    fn found_providers(&self) -> Vec<Value> {
        if self.is_found() { serde_json::from_str(self.secret.expose()).unwrap_or_default() } else { Vec::new() }
    }

    /// The number of the key that follows this one. etcd's data names its key, so no name is used twice.
    pub fn next_number(&self) -> u32 {
        let providers = self.found_providers();
        let taken = providers.iter().flat_map(|provider| items(&provider["secretbox"]["keys"])).filter_map(number_of);
        taken.fold(self.number, u32::max).saturating_add(1)
    }
}

fn number_of(key: &Value) -> Option<u32> {
    key["name"].as_str()?.strip_prefix("key")?.parse().ok().filter(|number| *number > 0)
}

/// The EncryptionConfiguration with which an API server reads Secrets under any of these keys, and writes with the first.
pub fn encryption_config(keys: &[EncryptionKey]) -> String {
    let mut providers = Vec::new();
    for run in keys.chunk_by(|a, b| a.is_found() == b.is_found()) {
        if run[0].is_found() {
            providers.extend(run.iter().flat_map(EncryptionKey::found_providers));
        } else {
            let keys = run.iter().map(|key| json!({"name": format!("key{}", key.number), "secret": key.secret}));
            providers.push(json!({"secretbox": {"keys": Vec::from_iter(keys)}}));
        }
    }
    let resources = json!([{"resources": ["secrets"], "providers": providers}]);
    json!({"apiVersion": "apiserver.config.k8s.io/v1", "kind": "EncryptionConfiguration", "resources": resources})
        .to_string()
}

/// The way back from [`encryption_config`].
pub fn encryption_keys_in(config: &[u8]) -> Option<Vec<EncryptionKey>> {
    let own = |provider: &Value| -> Option<Vec<EncryptionKey>> {
        let keys = provider["secretbox"]["keys"].as_array()?.iter();
        keys.map(|key| {
            Some(EncryptionKey { number: number_of(key)?, secret: key["secret"].as_str()?.to_owned().into() })
        })
        .collect()
    };
    let config: Value = serde_json::from_slice(config).ok()?;
    let runs = config["resources"][0]["providers"].as_array()?.chunk_by(|a, b| own(a).is_none() && own(b).is_none());
    Some(runs.flat_map(|run| own(&run[0]).unwrap_or_else(|| vec![EncryptionKey::of_providers(run)])).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn found(resources: &[&str], providers: Value) -> Result<EncryptionKey, String> {
        EncryptionKey::found_in(&json!({"resources": [{"resources": resources, "providers": providers}]}))
    }

    #[test]
    fn the_providers_of_an_imported_cluster_keep_their_order_on_either_side_of_a_new_key() {
        let theirs = json!([{"aescbc": {"keys": [{"name": "key1", "secret": "a"}]}}, {"identity": {}}]);
        let (old, new) =
            (found(&["secrets"], theirs).unwrap(), EncryptionKey { number: 1, secret: "b".to_owned().into() });
        for (keys, order) in
            [([old.clone(), new.clone()], "aescbc identity secretbox"), ([new, old], "secretbox aescbc identity")]
        {
            let text = encryption_config(&keys);
            let config: Value = serde_json::from_str(&text).unwrap();
            let kinds =
                items(&config["resources"][0]["providers"]).iter().flat_map(|one| one.as_object().unwrap().keys());
            assert_eq!(Vec::from_iter(kinds.cloned()).join(" "), order);
            assert_eq!(encryption_keys_in(text.as_bytes()).unwrap(), keys);
        }
    }

    #[test]
    fn a_new_key_takes_no_name_that_the_cluster_has_used() {
        let theirs =
            json!([{"secretbox": {"keys": [{"name": "key", "secret": "a"}, {"name": "key7", "secret": "b"}]}}]);
        assert_eq!(found(&["secrets"], theirs).unwrap().next_number(), 8);
        assert_eq!(EncryptionKey::found_in(&Value::Null).unwrap().next_number(), 1);
    }

    #[test]
    fn refuses_what_a_rotation_would_leave_unreadable() {
        assert!(found(&["secrets", "configmaps"], json!([{"identity": {}}])).is_err());
        assert!(found(&["*.*"], json!([{"identity": {}}])).is_err());
        assert!(found(&["secrets"], json!([{"kms": {}}])).is_err());
    }
}
