//! Sizes in bytes, written as Kubernetes writes them.

use std::{fmt, str::FromStr};

/// A number of bytes: `100Gi`, `100G`, `1.5 TiB`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Size(pub u64);

crate::written_as_text!(Size, "string", "A size with a unit, such as 100Gi or 100G.");

const UNITS: [(&str, u64); 10] = [
    ("Pi", 1 << 50),
    ("P", 1_000_000_000_000_000),
    ("Ti", 1 << 40),
    ("T", 1_000_000_000_000),
    ("Gi", 1 << 30),
    ("G", 1_000_000_000),
    ("Mi", 1 << 20),
    ("M", 1_000_000),
    ("Ki", 1 << 10),
    ("K", 1_000),
];

impl Size {
    /// For people: `3.8Gi`. Not exact, unlike `Display`.
    pub fn rounded(self) -> String {
        match UNITS.iter().find(|(unit, factor)| unit.ends_with('i') && self.0 >= *factor) {
            Some((unit, factor)) => {
                let number = format!("{:.1}", self.0 as f64 / *factor as f64);
                format!("{}{unit}", number.trim_end_matches(".0"))
            }
            None => self.to_string(),
        }
    }
}

impl FromStr for Size {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let malformed = || format!("{text:?} is not a size, such as 100Gi or 100G");
        let trimmed = text.trim();
        let (number, unit) =
            trimmed.split_at(trimmed.find(|c: char| !c.is_ascii_digit() && c != '.').ok_or_else(|| {
                if trimmed.is_empty() { malformed() } else { format!("{text:?} has no unit: write {trimmed}Gi, say") }
            })?);
        let unit = unit.trim();
        let prefix = unit.strip_suffix(['B', 'b']).unwrap_or(unit);
        let factor = match UNITS.iter().find(|(name, _)| name.eq_ignore_ascii_case(prefix)) {
            Some((_, factor)) => *factor,
            None if unit == "B" => 1,
            None => return Err(malformed()),
        };
        let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
        if whole.len() + fraction.len() > 20 {
            return Err(malformed());
        }
        let digits: u128 = format!("{whole}{fraction}").parse().map_err(|_| malformed())?;
        let bytes = digits * u128::from(factor) / 10u128.pow(fraction.len() as u32);
        u64::try_from(bytes).map(Size).map_err(|_| malformed())
    }
}

impl fmt::Display for Size {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match UNITS.iter().find(|(_, factor)| self.0 >= *factor && self.0.is_multiple_of(*factor)) {
            Some((unit, factor)) => write!(f, "{}{unit}", self.0 / factor),
            None => write!(f, "{}B", self.0),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_sizes_as_people_write_them() {
        for (text, bytes) in
            [("100Gi", 100 << 30), ("100 GiB", 100 << 30), ("100G", 100_000_000_000), ("1.5ti", 3 << 39)]
        {
            assert_eq!(text.parse(), Ok(Size(bytes)), "{text}");
        }
    }

    #[test]
    fn refuses_a_bare_number_and_other_doubtful_sizes() {
        assert!("100".parse::<Size>().unwrap_err().contains("no unit"));
        for text in ["", "Gi", "-1Gi", "1,5Gi", "1.2.3G", "99999999Pi"] {
            assert!(text.parse::<Size>().is_err(), "{text}");
        }
    }
}
