//! Workers that run the guest `gated`. Each has a data root, and so gates, of its own.
//!
//! Jobs are submitted and watched through SQL, which works whatever state the workers are in.

use std::fs;
use std::process::Command;

use serde_json::Value;
use tempfile::TempDir;

use crate::{Client, Cluster, Process, Run, Sql, scratch, wait_for, wait_until};

pub struct Fleet {
    pub sql: Sql,
    pub cluster: Cluster,
}

/// Killed when dropped.
pub struct Node {
    pub id: String,
    pub process: Process,
    pub client: Client,
    root: TempDir,
}

pub struct GatedJob<'a> {
    pub id: i64,
    case: &'a str,
    sql: &'a Sql,
}

impl Fleet {
    pub fn start() -> Self {
        let cluster = Cluster::start();
        Self { sql: cluster.sql(), cluster }
    }

    /// A worker with one slot, whose lease no load on the machine can make it miss.
    pub fn command(&self) -> Command {
        let mut command = self.cluster.wisk(&["worker"]);
        command.env_remove("WISK_PROXY").env("WISK_SLOTS", "1").env("WISK_LEASE_SECS", "120");
        command
    }

    /// Starts a worker with these gates closed.
    pub fn node_from(&self, command: &mut Command, closed: &[&str]) -> Node {
        let root = scratch();
        closed.iter().for_each(|gate| fs::write(root.path().join(gate), "").unwrap());
        let mut process = Process::spawn(command.env("WISK_DATA", root.path()));
        let client = Client::new(&process.wait_until_ready());
        let id = format!("select id from wisk.workers where pid = {}", process.pid());
        Node { id: self.sql.value(&id), process, client, root }
    }

    /// A worker that claims jobs. It also uploads the guest.
    pub fn driver(&self, flags: &[&str], closed: &[&str]) -> Node {
        let node = self.node_from(self.command().args(flags), closed);
        node.client.upload("gated");
        node
    }

    /// A worker that only runs tasks.
    pub fn executor(&self, flags: &[&str], closed: &[&str]) -> Node {
        self.node_from(self.command().args(["--drivers", "0"]).args(flags), closed)
    }

    /// A driver and two executors, which the driver knows of.
    pub fn trio(&self, flags: &[&str], closed: &[&str]) -> [Node; 3] {
        let (first, second) = (self.executor(flags, closed), self.executor(flags, closed));
        [self.driver(flags, closed), first, second]
    }

    /// `case` is the guest's arguments, with spaces between them.
    pub fn submit<'a>(&'a self, case: &'a str, max_attempts: i32) -> GatedJob<'a> {
        self.submit_with_env(case, max_attempts, &serde_json::json!({}))
    }

    pub fn submit_with_env<'a>(
        &'a self,
        case: &'a str,
        max_attempts: i32,
        env: &Value,
    ) -> GatedJob<'a> {
        let submit =
            "select wisk.submit(digest, string_to_array($1, ' '), max_attempts => $2, env => $3)
            from wisk.modules";
        let id = self.sql.query(submit, &[&case, &max_attempts, env])[0].get(0);
        GatedJob { id, case, sql: &self.sql }
    }
}

impl Node {
    /// Gives the guest one of the signs that it looks for.
    pub fn touch(&self, name: &str) {
        fs::write(self.root.path().join(name), "").unwrap();
    }

    /// Even to the partitions that were let through before.
    pub fn close(&self, gate: &str) {
        for entry in self.root.path().read_dir().unwrap() {
            let path = entry.unwrap().path();
            if path.file_stem().is_some_and(|stem| stem == gate) {
                fs::remove_file(path).unwrap();
            }
        }
        self.touch(gate);
    }

    pub fn open(&self, gate: &str) {
        fs::remove_file(self.root.path().join(gate)).unwrap();
    }

    /// A figure of `/metrics`, without its prefix.
    pub fn gauge(&self, name: &str) -> f64 {
        let (metrics, prefix) =
            (self.client.get("/metrics").expect(200).text(), format!("wisk_{name} "));
        metrics.lines().find_map(|line| line.strip_prefix(&prefix)).expect(name).parse().unwrap()
    }
}

impl GatedJob<'_> {
    /// An SQL expression over the job's row.
    pub fn get(&self, expression: &str) -> Value {
        let query = format!("select {expression} as it from wisk.jobs where id = {}", self.id);
        self.sql.rows(&query).remove(0)["it"].take()
    }

    pub fn log(&self) -> String {
        let text = "coalesce(string_agg(text, '' order by position), '')";
        self.sql.value(&format!("select {text} from wisk.logs where job_id = {}", self.id))
    }

    /// The partition of each run of a task that meets an SQL condition, in order.
    pub fn runs(&self, condition: &str) -> Vec<i64> {
        let partitions = "coalesce(array_agg(partition order by partition), '{}')";
        let id = self.id;
        self.sql.value(&format!(
            "select {partitions} from wisk.tasks where job_id = {id} and {condition}"
        ))
    }

    pub fn runs_on(&self, node: &Node, stage: u32, state: &str) -> Vec<i64> {
        self.runs(&format!("worker = '{}' and stage_id = {stage} and state = '{state}'", node.id))
    }

    /// Like [`wait_for`], but fails at once if the job ends.
    #[track_caller]
    pub fn wait_for<T>(&self, what: &str, mut attempt: impl FnMut() -> Option<T>) -> T {
        wait_for(what, || {
            let (had_ended, value) = (self.has_ended(), attempt());
            assert!(value.is_some() || !had_ended, "ended before {what}: {}", self.story());
            value
        })
    }

    /// Waits until the node has a run of the stage in this state, and gives its partition.
    #[track_caller]
    pub fn wait_for_run(&self, node: &Node, stage: u32, state: &str) -> i64 {
        let what = format!("a {state} task of stage {stage} on {}", node.id);
        self.wait_for(&what, || self.runs_on(node, stage, state).pop())
    }

    #[track_caller]
    pub fn wait_at(&self, gate: &str, partition: i64) {
        let line = format!("waiting at {gate}.{partition}\n");
        self.wait_for(&line, || self.log().contains(&line).then_some(()));
    }

    /// Waits until every node has a task at the stage's closed gate, and gives their partitions.
    #[track_caller]
    pub fn gather(&self, nodes: &[Node], stage: u32, gate: &str) -> Vec<i64> {
        let arrive = |node| {
            let partition = self.wait_for_run(node, stage, "running");
            self.wait_at(gate, partition);
            partition
        };
        nodes.iter().map(arrive).collect()
    }

    /// Lets every node finish exactly one task of the stage, and gives their partitions.
    #[track_caller]
    pub fn step(&self, nodes: &[Node], stage: u32, gate: &str) -> Vec<i64> {
        let partitions = self.gather(nodes, stage, gate);
        for (node, partition) in nodes.iter().zip(&partitions) {
            node.touch(&format!("{gate}.{partition}"));
        }
        for node in nodes {
            self.wait_for_run(node, stage, "succeeded");
        }
        partitions
    }

    /// Lets the stage run to its end, with some of its output on every node.
    #[track_caller]
    pub fn spread(&self, nodes: &[Node], stage: u32, gate: &str) -> Vec<i64> {
        let partitions = self.step(nodes, stage, gate);
        nodes.iter().for_each(|node| node.open(gate));
        partitions
    }

    pub fn has_ended(&self) -> bool {
        self.get("finished_at is not null") == true
    }

    /// Waits for the end, and asserts its state.
    #[track_caller]
    pub fn assert_ends(&self, state: &str) {
        wait_until("the job's end", || self.has_ended());
        assert_eq!(self.get("state"), state, "{}", self.story());
    }

    pub fn rows(&self) -> Vec<Value> {
        let query = "select value from wisk.results where job_id = $1 order by position";
        self.sql.query(query, &[&self.id]).iter().map(|row| row.get(0)).collect()
    }

    /// Waits for success, asserts that the rows are those of `wisk run`, and gives them.
    #[track_caller]
    pub fn assert_right(&self) -> Vec<Value> {
        let expected = Run::new("gated").args(self.case.split(' ')).finish().rows();
        self.assert_ends("succeeded");
        assert_eq!(self.rows(), expected);
        expected
    }

    fn story(&self) -> String {
        format!("{} {}\n{}", self.get("state"), self.get("error_message"), self.log())
    }
}

/// After this, each running job's attempt counts if it is lost, whatever work it has finished.
pub const EARN_NO_MORE_ATTEMPTS: &str = "update wisk.jobs
    set attempt = attempt + 100, uncounted_attempts = 100 where state = 'running'";
