//! Where the log goes.

use tracing::Level;
use tracing_subscriber::{Layer, filter::Targets, fmt, layer::SubscriberExt, util::SubscriberInitExt};

#[derive(clap::Args)]
pub struct Logging {
    /// Text goes straight to the journal if there is one; JSON goes to standard error, an object a line
    #[arg(long, env = "SLIPWAY_LOG_FORMAT", value_enum, default_value_t)]
    log_format: Format,
    /// With debug, also each decision and each program that is run; no level logs a secret
    #[arg(long, env = "SLIPWAY_LOG_LEVEL", value_enum, default_value_t)]
    log_level: LogLevel,
}

#[derive(Clone, Copy, Default, PartialEq, clap::ValueEnum)]
enum Format {
    #[default]
    Text,
    Json,
}

#[derive(Clone, Copy, Default, clap::ValueEnum)]
enum LogLevel {
    Error,
    Warn,
    #[default]
    Info,
    Debug,
}

impl Logging {
    /// Logs what Slipway's own crates say, and nothing of their libraries, whose logs may hold secrets.
    pub fn start(&self) {
        let (is_json, plain) =
            (self.log_format == Format::Json, || fmt::layer().with_target(false).with_writer(std::io::stderr));
        let journal = if !is_json {
            std::env::var_os("JOURNAL_STREAM").and_then(|_| tracing_journald::layer().ok())
        } else {
            None
        };
        let text = (!is_json && journal.is_none()).then(|| plain().boxed());
        let json = is_json.then(|| plain().json().flatten_event(true).boxed());
        let level = match self.log_level {
            LogLevel::Error => Level::ERROR,
            LogLevel::Warn => Level::WARN,
            LogLevel::Info => Level::INFO,
            LogLevel::Debug => Level::DEBUG,
        };
        let own = Targets::new().with_target("slipway", level);
        tracing_subscriber::registry().with(text.or(json)).with(journal).with(own).init();
    }
}
