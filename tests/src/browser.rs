//! Headless Chromium, driven through the DevTools protocol on its standard input and output.

use std::{
    io::{BufRead, BufReader, Write},
    process::{Child, ChildStdout, Command, Stdio},
};

use base64::{Engine, prelude::BASE64_STANDARD};
use serde_json::{Value, json};

use crate::{Lab, built, eventually};

/// Closed when dropped.
pub struct Browser {
    child: Child,
    answers: BufReader<ChildStdout>,
    downloads: tempfile::TempDir,
    session: Option<Value>,
    last_id: u64,
    /// Exceptions and refusals by the content security policy, so far.
    pub errors: Vec<String>,
    /// The address of each request so far.
    pub requests: Vec<String>,
}

/// As root, Chromium does not start with its sandbox. It can look up no name, so it reaches only the addresses of a test.
const SCRIPT: &str = r#"profile=$(mktemp -d); HOME=$profile chromium --headless --no-sandbox --disable-gpu --disable-quic \
    --no-first-run --disable-background-networking --disable-component-update --disable-sync --no-proxy-server \
    --host-resolver-rules='MAP * ~NOTFOUND, EXCLUDE 127.0.0.1, EXCLUDE 10.77.0.10' \
    --hide-scrollbars --ignore-certificate-errors --user-data-dir="$profile" --remote-debugging-pipe \
    3<&0 4>&1 </dev/null >/dev/null 2>&1; rm -rf "$profile""#;
const WIDE: (u32, u32) = (1280, 800);
const NARROW: (u32, u32) = (390, 800);

impl Browser {
    pub fn on_loopback() -> Self {
        Self::start(Command::new("sh").args(["-c", SCRIPT]))
    }

    /// On the lab's network.
    pub fn beside(lab: &Lab) -> Self {
        Self::start(&mut lab.beside(&["sh", "-c", SCRIPT]))
    }

    fn start(command: &mut Command) -> Self {
        let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let (answers, downloads) = (BufReader::new(child.stdout.take().unwrap()), tempfile::tempdir().unwrap());
        let behaviour = json!({"behavior": "allow", "downloadPath": downloads.path()});
        let (errors, requests) = Default::default();
        let mut browser = Self { child, answers, downloads, session: None, last_id: 0, errors, requests };
        browser.call("Browser.setDownloadBehavior", behaviour);
        let page = browser.call("Target.createTarget", json!({"url": "about:blank"}))["targetId"].take();
        browser.session =
            Some(browser.call("Target.attachToTarget", json!({"targetId": page, "flatten": true}))["sessionId"].take());
        ["Runtime.enable", "Log.enable", "Network.enable"]
            .iter()
            .for_each(|method| drop(browser.call(method, json!({}))));
        browser.resize(WIDE);
        browser
    }

    fn resize(&mut self, (width, height): (u32, u32)) {
        let size = json!({"width": width, "height": height, "deviceScaleFactor": 1, "mobile": false});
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

    /// With the mouse, on the first link or button that has this text. While a dialog is open, only on one of that.
    #[track_caller]
    pub fn press(&mut self, text: &str) {
        self.click(text, 1);
    }

    /// With a `count` of 2, it is the second click of a double one.
    #[track_caller]
    pub fn click(&mut self, text: &str, count: u8) {
        let find = format!(
            "{{ const all = (document.querySelector('dialog') ?? document).querySelectorAll('a, button:enabled, summary, label.check');
                const own = [...all].find(own => own.checkVisibility() && own.innerText.trim() == {});
                window.isLeaving = Boolean(own.hash) && own.hash != location.hash;
                addEventListener('hashchange', () => window.isLeaving = false, {{once: true}});
                own.scrollIntoView({{block: 'center'}}); const box = own.getClientRects()[0]; [box.x + 8, box.y + box.height / 2] }}",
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
                json!({"type": sort, "x": place[0], "y": place[1], "button": "left", "clickCount": count}),
            );
        }
        // The page before stays for a moment, and may have a link with the text that is to be pressed next.
        eventually(&format!("{text:?} is followed"), || self.eval("!window.isLeaving") == true);
    }

    /// Types this in the place of what the first such field holds.
    #[track_caller]
    pub fn fill(&mut self, selector: &str, text: &str) {
        let select =
            format!("{{ const own = document.querySelector({}); own.focus(); own.select(); true }}", json!(selector));
        eventually(&format!("there is a {selector}"), || self.eval(&select) == true);
        self.call("Input.insertText", json!({"text": text}));
    }

    /// What the first such field holds.
    pub fn value(&mut self, selector: &str) -> String {
        self.eval(&format!("document.querySelector({}).value", json!(selector))).as_str().unwrap_or_default().into()
    }

    /// Gives the text of what has the focus then.
    pub fn tab(&mut self) -> String {
        for sort in ["keyDown", "keyUp"] {
            self.call("Input.dispatchKeyEvent", json!({"type": sort, "key": "Tab", "windowsVirtualKeyCode": 9}));
        }
        self.eval("document.activeElement.innerText").as_str().unwrap_or_default().into()
    }

    #[track_caller]
    pub fn downloaded(&self, name: &str) -> String {
        let path = self.downloads.path().join(name);
        eventually(&format!("{name} is downloaded"), || path.exists());
        std::fs::read_to_string(path).unwrap()
    }

    /// Checks that nothing stands beside the screen, on a wide one and on a phone's, and puts pictures of both, light and
    /// dark, into `target/screenshots/`.
    #[track_caller]
    pub fn look(&mut self, name: &str) {
        let beside = "[...document.querySelectorAll('a, button, input, select, td, .banner')]
            .filter(own => own.getBoundingClientRect().right > innerWidth).map(own => own.innerText)";
        for (form, size) in [("narrow", NARROW), ("wide", WIDE)] {
            self.resize(size);
            for scheme in ["dark", "light"] {
                self.call(
                    "Emulation.setEmulatedMedia",
                    json!({"features": [{"name": "prefers-color-scheme", "value": scheme}]}),
                );
                self.screenshot(&format!("{name}-{form}-{scheme}"), size.0);
            }
            assert_eq!(self.eval(beside), json!([]), "{name}, {form}");
        }
    }

    fn screenshot(&mut self, name: &str, width: u32) {
        let height = self.eval("scrollTo(0, 0), Math.min(document.documentElement.scrollHeight, 1800)");
        let clip = json!({"x": 0, "y": 0, "width": width, "height": height, "scale": 1});
        let picture = self.call("Page.captureScreenshot", json!({"clip": clip, "captureBeyondViewport": true}));
        let directory = built().with_file_name("screenshots");
        std::fs::create_dir_all(&directory).unwrap();
        let bytes = BASE64_STANDARD.decode(picture["data"].as_str().unwrap()).unwrap();
        std::fs::write(directory.join(format!("{name}.png")), bytes).unwrap();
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
