//! Lists objects a page at a time.

use std::fmt::Debug;

use anyhow::Result;
use kube::{Api, api::ListParams};
use serde::de::DeserializeOwned;

use super::soon;

const PAGE: u32 = 500;

/// What `keep` makes of each object, so that no more than a page of them is held whole.
pub async fn list<K: Clone + DeserializeOwned + Debug, T>(
    api: Api<K>,
    which: ListParams,
    mut keep: impl FnMut(K) -> Option<T>,
) -> Result<Vec<T>> {
    let (mut kept, mut which) = (Vec::new(), which.limit(PAGE));
    loop {
        let page = soon(api.list(&which)).await?;
        kept.extend(page.items.into_iter().filter_map(&mut keep));
        match page.metadata.continue_.filter(|token| !token.is_empty()) {
            Some(token) => which = which.continue_token(&token),
            None => return Ok(kept),
        }
    }
}

pub async fn all<K: Clone + DeserializeOwned + Debug>(api: Api<K>) -> Result<Vec<K>> {
    list(api, ListParams::default(), Some).await
}
