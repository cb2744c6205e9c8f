//! Postgres and HAProxy, with workers that the test starts one by one. No launcher replaces them.

use std::ops::{Deref, DerefMut};
use std::path::PathBuf;
use std::process::Command;

use serde_json::Value;
use tempfile::TempDir;

use crate::{Client, Haproxy, Postgres, Process, Sql, is_alive, scratch, wait_for};

pub struct Cluster {
    /// Through HAProxy.
    pub client: Client,
    pub haproxy: Haproxy,
    pub postgres: Postgres,
    /// The workers' data root.
    pub data: PathBuf,
    /// The workers' `--state`.
    pub state: PathBuf,
    _folder: TempDir,
}

/// Killed when dropped. The methods of [`Process`] send it signals and read its log.
#[must_use = "a worker is killed when it is dropped"]
pub struct WorkerProcess {
    /// As the API shows it.
    pub id: Value,
    /// `ip:port` of its public API.
    pub address: String,
    /// Straight to this worker.
    pub client: Client,
    process: Process,
}

impl Cluster {
    /// With no workers yet.
    pub fn start() -> Self {
        let folder = scratch();
        let [data, state] = ["data", "state"].map(|name| folder.path().join(name));
        std::fs::create_dir(&data).unwrap();
        let (haproxy, postgres) = (Haproxy::start(), Postgres::start());
        let client = Client::new(&haproxy.url());
        Self { client, haproxy, postgres, data, state, _folder: folder }
    }

    /// A new session.
    pub fn sql(&self) -> Sql {
        self.postgres.sql()
    }

    /// `wisk ARGS` with this cluster's settings in its environment, where flags override them.
    pub fn wisk(&self, args: &[&str]) -> Command {
        let mut command = self.client.wisk(args);
        command
            .env("WISK_DATABASE_URL", self.postgres.url())
            .env("WISK_PROXY", self.haproxy.admin_url())
            .env("WISK_LISTEN", "127.0.0.1:0")
            .env("WISK_INTERNAL_LISTEN", "127.0.0.1:0")
            .env("WISK_DATA", &self.data)
            .env("WISK_STATE", &self.state);
        command
    }

    /// Starts a worker, and waits until HAProxy sends it requests.
    pub fn worker(&self, flags: &[&str]) -> WorkerProcess {
        self.worker_from(self.wisk(&["worker"]).args(flags))
    }

    /// The same for `cluster.wisk(&["worker"])` with changes of the test's own.
    pub fn worker_from(&self, command: &mut Command) -> WorkerProcess {
        let mut process = Process::spawn(command);
        let client = Client::new(&process.wait_until_ready());
        let address = client.url.trim_start_matches("http://").to_owned();
        process.wait_for("the worker to join HAProxy", |_| {
            self.haproxy.serving().contains(&address).then_some(())
        });
        let id = client.get("/healthz").expect(200).json()["id"].take();
        WorkerProcess { id, address, client, process }
    }

    /// Waits until exactly `count` workers are live and HAProxy lists just those, and gives their
    /// pids, oldest first.
    #[track_caller]
    pub fn wait_for_workers(&self, count: usize) -> Vec<u32> {
        let sql = self.sql();
        wait_for(&format!("{count} workers to serve"), || {
            let listed = self.haproxy.servers();
            if listed.len() != count || self.haproxy.serving() != listed {
                return None;
            }
            // The schema may not exist before the first worker does.
            sql.try_execute("select from wisk.workers").ok()?;
            let query = "select pid::bigint from wisk.workers
                where address = any($1) and not draining order by started_at";
            let rows = sql.query(query, &[&listed]);
            let pids = rows.iter().map(|row| row.get::<_, i64>(0) as u32);
            Some(pids.filter(|&pid| is_alive(pid)).collect::<Vec<_>>())
                .filter(|it| it.len() == count)
        })
    }
}

impl Deref for WorkerProcess {
    type Target = Process;

    fn deref(&self) -> &Process {
        &self.process
    }
}

impl DerefMut for WorkerProcess {
    fn deref_mut(&mut self) -> &mut Process {
        &mut self.process
    }
}
