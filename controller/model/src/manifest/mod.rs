//! The cluster manifest: YAML in, one checked model out.

mod as_found;
pub mod concealed;
mod fields;
mod kubeadm;
mod machines;
mod minors;
mod ownership;
mod printed;
mod software;
pub mod sources;
mod spec;
mod upkeep;
pub mod userdata;
mod validate;
mod values;
mod window;

pub use as_found::AsFound;
pub use fields::{FieldChange, Fields};
pub use kubeadm::{Arguments, ClusterConfiguration, HostPathMount, PatchTarget, PathType, Settings};
pub use machines::{CANARY_LABEL, Canary, Machines, RETAIN_ANNOTATION, ZONE_LABEL, address_of};
pub use minors::Minor;
pub use ownership::is_always_owned;
pub use printed::printed;
pub use software::{Install, InstallFrom};
pub use spec::{
    API_PORT, ApiVersion, CONTROL_PLANE, Effect, Endpoint, Manifest, Metadata, Network, Plugin, Pool, Requirement,
    Routing, Schedule, Spec, Taint, Volume,
};
pub use upkeep::{Autoscale, RepairPolicy};
pub use validate::{Findings, validate, zone_faults};
pub use values::{Cidr, Cidrs, ImageName, Key, LabelValue, Labels, matches, spell};
pub use window::Window;

/// In the draft that editors know.
pub fn schema<T: schemars::JsonSchema>() -> schemars::Schema {
    schemars::generate::SchemaSettings::draft07().into_generator().into_root_schema_for::<T>()
}
