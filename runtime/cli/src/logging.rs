//! wisk's own log on stderr, as opposed to the log of a job.

use std::io::{self, IsTerminal};

use tracing_subscriber::EnvFilter;

use crate::error::UsageError;

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum LogFormat {
    Text,
    /// One object a line
    Json,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Logging")]
pub struct LogFlags {
    /// What to log: a level, or a list such as `info,wisk_engine=debug`
    #[arg(long, env = "WISK_LOG", value_name = "FILTER", default_value = "info")]
    pub log: String,
    /// How to write the log
    #[arg(long, env = "WISK_LOG_FORMAT", value_name = "FORMAT", default_value = "text")]
    pub log_format: LogFormat,
}

impl LogFlags {
    /// Installs the logger. Call it once, before anything logs.
    pub fn start(&self) -> anyhow::Result<()> {
        // These two crates would log each connection that an outage breaks. wisk logs the outage
        // once.
        let filter = EnvFilter::try_new(format!("deadpool=error,tokio_postgres=warn,{}", self.log))
            .map_err(|error| UsageError(format!("--log {}: {error}", self.log)))?;
        let logger = tracing_subscriber::fmt()
            .with_env_filter(filter)
            .with_writer(io::stderr)
            .log_internal_errors(false);
        match self.log_format {
            LogFormat::Text => logger.with_ansi(io::stderr().is_terminal()).init(),
            LogFormat::Json => logger.json().flatten_event(true).init(),
        }
        Ok(())
    }
}
