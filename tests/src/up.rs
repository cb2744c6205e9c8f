//! `wisk up`, as a user runs it.

use std::fs;
use std::path::Path;
use std::process::Command;

use rustix::process::Signal;

use crate::{Client, Process, Sql, wisk};

/// Stopped when dropped.
pub struct Up {
    pub client: Client,
    pub process: Process,
    pub database_url: String,
}

impl Up {
    /// Runs in `folder`, which is therefore the data root and holds the state, `.wisk`.
    pub fn start(folder: impl AsRef<Path>, flags: &[&str]) -> Self {
        let state = folder.as_ref().join(".wisk");
        Self::from_command(wisk(["up", "--port", "0"]).args(flags).current_dir(folder), &state)
    }

    pub fn from_command(command: &mut Command, state: &Path) -> Self {
        let mut process = Process::spawn_stopped_by(Signal::TERM, command);
        let client = Client::new(&process.wait_until_ready());
        let database_url = fs::read_to_string(state.join("database-url")).unwrap();
        Self { client, process, database_url: database_url.trim().to_owned() }
    }

    /// A new session.
    pub fn sql(&self) -> Sql {
        Sql::connect(&self.database_url).unwrap()
    }
}
