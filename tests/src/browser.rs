//! Headless Chromium on the lab's network, driven through the DevTools protocol on its standard input and output.

use std::{
    io::{BufRead, BufReader, Write},
    process::{Child, ChildStdout, Stdio},
};

use base64::{Engine, prelude::BASE64_STANDARD};
use serde_json::{Value, json};

use crate::{Lab, built, eventually};

/// Closed when dropped.
pub struct Browser {
    child: Child,
    answers: BufReader<ChildStdout>,
    session: Option<Value>,
    last_id: u64,
    /// Exceptions and refusals by the content security policy, so far.
    pub errors: Vec<String>,
    /// The address of each request so far.
    pub requests: Vec<String>,
}

impl Browser {
    pub fn beside(lab: &Lab) -> Self {
        // The lab is entered as root, as whom Chromium does not start with its sandbox.
        let script = r#"profile=$(mktemp -d); HOME=$profile chromium --headless --no-sandbox --disable-gpu --disable-quic \
            --no-first-run --disable-background-networking --disable-component-update --disable-sync --no-proxy-server \
            --hide-scrollbars --ignore-certificate-errors --user-data-dir="$profile" --remote-debugging-pipe \
            3<&0 4>&1 </dev/null >/dev/null 2>&1; rm -rf "$profile""#;
        let mut child = lab.beside(&["sh", "-c", script]).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let answers = BufReader::new(child.stdout.take().unwrap());
        let mut browser = Self { child, answers, session: None, last_id: 0, errors: Vec::new(), requests: Vec::new() };
        let page = browser.call("Target.createTarget", json!({"url": "about:blank"}))["targetId"].take();
        browser.session =
            Some(browser.call("Target.attachToTarget", json!({"targetId": page, "flatten": true}))["sessionId"].take());
        ["Runtime.enable", "Log.enable", "Network.enable"]
            .iter()
            .for_each(|method| drop(browser.call(method, json!({}))));
        browser.resize(800);
        browser
    }

    pub fn resize(&mut self, height: u32) {
        let size = json!({"width": 1280, "height": height, "deviceScaleFactor": 1, "mobile": false});
        self.call("Emulation.setDeviceMetricsOverride", size);
    }

    fn call(&mut self, method: &str, parameters: Value) -> Value {
        self.last_id += 1;
        let mut request = json!({"id": self.last_id, "method": method, "params": parameters});
        self.session.iter().for_each(|session| request["sessionId"] = session.clone());
        write!(self.child.stdin.as_ref().unwrap(), "{request}\0").unwrap();
        loop {
            let mut bytes = Vec::new();
            self.answers.read_until(0, &mut bytes).unwrap();
            assert_eq!(bytes.pop(), Some(0), "Chromium has ended; `scripts/install-tools browser` installs it");
            let mut message: Value = serde_json::from_slice(&bytes).unwrap();
            let event = &message["params"];
            match message["method"].as_str() {
                Some("Runtime.exceptionThrown") => self.errors.push(event["exceptionDetails"].to_string()),
                Some("Log.entryAdded") if event["entry"]["source"] == "security" => {
                    self.errors.push(event["entry"]["text"].to_string())
                }
                Some("Network.requestWillBeSent") => {
                    self.requests.push(event["request"]["url"].as_str().unwrap().into())
                }
                None if message["id"] == self.last_id => return message["result"].take(),
                _ => {}
            }
        }
    }

    pub fn open(&mut self, url: &str) {
        self.call("Page.navigate", json!({"url": url}));
    }

    /// Null if it throws.
    pub fn eval(&mut self, expression: &str) -> Value {
        self.call("Runtime.evaluate", json!({"expression": expression, "returnByValue": true, "awaitPromise": true}))["result"]["value"].take()
    }

    /// What a person can read in each element that the selector finds, a line for each.
    pub fn text(&mut self, selector: &str) -> String {
        let each = format!(
            "[...document.querySelectorAll({})].map(own => own.innerText.replace(/\\s+/g, ' ')).join('\\n')",
            json!(selector)
        );
        self.eval(&each).as_str().unwrap_or_default().into()
    }

    #[track_caller]
    pub fn await_text(&mut self, selector: &str, text: &str) {
        eventually(&format!("{selector} shows {text:?}"), || self.text(selector).contains(text));
    }

    /// With the mouse, on the first link or button that has this text.
    #[track_caller]
    pub fn press(&mut self, text: &str) {
        let find = format!(
            "{{ const own = [...document.querySelectorAll('a, button:enabled, summary')].find(own => own.checkVisibility() && own.innerText == {});
                own.scrollIntoView({{block: 'nearest'}}); const box = own.getBoundingClientRect(); [box.x + 8, box.y + box.height / 2] }}",
            json!(text)
        );
        let mut place = Value::Null;
        eventually(&format!("there is {text:?} to press"), || {
            place = self.eval(&find);
            place.is_array()
        });
        for sort in ["mousePressed", "mouseReleased"] {
            self.call(
                "Input.dispatchMouseEvent",
                json!({"type": sort, "x": place[0], "y": place[1], "button": "left", "clickCount": 1}),
            );
        }
    }

    pub fn search(&mut self, text: &str) {
        self.eval("document.querySelector('input').select()");
        self.call("Input.insertText", json!({"text": text}));
    }

    /// Into `target/screenshots/`.
    pub fn screenshot(&mut self, name: &str) {
        let picture = self.call("Page.captureScreenshot", json!({}));
        let directory = built().with_file_name("screenshots");
        std::fs::create_dir_all(&directory).unwrap();
        std::fs::write(
            directory.join(format!("{name}.png")),
            BASE64_STANDARD.decode(picture["data"].as_str().unwrap()).unwrap(),
        )
        .unwrap();
    }
}

impl Drop for Browser {
    fn drop(&mut self) {
        if std::thread::panicking() && self.child.try_wait().is_ok_and(|status| status.is_none()) {
            eprintln!("--- the page showed:\n{}\n{:?}", self.text("body"), self.errors);
        }
        // It ends when its pipe closes.
        self.child.wait().ok();
    }
}
