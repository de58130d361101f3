//! From an error to what an operator is told.

use slipway_messages::Problem;

/// Its chain of causes, and the advice that one of them has.
pub fn problem_of(error: &anyhow::Error) -> Problem {
    let typed = error.downcast_ref::<Problem>();
    let causes = error.chain().map(|cause| match (cause.to_string(), typed) {
        (text, Some(problem)) if text == problem.to_string() => problem.cause.clone(),
        (text, _) => text,
    });
    Problem { cause: Vec::from_iter(causes).join(": "), help: typed.and_then(|problem| problem.help.clone()) }
}

#[test]
fn advice_outlasts_any_context() {
    let error = anyhow::anyhow!(Problem::new("no quota").help("ask for more")).context("cannot make w1");
    assert_eq!(problem_of(&error), Problem::new("cannot make w1: no quota").help("ask for more"));
}
