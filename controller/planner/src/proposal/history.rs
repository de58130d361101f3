//! A manifest beside those that the cluster has had.

use std::{collections::BTreeMap, sync::Arc};

use serde_json::Value;
use slipway_messages::values::Name;
use slipway_model::{
    addons::Selection,
    manifest::{FieldChange, Fields, Spec},
    plan::{MAX_CHANGES, Plan, Undone, first_changes},
    records::{Cluster, Revision, addons::Addons},
};

/// A cluster's revisions, oldest first. The last is what its record holds.
pub struct History {
    pub revisions: Vec<Arc<Revision>>,
    /// Whether the last is not stored yet. The first release kept none, a crash may come between the record and its
    /// revision, and a restore takes an endpoint back.
    pub has_unstored: bool,
}

impl History {
    pub fn of(cluster: &Cluster, stored: impl IntoIterator<Item = Arc<Revision>>) -> Self {
        let mut revisions = Vec::from_iter(stored);
        revisions.sort_by_key(|revision| revision.number);
        // What `scale` does is in the audit trail. As revisions it would soon push out every edit.
        if let Some(last) = revisions.last_mut() {
            Arc::make_mut(last).spec.keep_scaled_sizes(Some(&cluster.spec));
        }
        let last = revisions.last();
        let spec =
            Spec { addons: last.map(|last| last.spec.addons.clone()).unwrap_or_default(), ..cluster.spec.clone() };
        let has_unstored = last.is_none_or(|last| last.spec != spec);
        if has_unstored {
            let number = last.map_or(1, |last| last.number + 1);
            revisions.push(Revision { cluster_uid: cluster.uid, number, author: None, at: None, spec }.into());
        }
        Self { revisions, has_unstored }
    }

    pub fn newest(&self) -> &Revision {
        self.revisions.last().expect("the record is one")
    }

    /// An add-on that a manifest leaves out stays installed, so it stays listed.
    pub fn with_earlier_addons(&self, listed: Vec<Selection>, installed: &Addons) -> Vec<Selection> {
        let is_wanted = |name: &Name| installed.all.get(name).is_some_and(|addon| addon.is_wanted());
        let stays = |earlier: &&Selection| {
            earlier.name().is_some_and(is_wanted) && listed.iter().all(|other| other.name() != earlier.name())
        };
        let staying = Vec::from_iter(self.newest().spec.addons.iter().filter(stays).cloned());
        [listed, staying].concat()
    }

    /// Has a plan say which values change, and whose changes that takes back.
    pub fn compare(&self, spec: &Spec, user: &Name, plan: &mut Plan) {
        let wanted = Fields::of(spec);
        let changes = Fields::of(&self.newest().spec).changes_to(&wanted);
        plan.undoes = self.undone(&changes, &wanted, user);
        (plan.changes, plan.more_changes) = first_changes(changes);
    }

    /// A manifest does not say which revision it began as. But a stale copy can be told by its values: a field goes back
    /// to one that it had before another user last changed it.
    fn undone(&self, changes: &[FieldChange], wanted: &Fields, user: &Name) -> Vec<Undone> {
        let is_anothers = |revision: &Revision| revision.author.as_ref().is_some_and(|author| author != user);
        if changes.is_empty() || !self.revisions.iter().skip(1).any(|revision| is_anothers(revision)) {
            return Vec::new();
        }
        let all = Vec::from_iter(self.revisions.iter().map(|revision| Fields::of(&revision.spec)));
        let mut by_revision = BTreeMap::<usize, Vec<String>>::new();
        for FieldChange { field, .. } in changes {
            let (values, wanted) = (Vec::from_iter(all.iter().map(|fields| fields.get(field))), wanted.get(field));
            let Some(last) = (1..values.len()).rfind(|index| values[*index] != values[index - 1]) else { continue };
            if values[..last].contains(&wanted) || drops_an_added_item(values[last - 1], values[last], wanted) {
                by_revision.entry(last).or_default().push(field.clone());
            }
        }
        let undone = by_revision.into_iter().filter_map(|(index, mut fields)| {
            let revision = &self.revisions[index];
            let author = revision.author.clone().filter(|author| author != user)?;
            fields.truncate(MAX_CHANGES);
            Some(Undone { revision: revision.number, author, at: revision.at, fields })
        });
        undone.collect()
    }
}

/// Of a list of plain values, to which a stale copy may have added one of its own.
fn drops_an_added_item(before: Option<&Value>, after: Option<&Value>, wanted: Option<&Value>) -> bool {
    let has = |list: Option<&Value>, item| list.and_then(Value::as_array).is_some_and(|items| items.contains(item));
    after.and_then(Value::as_array).into_iter().flatten().any(|item| !has(before, item) && !has(wanted, item))
}
