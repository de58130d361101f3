//! Values that are checked once, as they are parsed.

mod contents;
mod mode;
mod names;
mod path;
mod period;
mod pool;
mod remote;
mod size;
mod source;
mod text;

pub use contents::{Contents, Secret, digest};
pub use mode::Mode;
pub use names::{CommandId, Name, NodeName, UnitName};
pub use path::{AbsolutePath, MountPath};
pub use period::Period;
pub use pool::LONG_TEXT;
pub use remote::{HostName, Sha256, Url, Version};
pub use size::Size;
pub use source::Source;
pub use text::{first_line, last_lines, printable, shorten};

/// Defines a string type that exists only if `$check` accepts it. `$check` returns the spelling to keep.
#[macro_export]
macro_rules! checked_string {
    ($(#[$doc:meta])* $name:ident, $check:expr) => {
        $(#[$doc])*
        #[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        #[derive(serde::Serialize, serde::Deserialize, schemars::JsonSchema)]
        #[serde(try_from = "String")]
        pub struct $name(String);

        impl $name {
            pub fn as_str(&self) -> &str {
                &self.0
            }
        }

        impl std::str::FromStr for $name {
            type Err = String;
            fn from_str(text: &str) -> Result<Self, String> {
                let check: fn(&str) -> Result<String, String> = $check;
                check(text).map(Self)
            }
        }

        impl TryFrom<String> for $name {
            type Error = String;
            fn try_from(text: String) -> Result<Self, String> {
                text.parse()
            }
        }

        impl std::fmt::Display for $name {
            fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
                f.pad(&self.0)
            }
        }
    };
}

/// Makes a type travel as the text of its `Display` and `FromStr`. `$types` is what an editor should accept.
#[macro_export]
macro_rules! written_as_text {
    ($name:ident, $types:tt, $description:literal) => {
        impl serde::Serialize for $name {
            fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                serializer.collect_str(self)
            }
        }

        impl<'de> serde::Deserialize<'de> for $name {
            fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                <String as serde::Deserialize>::deserialize(deserializer)?.parse().map_err(serde::de::Error::custom)
            }
        }

        impl schemars::JsonSchema for $name {
            fn schema_name() -> std::borrow::Cow<'static, str> {
                stringify!($name).into()
            }

            fn json_schema(_: &mut schemars::SchemaGenerator) -> schemars::Schema {
                schemars::json_schema!({"type": $types, "description": $description})
            }
        }
    };
}
