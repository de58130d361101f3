//! What an infrastructure has to make machines of.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// A list is unset where the infrastructure has no such things, or cannot list them. Any name passes for one then.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Inventory {
    /// For a template's `image`.
    pub images: Option<Vec<Offer>>,
    /// For its `flavors`.
    pub flavors: Option<Vec<Offer>>,
    /// For a NIC's `network`.
    pub networks: Option<Vec<Offer>>,
    /// For a disk's `storage`.
    pub storage: Option<Vec<Offer>>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Offer {
    /// As a manifest has it.
    pub name: String,
    /// Where a manifest may give this instead.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub id: Option<String>,
    /// A few words, such as its size or its range.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub about: Option<String>,
    /// The only zones that have it. Unset if all do.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub zones: Option<Vec<String>>,
}

impl Offer {
    pub fn named(name: impl Into<String>) -> Self {
        Self { name: name.into(), ..Self::default() }
    }

    /// Of these names, the one that is most like `given`.
    pub fn nearest<'a>(names: impl Iterator<Item = &'a str>, given: &str) -> Option<&'a str> {
        let plain = |name: &str| name.chars().take(128).collect::<String>().to_lowercase();
        let given = plain(given);
        names.filter(|name| !name.is_empty()).min_by_key(|name| strsim::osa_distance(&plain(name), &given))
    }
}
