//! What the README and docs/ tell users to type.

use std::{collections::BTreeSet, fs, process::Command};

use slipway_tests::{Background, Ran, Site, built, eventually, repository};

const PROGRAMS: [&str; 3] = ["slipway", "slipway-agent", "slipway-controller"];

fn read(page: &str) -> String {
    fs::read_to_string(repository().join(page)).unwrap()
}

fn pages() -> Vec<String> {
    let names = fs::read_dir(repository().join("docs")).unwrap().map(|entry| entry.unwrap().file_name());
    let pages = names.map(|name| format!("docs/{}", name.display())).filter(|name| name.ends_with(".md"));
    pages.chain(["README.md".into()]).collect()
}

fn blocks<'a>(text: &'a str, language: &'a str) -> impl Iterator<Item = &'a str> {
    text.split("```").skip(1).step_by(2).filter_map(move |block| block.strip_prefix(language)?.strip_prefix('\n'))
}

/// The first word of a command line that is no command or flag of its program. `known` is `flags.txt`.
fn unknown_word<'a>(line: &'a str, known: &BTreeSet<&str>) -> Option<&'a str> {
    let mut words = line.split([' ', '[', ']', '(', ')']).filter(|word| !word.is_empty()).peekable();
    let mut command = words.next().filter(|word| PROGRAMS.contains(word))?.to_owned();
    while let Some(word) = words.next_if(|word| !word.starts_with('-') && known.contains(&*format!("{command} {word}")))
    {
        command = format!("{command} {word}");
    }
    let has = |rest: &str| known.contains(&*format!("{command} {rest}"));
    let takes_arguments = has("has the required argument 1") || has("has the optional argument 1");
    let stray = words.peek().copied().filter(|word| !takes_arguments && word.starts_with(char::is_lowercase));
    let own = words.take_while(|word| !["--", "|", "#"].contains(word) && !word.starts_with(['\'', '"']));
    let mut flags = own.filter(|word| word.starts_with('-') && !["-", "--help"].contains(word));
    stray.or_else(|| flags.find(|flag| !has(flag) && !has(&format!("{flag} VALUE"))))
}

#[test]
fn every_command_and_flag_that_a_page_names_exists() {
    let list = read("tests/released/interfaces/flags.txt");
    let (known, mut lines) = (list.lines().collect(), Vec::new());
    assert_eq!(unknown_word("slipway node lst", &known), Some("lst"));
    assert_eq!(unknown_word("slipway delete prod [--yes] --force", &known), Some("--force"));

    for page in pages() {
        let (text, mut program) = (read(&page), "");
        let prose: String = text.split("```").step_by(2).collect();
        let typed =
            blocks(&text, "sh").flat_map(|block| block.split(['\n', '|'])).chain(prose.split('`').skip(1).step_by(2));
        lines.extend(typed.map(|line| (page.clone(), line.trim().trim_start_matches("sudo ").to_owned())));
        // Its tables leave out the program, which their headings name.
        if page == "docs/cli.md" {
            for line in prose.lines() {
                program = line.strip_prefix("## `").map_or(program, |name| name.trim_end_matches('`'));
                let cell = line.strip_prefix("| `").and_then(|rest| rest.split(" | ").next()).unwrap_or_default();
                lines.extend(cell.split('`').step_by(2).map(|rest| (page.clone(), format!("{program} {rest}"))));
            }
        }
    }
    assert!(lines.iter().filter(|(_, line)| line.starts_with("slipway ")).count() > 200);
    lines.retain(|(_, line)| unknown_word(line, &known).is_some());
    assert_eq!(lines, []);
}

#[test]
fn the_trial_and_the_manifest_of_the_readme_work_as_written() {
    let (site, readme, mut running) = (Site::empty(), read("README.md"), Vec::new());
    let trial = blocks(&readme, "sh").find(|block| block.contains("--with-broker")).unwrap();
    let path = format!("{}:{}", built().display(), std::env::var("PATH").unwrap());
    let shell = |line: &str| {
        let mut command = Command::new("sh");
        command.args(["-c", line]).current_dir(site.path("")).env("PATH", &path).env("SLIPWAY_DIR", site.path("trial"));
        command.env("XDG_CONFIG_HOME", site.path("config"));
        command
    };
    let mut said = String::new();
    // What comes before builds the programs. Where the page sleeps, this tries again.
    for line in trial.lines().skip_while(|line| *line != "slipway init").filter(|line| !line.starts_with("sleep")) {
        let line = line.replace("slipway init", &format!("slipway init --port {}", site.port));
        match line.strip_suffix('&') {
            Some(line) => running.push(Background::start(&mut shell(&format!("exec {line}")), "")),
            None => eventually(&line, || {
                let ran = Ran::of(&mut shell(&line), "");
                said += &ran.stdout;
                ran.code == Some(0)
            }),
        }
    }
    assert!(said.contains("load average") && said.contains(r#""node":"laptop""#), "{said}");
    running.into_iter().for_each(|process| drop(process.terminate()));

    fs::write(site.path("prod.yaml"), blocks(&readme, "yaml").next().unwrap()).unwrap();
    site.slipway(&["validate", "-f", "prod.yaml"]).ok();
}

/// Each `$ nats ...` line of a `console` block, and the lines that it should print.
fn examples() -> Vec<(String, Vec<String>)> {
    let page = read("docs/subjects.md");
    let mut examples: Vec<(String, Vec<String>)> = Vec::new();
    for line in blocks(&page, "console").flat_map(str::lines) {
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
    let page = read("docs/subjects.md");
    let info = site.shell("nats request --raw '$SRV.INFO.slipway' ''").wait().json();
    let verbs: Vec<&str> =
        info["endpoints"].as_array().unwrap().iter().map(|endpoint| endpoint["name"].as_str().unwrap()).collect();
    assert!(verbs.contains(&"apply"));
    assert_eq!(verbs.into_iter().filter(|verb| !page.contains(&format!("| `{verb}` |"))).collect::<Vec<_>>(), [""; 0]);
}
