//! Waits for something that gives no signal.

use std::time::{Duration, Instant};

use anyhow::Result;

/// It looks at least once.
pub fn comes_true(patience: Duration, condition: impl Fn() -> Result<bool>) -> Result<bool> {
    let began = Instant::now();
    while !condition()? {
        if began.elapsed() >= patience {
            return Ok(false);
        }
        std::thread::sleep(Duration::from_millis(250));
    }
    Ok(true)
}
