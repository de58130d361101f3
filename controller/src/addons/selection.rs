//! An add-on as a manifest or an order asks for it.

use std::{collections::BTreeMap, path::Path};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use slipway_messages::{document::Fault, values::Name};

use super::{Addon, catalogue, definition::SecretOrigin};
use crate::manifest::{Settings, Source};

/// Give one of name, fromFile and definition.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct Selection {
    /// An add-on of the catalogue; outside a manifest, also one that the cluster has.
    pub name: Option<Name>,
    /// An add-on's file on your machine, relative to the manifest.
    pub from_file: Option<String>,
    /// What such a file holds.
    pub definition: Option<Addon>,
    pub values: Settings,
    /// Laid over the values that the add-on gives its chart.
    pub chart_values: Settings,
    pub secrets: BTreeMap<String, Source>,
}

impl Selection {
    pub fn named(name: Name) -> Self {
        Self { name: Some(name), ..Self::default() }
    }

    pub fn name(&self) -> Option<&Name> {
        self.definition.as_ref().map(|addon| &addon.metadata.name).or(self.name.as_ref())
    }

    /// Unset for a user's add-on that is only named.
    pub fn addon(&self) -> Option<&Addon> {
        self.definition.as_ref().or_else(|| catalogue::find(self.name.as_ref()?))
    }

    /// Takes from this machine's environment the secrets that the add-on looks for there.
    pub fn take_environment(&mut self) {
        for (name, origin) in self.addon().map(|addon| addon.spec.secrets.clone()).unwrap_or_default() {
            if let SecretOrigin::FromEnv(variable) = origin
                && !self.secrets.contains_key(&name)
                && let Some(value) = std::env::var(&variable).ok().filter(|value| !value.trim().is_empty())
            {
                // The add-on's author chose the variable, and the operator may not have read that far.
                let addon = self.name().map_or("", Name::as_str);
                let note = format!("the add-on {addon} takes its secret {name} from the variable {variable}");
                eprintln!("note: {}", slipway_messages::values::printable(&note));
                self.secrets.insert(name, Source { content: Some(value.into()), from_file: None, from_env: None });
            }
        }
    }
}

/// Reads in each `fromFile`, and the environment. The controller never does.
pub fn read_in(selections: &mut [Selection], directory: &Path) -> Vec<Fault> {
    let mut faults = Vec::new();
    for (index, selection) in selections.iter_mut().enumerate() {
        let field = format!("spec.addons[{index}]");
        let unread = selection.definition.iter_mut().flat_map(|addon| addon.read_in(directory));
        faults.extend(unread.map(|fault| fault.under(&format!("{field}.definition"))));
        let is_alone = selection.definition.is_none() && selection.name.is_none();
        match selection.from_file.take_if(|_| is_alone).map(|file| Addon::load(&directory.join(file))) {
            Some(Ok(addon)) => selection.definition = Some(addon),
            Some(Err(lines)) => {
                faults.extend(lines.into_iter().map(|line| Fault::new(format!("{field}.fromFile"), line)))
            }
            None => {}
        }
        selection.take_environment();
    }
    faults
}
