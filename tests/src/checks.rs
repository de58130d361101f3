//! Behaviours that share one lab, since a cluster takes a minute to build, and that each pass or fail alone.

use std::{
    io::Write,
    panic::{AssertUnwindSafe, catch_unwind},
    time::Instant,
};

/// Calls each function in turn, even after one has failed, and then fails with the names of all that did.
///
/// A check sets up what it needs, and has [`Lab::on_failure`](crate::Lab::on_failure) undo what would break the next.
#[macro_export]
macro_rules! checks {
    ($lab:expr => $($check:ident($($argument:expr),* $(,)?)),+ $(,)?) => {{
        let mut checks = $crate::Checks::new(|| $lab.print_logs());
        $(checks.run(stringify!($check), || $check($($argument),*));)+
        checks.finish();
    }};
}

/// What [`checks!`] expands to.
pub struct Checks<F> {
    print_logs: F,
    failures: Vec<String>,
}

impl<F: Fn()> Checks<F> {
    pub fn new(print_logs: F) -> Self {
        Self { print_logs, failures: Vec::new() }
    }

    pub fn run(&mut self, name: &str, check: impl FnOnce()) {
        // A lab that is kept for a look should be as the failure left it.
        if crate::lab::is_kept() && !self.failures.is_empty() {
            return report(name, "not run");
        }
        let began = Instant::now();
        let outcome = catch_unwind(AssertUnwindSafe(check));
        report(name, &format!("{} ({:.0?})", if outcome.is_ok() { "ok" } else { "FAILED" }, began.elapsed()));
        if let Err(panic) = outcome {
            let message = panic.downcast_ref::<String>().map(String::as_str).or(panic.downcast_ref::<&str>().copied());
            self.failures.push(format!("{name}: {}", message.and_then(|text| text.lines().next()).unwrap_or_default()));
            (self.print_logs)();
        }
    }

    #[track_caller]
    pub fn finish(self) {
        assert!(self.failures.is_empty(), "{} check(s) failed:\n  {}", self.failures.len(), self.failures.join("\n  "));
    }
}

fn report(name: &str, outcome: &str) {
    let thread = std::thread::current();
    let module = thread.name().and_then(|test| test.split("::").next()).unwrap_or_default();
    // The test harness would swallow `eprintln!`.
    writeln!(std::io::stderr(), "check {module}::{name} ... {outcome}").ok();
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_failure_hides_no_later_check_and_each_is_named() {
        let mut checks = Checks::new(|| ());
        checks.run("is_meant_to_fail", || panic!("first"));
        checks.run("passes", || ());
        checks.run("is_meant_to_fail_too", || panic!("{}\nat length", "second".to_owned()));
        let panic = catch_unwind(AssertUnwindSafe(|| checks.finish())).unwrap_err();
        let all = "2 check(s) failed:\n  is_meant_to_fail: first\n  is_meant_to_fail_too: second";
        let first = "1 check(s) failed:\n  is_meant_to_fail: first";
        assert_eq!(panic.downcast_ref::<String>().unwrap(), if crate::lab::is_kept() { first } else { all });
    }
}
