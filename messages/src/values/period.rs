//! Lengths of time.

use std::{fmt, str::FromStr, time::Duration};

use jiff::{SignedDuration, Span, SpanRelativeTo};

/// From one second to ten years: `90s`, `1h30m`, `7d`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Period(u32);

crate::written_as_text!(Period, "string", "A length of time, such as 90s, 1h30m or 7d.");

impl Period {
    pub const fn seconds(seconds: u32) -> Self {
        Self(seconds)
    }

    pub fn duration(self) -> Duration {
        Duration::from_secs(self.0.into())
    }
}

impl FromStr for Period {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let span = text.parse::<Span>().and_then(|span| span.to_duration(SpanRelativeTo::days_are_24_hours()));
        match span.map(|duration| duration.as_secs()) {
            Ok(seconds @ 1..=315_360_000) => Ok(Self(seconds as u32)),
            _ => Err(format!("{text:?} is not a length of time from 1s to 3650d, such as 90s, 1h30m or 7d")),
        }
    }
}

impl fmt::Display for Period {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&format!("{:#}", SignedDuration::from_secs(self.0.into())).replace(' ', ""))
    }
}
