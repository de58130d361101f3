//! Replies that come a page at a time.

use serde::Serialize;

/// Leaves room in a message for the rest of a reply.
const PAGE_BYTES: usize = 512 << 10;

/// As many items as fit in a message, and the `after` with which to ask for the rest.
pub fn page<T: Serialize, K: Clone + PartialOrd>(
    items: impl Iterator<Item = T>,
    after: Option<&K>,
    name: fn(&T) -> &K,
) -> (Vec<T>, Option<K>) {
    let (mut page, mut bytes) = (Vec::new(), 0);
    for item in items.filter(|item| Some(name(item)) > after) {
        bytes += serde_json::to_vec(&item).map_or(0, |json| json.len());
        if bytes > PAGE_BYTES && !page.is_empty() {
            let next = page.last().map(name).cloned();
            return (page, next);
        }
        page.push(item);
    }
    (page, None)
}

/// Of items that come newest first, as many as fit in a message, oldest first.
pub fn newest_that_fit<T: Serialize>(items: impl Iterator<Item = T>) -> Vec<T> {
    let (mut items, _) = page(items, None, |_| &());
    items.reverse();
    items
}

#[cfg(test)]
mod tests {
    use slipway_messages::values::NodeName;

    use super::*;

    #[test]
    fn pages_hold_every_item_once() {
        let items: Vec<(NodeName, String)> =
            (10..20).map(|n| (format!("n{n}").parse().unwrap(), "x".repeat(PAGE_BYTES / 4))).collect();
        let (mut seen, mut after) = (Vec::new(), None);
        for size in [3, 3, 3, 1] {
            let (items, next) = page(items.iter().cloned(), after.as_ref(), |item| &item.0);
            assert_eq!(items.len(), size);
            seen.extend(items);
            after = next;
        }
        assert_eq!((seen, after), (items, None));
    }
}
