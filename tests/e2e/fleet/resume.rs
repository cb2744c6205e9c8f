//! Jobs that lose their driver, and go on from their journal. The guest is `resumable`.

use std::fs;

use wisk_tests::*;

struct Trial {
    cluster: Cluster,
    sql: Sql,
    id: i64,
}

impl Trial {
    fn new() -> Self {
        let cluster = Cluster::start();
        Self { sql: cluster.sql(), cluster, id: 0 }
    }

    /// With one slot, so that a job's tasks run in order.
    fn worker(&self, flags: &[&str]) -> WorkerProcess {
        let mut command = self.cluster.wisk(&["worker"]);
        self.cluster
            .worker_from(command.env("WISK_SLOTS", "1").env("WISK_LEASE_SECS", "120").args(flags))
    }

    fn write(&self, path: &str, content: impl AsRef<[u8]>) {
        let path = self.cluster.data.join(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, content).unwrap();
    }

    /// Submits the case with only one attempt, and waits until it has halted.
    fn start(&mut self, worker: &WorkerProcess, case: &str, mut job: Value) {
        let client = &worker.client;
        (job["module"], job["args"]) = (json!(client.upload("resumable")), json!([case]));
        job["max_attempts"] = job.get("max_attempts").cloned().unwrap_or(json!(1));
        self.id = client.submit_json(&job);
        self.wait_for_halt();
    }

    /// Waits until the job has halted and its journal has all that came before.
    fn wait_for_halt(&self) {
        let waits = self.count("waiting\n");
        self.wait_until("the job to halt", || self.count("waiting\n") > waits);
        let state = || {
            let query = format!(
                "select reports, segments from wisk.jobs, wisk.journals where id = job_id and id = {}",
                self.id
            );
            let row = self.sql.query(&query, &[]).pop();
            row.map_or((0, 0), |row| (row.get::<_, i64>(0), row.get::<_, i64>(1)))
        };
        // The worker stores a batch after each report, unless it has nothing new.
        let mut since = state();
        self.wait_until("the journal to be stored", || {
            let now = state();
            since = if now.1 == since.1 { since } else { now };
            now.1 > 0 && now.0 >= since.0 + 3
        });
    }

    #[track_caller]
    fn wait_until(&self, what: &str, mut condition: impl FnMut() -> bool) {
        wait_until(what, || {
            let (has_ended, holds) = (self.get::<bool>("finished_at is not null"), condition());
            assert!(holds || !has_ended, "{}\n{}", self.get::<Value>("to_json(jobs)"), self.log());
            holds
        });
    }

    /// Its lease ends at once, which spares the test the wait.
    fn lose(&self, worker: &mut WorkerProcess) {
        worker.kill();
        self.end_lease(worker);
    }

    fn end_lease(&self, worker: &WorkerProcess) {
        self.sql.query("delete from wisk.workers where id = $1", &[&worker.id.as_str()]);
    }

    /// Lets the job go on, waits for its success, and checks that nothing is left of its journal.
    #[track_caller]
    fn finish(&self, worker: &WorkerProcess) -> Vec<Value> {
        self.write("go", "");
        let rows = worker.client.result(self.id);
        self.assert_nothing_left();
        rows
    }

    #[track_caller]
    fn assert_nothing_left(&self) {
        let left = "select (select count(*) from wisk.journals) + (select count(*) from wisk.journal_segments)
            + (select coalesce(sum(block_memory_bytes + block_disk_bytes), 0)::bigint from wisk.workers)";
        wait_until("the journal and the blocks to go", || self.sql.value::<i64>(left) == 0);
        wait_until("the job's files to go", || self.files().is_empty());
    }

    /// Those in the data root's staging area.
    fn files(&self) -> Vec<std::path::PathBuf> {
        let entries =
            |folder| fs::read_dir(folder).into_iter().flatten().flatten().map(|it| it.path());
        entries(self.cluster.data.join(".wisk-staging")).flat_map(entries).collect()
    }

    fn get<T: tokio_postgres::types::FromSqlOwned>(&self, expression: &str) -> T {
        self.sql.value(&format!("select {expression} from wisk.jobs where id = {}", self.id))
    }

    fn log(&self) -> String {
        self.get("(select coalesce(string_agg(text, '' order by position), '') from wisk.logs where job_id = id)")
    }

    fn count(&self, text: &str) -> usize {
        self.log().matches(text).count()
    }

    /// How often each of the first `partitions` ran.
    fn runs(&self, name: &str, partitions: usize) -> Vec<usize> {
        let log = self.log();
        (0..partitions)
            .map(|partition| log.matches(&format!("ran {name}.{partition};")).count())
            .collect()
    }

    /// Checks that the rows of `rounds` follow from their own times, and returns their lines of the log.
    #[track_caller]
    fn assert_consistent_rounds(&self, rows: &[Value]) -> Vec<String> {
        assert_eq!((rows.len(), self.get::<Value>("counters")), (12, json!({"mixed": 1200})));
        let mut state: Vec<(u64, u64)> = (0..100).map(|key| (key, 1)).collect();
        let check = |(round, row): (u32, &Value)| {
            let time = row[0].as_u64().unwrap();
            for (key, value) in &mut state {
                (*key, *value) = ((*key + 1) % 100, (*value * 31 + *key + time) % 1_000_003);
            }
            let sum: u64 = state.iter().map(|(_, value)| value).sum();
            assert_eq!(row[1], sum, "round {round}");
            format!("round {round} at {time} gave {sum}")
        };
        (1..).zip(rows).map(check).collect()
    }
}

#[test]
fn twelve_rounds_killed_in_the_eighth_go_on_from_there() {
    let mut trial = Trial::new();
    let mut first = trial.worker(&[]);
    trial.start(&first, "rounds", json!({}));
    assert_eq!(trial.files().len(), 1, "only the latest checkpoint is kept");
    trial.lose(&mut first);
    let second = trial.worker(&[]);

    let printed = trial.assert_consistent_rounds(&trial.finish(&second));
    let log = trial.log();
    assert_eq!(log.lines().filter(|line| line.starts_with("round ")).collect::<Vec<_>>(), printed);
    for round in 1..=12 {
        // The first task of the eighth round was running.
        let first_task = if round == 8 { 2 } else { 1 };
        assert_eq!(trial.runs(&format!("round{round}"), 3), [first_task, 1, 1], "{log}");
    }

    // Each round has two actions.
    let (client, id) = (&second.client, trial.id);
    let job = client.job(id);
    assert_eq!([&job["attempt"], &job["uncounted_attempts"], &job["replayed_actions"]], [2, 1, 14]);
    let earlier = &job["earlier_attempts"][0];
    assert_eq!(
        [&earlier["worker"], &earlier["outcome"], &earlier["replayed_actions"]],
        [&first.id, &json!("lost"), &json!(0)]
    );
    let actions = client.get(&format!("/v1/jobs/{id}/actions")).json()["actions"].take();
    let replayed = actions.as_array().unwrap().iter().map(|action| action["replayed"] == true);
    assert!(replayed.eq((0..24).map(|action| action < 14)), "{actions:#}");
    assert_eq!(trial.sql.value::<i64>("select max(id) from wisk.actions where replayed"), 13);
    assert_eq!(
        trial.sql.rows("select attempt, replayed_actions, outcome from wisk.attempts order by 1"),
        [
            json!({"attempt": 1, "replayed_actions": 0, "outcome": "lost"}),
            json!({"attempt": 2, "replayed_actions": 14, "outcome": "succeeded"}),
        ]
    );
    let status = client.wisk(&["status", &id.to_string()]).finish();
    assert!(status.success().contains("began at action 14"), "{}", status.success());
}

#[test]
fn all_that_main_was_told_is_told_again_although_it_has_changed() {
    let mut trial = Trial::new();
    let mut first = trial.worker(&[]);
    trial.write("inputs/a", "old");
    trial.start(&first, "everything", json!({"files": {"attached": "aGk="}}));
    let runs = trial.runs("numbers", 2);
    trial.lose(&mut first);
    for path in ["inputs/a", "inputs/b", "absent"] {
        trial.write(path, "new");
    }

    let rows = trial.finish(&trial.worker(&[]));
    let told = rows[0].as_str().unwrap();
    assert!(
        told.contains(r#"(1, "old", true), ("hi", "#)
            && told.ends_with(r#"(1, 99, 1100, "panic"))"#),
        "{told}"
    );
    assert_eq!((trial.count("told "), trial.count(&format!("told {told}\n"))), (1, 1));
    assert_eq!(
        (trial.runs("numbers", 2), trial.get::<Value>("counters")),
        (runs, json!({"seen": 1100}))
    );
}

#[test]
fn a_journal_that_is_damaged_or_does_not_fit_is_not_used() {
    let mut trial = Trial::new();
    let mut worker = trial.worker(&[]);
    const FLIP: &str = "update wisk.journal_segments set content = set_byte(content, 40, get_byte(content, 40) # 1) where position = 0";
    let damage_file = |trial: &Trial| {
        let file = trial.files().pop().unwrap();
        let mut content = fs::read(&file).unwrap();
        content[20] ^= 1;
        fs::write(file, content).unwrap();
    };
    let injuries: [(fn(&Trial), _); 3] = [
        (|trial| trial.sql.execute(FLIP), "an entry is damaged"),
        (damage_file, "a checkpoint is lost"),
        // `main` makes the same requests, and only its memory differs.
        (
            |trial| trial.sql.execute("update wisk.jobs set args = '{rounds, more}'"),
            "did not do what it did before",
        ),
    ];
    trial.start(&worker, "rounds", json!({}));
    for (starts, (injure, reason)) in (2..).zip(injuries) {
        // The files of a journal that was given up stay until the job ends.
        let latest = trial.files().into_iter().max().unwrap();
        trial
            .files()
            .iter()
            .filter(|file| **file != latest)
            .for_each(|file| fs::remove_file(file).unwrap());
        trial.lose(&mut worker);
        injure(&trial);
        worker = trial.worker(&[]);
        trial.wait_for_halt();
        assert_eq!(
            (trial.count(reason), trial.runs("round1", 1)),
            (1, vec![starts]),
            "{}",
            trial.log()
        );
    }
    trial.assert_consistent_rounds(&trial.finish(&worker));
    assert_eq!(trial.count("starts from the top"), 3);
}

#[test]
fn large_entries_go_to_the_data_root_and_a_journal_at_its_limit_only_stops() {
    for (limit, runs) in [("journal_mb=100", 1), ("journal_mb=2", 2)] {
        let mut trial = Trial::new();
        let mut first = trial.worker(&["--limit", limit]);
        trial.write("large", vec![2; 3_000_000]);
        trial.start(&first, "large", json!({"max_attempts": 2}));
        let stored: i64 = trial.sql.value("select sum(length(content)) from wisk.journal_segments");
        assert!(stored < 1_000_000 && !trial.files().is_empty());
        assert!(first.client.get("/v1/files/.wisk-staging").status >= 400);
        trial.lose(&mut first);

        // With the lower limit, the journal ends in the middle of the file.
        assert_eq!(trial.finish(&trial.worker(&[])), [json!([6_000_000, 3_000_000])]);
        assert_eq!(trial.runs("lines", 2), [runs; 2]);
        assert_eq!(
            (trial.count("it has reached journal_mb=2"), trial.count("from the top")),
            (runs - 1, 0)
        );
    }
}

#[test]
fn one_long_action_keeps_its_finished_tasks_and_the_blocks_on_other_workers() {
    let mut trial = Trial::new();
    let _executor = trial.worker(&["--drivers", "0"]);
    let mut first = trial.worker(&[]);
    trial.write("pace", "");
    trial.start(&first, "shuffle", json!({}));
    let on_first = "select array_agg(partition) from wisk.tasks where stage_id = 0 and state = 'succeeded' and worker = $1";
    let lost: Vec<i64> = trial.sql.query(on_first, &[&first.id.as_str()])[0].get(0);
    assert!(lost.len() < 12);
    let before = (trial.runs("map", 12), trial.runs("reduce", 11));
    trial.lose(&mut first);

    assert_eq!(trial.finish(&trial.worker(&[])), [719_400]);
    let again = |(partition, runs): (i64, &usize)| runs + usize::from(lost.contains(&partition));
    assert_eq!(trial.runs("map", 12), (0..).zip(&before.0).map(again).collect::<Vec<_>>());
    assert_eq!(trial.runs("reduce", 11), before.1);
    assert_eq!(trial.get::<Value>("counters"), json!({"mapped": 1200}));
}

#[test]
fn a_draining_worker_hands_over_its_driver_and_its_blocks() {
    let mut trial = Trial::new();
    let mut first = trial.worker(&["--grace-secs", "16"]);
    trial.start(&first, "shuffle", json!({}));
    let second = trial.worker(&[]);
    first.terminate().success();

    assert_eq!(trial.finish(&second), [719_400]);
    assert_eq!((trial.runs("map", 12), trial.runs("reduce", 11)), (vec![1; 12], vec![1; 11]));
    let job = second.client.job(trial.id);
    assert_eq!(
        [&job["attempt"], &job["earlier_attempts"][0]["outcome"]],
        [&json!(1), &json!("handed_back")]
    );
}

#[test]
fn a_save_goes_on_with_the_files_that_were_staged_and_a_thawed_driver_changes_nothing() {
    let mut trial = Trial::new();
    let first = trial.worker(&[]);
    trial.start(&first, "appends", json!({}));
    first.freeze();
    trial.end_lease(&first);
    let second = trial.worker(&[]);
    trial.wait_for_halt();
    let append = format!(
        "select wisk.append_journal({}, 1, (select segments from wisk.journals), '', true)",
        trial.id
    );
    assert!(!trial.sql.value::<bool>(&append));
    trial.write("go", "");
    first.thaw();

    assert_eq!(trial.finish(&second), [json!((0..120).collect::<Vec<_>>())]);
    assert_eq!(
        [trial.runs("save0", 4), trial.runs("save1", 3), trial.runs("save2", 4)].concat(),
        [1; 11]
    );
    assert_eq!(trial.sql.value::<i64>("select count(*) from wisk.outputs"), 3);
}

#[test]
fn a_save_whose_staged_files_are_gone_is_made_again() {
    let mut trial = Trial::new();
    let mut first = trial.worker(&[]);
    trial.start(&first, "appends", json!({}));
    trial.lose(&mut first);
    fs::remove_dir_all(trial.cluster.data.join(".wisk-staging")).unwrap();
    assert_eq!(trial.finish(&trial.worker(&[])), [json!((0..120).collect::<Vec<_>>())]);
    assert_eq!((trial.count("starts from the top"), trial.runs("save0", 4)), (1, vec![1; 4]));
}

#[test]
fn a_lost_block_that_comes_out_differently_is_never_mixed_with_replayed_results() {
    let mut trial = Trial::new();
    let mut first = trial.worker(&[]);
    trial.start(&first, "unrepeatable", json!({"max_attempts": 2}));
    trial.lose(&mut first);
    assert_eq!(trial.finish(&trial.worker(&[])), [true]);
    assert_eq!((trial.count("came out differently"), trial.get::<i32>("attempt")), (1, 3));
}

#[test]
fn a_table_is_read_anew_from_the_top_unless_its_rows_are_in_a_checkpoint() {
    for (case, expected) in [("table", [3, 3]), ("table-checkpoint", [2, 2])] {
        let mut trial = Trial::new();
        trial.sql.execute("create table numbers as select generate_series(1, 2)::int8");
        let connection = format!("db={}", trial.cluster.postgres.url());
        let mut first = trial.worker(&["--connection", &connection]);
        trial.start(&first, case, json!({}));
        trial.lose(&mut first);
        trial.sql.execute("insert into numbers values (3)");
        let sessions = "select count(*) from pg_stat_activity where state = 'idle in transaction'";
        wait_until("the snapshot to go", || trial.sql.value::<i64>(sessions) == 0);
        assert_eq!(trial.finish(&trial.worker(&["--connection", &connection])), [json!(expected)]);
    }
}

#[test]
fn postgres_cannot_read_the_journal_of_a_job_that_has_secrets() {
    for (secrets, is_readable) in [(json!([]), true), (json!(["KEY"]), false)] {
        let mut trial = Trial::new();
        let start = |trial: &Trial| {
            let mut command = trial.cluster.wisk(&["worker"]);
            trial.cluster.worker_from(command.env("WISK_SECRET_KEY", "ab".repeat(32)))
        };
        let mut first = start(&trial);
        assert!(first.client.put("/v1/secrets/KEY", "hunter2").status < 300);
        trial.write("inputs/a", "hunter2");
        trial.start(&first, "everything", json!({"secrets": secrets, "files": {"attached": ""}}));
        let found = "select bool_or(position('hunter2' in content) > 0) from wisk.journal_segments";
        assert_eq!(trial.sql.value::<bool>(found), is_readable);
        trial.lose(&mut first);
        trial.finish(&start(&trial));
        assert_eq!((trial.count("resuming at"), trial.count("from the top")), (1, 0));
    }
}

#[test]
fn only_new_work_earns_an_attempt_and_only_a_hundred_times() {
    let mut trial = Trial::new();
    let mut worker = trial.worker(&[]);
    for earned in [0, 100] {
        trial.start(&worker, "shuffle", json!({}));
        trial.sql.execute(&format!(
            "update wisk.jobs set uncounted_attempts = {earned}, attempt = {earned} + 1 where id = {}",
            trial.id
        ));
        if earned == 0 {
            // The second attempt only recomputes what was lost.
            trial.lose(&mut worker);
            worker = trial.worker(&[]);
            trial.wait_for_halt();
        }
        trial.lose(&mut worker);
        worker = trial.worker(&[]);
        let job = worker.client.wait(trial.id);
        assert_eq!(job["error"]["code"], "worker_lost");
        assert_eq!(job["attempt"], if earned == 0 { 2 } else { 101 });
        trial.assert_nothing_left();
    }
}

#[test]
fn a_job_that_is_cancelled_in_the_queue_leaves_no_journal_or_block() {
    let mut trial = Trial::new();
    let executor = trial.worker(&["--drivers", "0"]);
    let mut first = trial.worker(&[]);
    trial.write("pace", "");
    trial.start(&first, "shuffle", json!({}));
    trial.lose(&mut first);
    executor.client.wait_for_state(trial.id, "queued");
    assert_eq!(executor.client.cancel(trial.id)["state"], "cancelled");
    trial.assert_nothing_left();
}

#[test]
fn a_short_job_writes_no_journal() {
    let trial = Trial::new();
    let worker = trial.worker(&[]);
    trial.write("go", "");
    trial.sql.execute(
        "create table public.written (job bigint);
        create function public.note() returns trigger language plpgsql
            as 'begin insert into public.written values (new.job_id); return new; end';
        create trigger note before insert on wisk.journals for each row execute function public.note()",
    );
    wait_until("a job to be short", || {
        worker.client.run("resumable", &["rounds"]);
        trial.sql.value("select exists (select from wisk.jobs where run_secs < 1)")
    });
    let written = "select count(*) from public.written, wisk.jobs where id = job and run_secs < 1";
    assert_eq!(trial.sql.value::<i64>(written), 0);
}

#[test]
fn a_module_of_the_first_release_resumes() {
    let mut trial = Trial::new();
    let mut first = trial.worker(&[]);
    let module = fs::read(root().join("tests/releases/0.1.0/job.wasm")).unwrap();
    let digest = first.client.upload_bytes(module).expect(201).json()["digest"].take();
    // Its first commit waits for this lock, after its checkpoint and the tasks of the save.
    let locker = trial.cluster.sql();
    locker.execute("begin; lock wisk.outputs in share mode");
    trial.id = first.client.submit_json(&json!({"module": digest, "args": ["save", "out"]}));
    let is_waiting = "select exists (select from pg_locks where relation = 'wisk.outputs'::regclass and not granted)
        and exists (select from wisk.journals where segments > 0)";
    trial.wait_until("the commit", || trial.sql.value(is_waiting));
    first.kill();
    trial.end_lease(&first);
    locker.execute("rollback");

    let rows = trial.finish(&trial.worker(&[]));
    assert_eq!(rows, [json!({"shop": 0, "cents": 600}), json!({"shop": 1, "cents": 603})]);
    assert!(
        trial.get::<i64>("replayed_actions") > 0 && trial.count("from the top") == 0,
        "{}",
        trial.log()
    );
}
