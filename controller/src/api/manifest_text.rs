//! A manifest that comes as the text of a file, as the dashboard's does. Its faults are given with their lines.

use serde_json::{Value, json};
use slipway_messages::{
    document::{Fault, Node, Survey},
    query::Error,
};
use slipway_model::{
    manifest::{Manifest, sources::spare_references},
    plan::{Plan, Review},
    role::UserRole,
};
use tokio::task::block_in_place;

use super::{Failure, verbs::without_output};

pub struct Text {
    tree: Node,
    manifest: Manifest,
}

impl Text {
    /// If `given` is a text, the object that it stands for takes its place.
    pub fn take(given: &mut Value) -> Result<Option<Self>, Failure> {
        let Some(text) = given.as_str() else { return Ok(None) };
        let tree = block_in_place(|| Node::parse(text)).map_err(|fault| refusal(vec![fault]))?;
        match block_in_place(|| Survey::of::<Manifest>(&tree, &[])) {
            (Some(manifest), survey) if survey.faults.is_empty() => {
                *given = json!(manifest);
                Ok(Some(Self { tree, manifest }))
            }
            (_, survey) => Err(refusal(survey.faults)),
        }
    }

    pub fn locate(&self, failure: Failure) -> Failure {
        match failure.0.faults.is_empty() {
            true => failure,
            false => refusal(failure.0.faults.into_iter().map(|fault| self.tree.locate(fault)).collect()),
        }
    }

    pub fn review(mut self, mut plan: Plan, role: UserRole) -> anyhow::Result<Plan> {
        if role == UserRole::Viewer {
            // Its lines would bring what stands below a message's first past that rule.
            plan = serde_json::from_value(without_output(json!(plan)))?;
        }
        let mut warnings = block_in_place(|| slipway_addons::validate(&self.manifest)).warnings;
        spare_references(&mut self.manifest.spec, &mut warnings);
        let review = Review::of(&plan, warnings.into_iter().map(|warning| self.tree.locate(warning)).collect());
        Ok(Plan { review: Some(review), ..plan })
    }
}

fn refusal(mut faults: Vec<Fault>) -> Failure {
    faults.sort_by_key(|fault| fault.position);
    let message = faults.iter().map(|fault| fault.in_file("manifest")).collect::<Vec<_>>().join("\n");
    Failure(Error { faults, ..Error::new(400, message) })
}
