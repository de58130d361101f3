//! Runs the examples of docs/subjects.md with the real `nats` CLI.

use slipway_tests::{Site, eventually, repository};

/// Each `$ nats ...` line of a `console` block, and the lines that it should print.
fn examples() -> Vec<(String, Vec<String>)> {
    let page = std::fs::read_to_string(repository().join("docs/subjects.md")).unwrap();
    let mut examples: Vec<(String, Vec<String>)> = Vec::new();
    for line in page.split("```console\n").skip(1).flat_map(|rest| rest.lines().take_while(|line| *line != "```")) {
        match line.strip_prefix("$ ") {
            Some(command) => examples.push((command.into(), Vec::new())),
            None => examples.last_mut().unwrap().1.push(line.into()),
        }
    }
    examples
}

/// `…` stands for anything.
fn shows(output: &str, line: &str) -> bool {
    output
        .lines()
        .any(|printed| line.split('…').try_fold(printed, |rest, part| Some(rest.split_once(part.trim())?.1)).is_some())
}

#[test]
fn every_example_prints_what_the_page_says() {
    let site = Site::start();
    let _agents = [site.node("worker-1", "role=worker"), site.node("worker-2", "role=worker")];
    let examples = examples();
    assert!(examples.len() >= 8);
    for (command, expected) in examples {
        let running = site.shell(&command);
        let output = if command.starts_with("nats sub") {
            eventually("an event is seen", || {
                site.slipway(&["node", "label", "worker-1", "rack=7"]).ok();
                running.output().contains("node-label")
            });
            running.output()
        } else {
            running.wait().ok()
        };
        // `nats request` may exit with 0 although no reply came.
        assert!(!expected.is_empty(), "{command} has no output on the page");
        for line in expected {
            assert!(shows(&output, &line), "{command}\ndoes not print\n{line}\nbut\n{output}");
        }
    }
}

#[test]
fn the_page_lists_every_verb_of_the_service() {
    let site = Site::start();
    let page = std::fs::read_to_string(repository().join("docs/subjects.md")).unwrap();
    let info = site.shell("nats request --raw '$SRV.INFO.slipway' ''").wait().json();
    let verbs: Vec<&str> =
        info["endpoints"].as_array().unwrap().iter().map(|endpoint| endpoint["name"].as_str().unwrap()).collect();
    assert!(verbs.contains(&"apply"));
    assert_eq!(verbs.into_iter().filter(|verb| !page.contains(&format!("| `{verb}` |"))).collect::<Vec<_>>(), [""; 0]);
}
