//! The modes of files and directories, whose setuid, setgid and sticky bits count only in a recent spec.

use super::config::{Config, Node, Written};
use crate::{document::Fault, userdata::lowering::parse, values::Mode};

pub const SPECIAL_BITS_SINCE: &str = "3.6.0";
const SPECIAL_BITS: u32 = 0o7000;
const HINT: &str = "Ignition writes 0644 in decimal, as 420";

pub fn of(node: &Node) -> Result<Option<Mode>, Fault> {
    match &node.mode {
        None => Ok(None),
        Some(Written::Text(text)) => parse("mode", text).map(Some),
        Some(Written::Number(0o10000..)) => Err(Fault::new("mode", format!("not a file mode; {HINT}"))),
        Some(Written::Number(bits)) => Ok(Some(Mode::from_bits(*bits as u32))),
    }
}

/// A warning for a number that looks like an octal mode.
pub fn slip(node: &Node) -> Option<String> {
    let Some(Written::Number(bits)) = node.mode else { return None };
    Mode::is_usual_in_octal(&bits.to_string()).then(|| format!("{bits} is read as decimal, which is 0{bits:o}; {HINT}"))
}

fn special(node: &Node) -> Option<Mode> {
    of(node).ok()?.filter(|mode| mode.bits() & SPECIAL_BITS != 0)
}

pub fn has_special_bits(config: &Config) -> bool {
    config.storage.files.iter().chain(config.storage.directories.iter()).any(|node| special(node).is_some())
}

/// For each config before it is merged, as in Ignition: a newer parent does not give an older child's bits effect.
pub fn drop_special_bits(config: &mut Config, warnings: &mut Vec<Fault>) -> Result<(), Fault> {
    let (version, storage) = (config.ignition.version.as_str(), &mut config.storage);
    if version >= SPECIAL_BITS_SINCE {
        return Ok(());
    }
    for (section, list) in [("files", &mut storage.files), ("directories", &mut storage.directories)] {
        for (index, node) in &mut list.0 {
            let Some(given) = special(node) else { continue };
            let (field, kept) = (format!("storage.{section}[{index}].mode"), given.bits() & !SPECIAL_BITS);
            match slip(node) {
                Some(slip) if version < "3.4.0" => return Err(Fault::new(field, slip)),
                slip => warnings.extend(slip.map(|slip| Fault::new(&field, slip))),
            }
            let rule = format!("the setuid, setgid and sticky bits need spec {SPECIAL_BITS_SINCE}");
            warnings.push(Fault::new(field, format!("{rule}, so {given} is taken as {}", Mode::from_bits(kept))));
            node.mode = Some(Written::Text(Mode::from_bits(kept).to_string()));
        }
    }
    Ok(())
}
