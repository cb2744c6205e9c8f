//! Halts a save to a table at one of its steps, injures the cluster there, and checks the table.
//!
//! Triggers and a view call `pass(step)`, which waits while the test holds that step's advisory lock.

use std::collections::BTreeSet;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use crate::{Cluster, Postgres, Process, Sql, json, wait_for, wait_until};

/// In the order in which a save comes to them. At `commit`, Postgres has the `COMMIT` already.
pub const STEPS: [&str; 7] = ["tasks", "record", "start", "rows", "loaded", "commit", "after"];
/// The last is an upsert by that key.
pub const MODES: [&str; 3] = ["append", "replace", "id"];

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Injury {
    KillWorker,
    FreezeWorker,
    /// The table's, which is not the cluster's own.
    CrashDatabase,
}

const PASS: &str = "create function public.pass(step text) returns boolean language sql as $$
        select pg_advisory_lock_shared(hashtext(step));
        select pg_advisory_unlock_shared(hashtext(step)) $$;
    create function public.pass_trigger() returns trigger language plpgsql as $$
        begin perform public.pass(tg_argv[0]); return new; end $$";

const TABLES: &str = "create table accounts as
        select id::int8, id * 0.25 as balance from generate_series(1, 2000) id;
    create view source as select id, case when id <> 1500 or pass('tasks') then balance end as balance
        from accounts;
    create table target (id int8, balance numeric);
    create trigger start before insert or delete on target execute function pass_trigger('start');
    create trigger rows before insert on target for each row when (new.id = 1200)
        execute function pass_trigger('rows');
    create trigger loaded after insert on target execute function pass_trigger('loaded');
    create constraint trigger commit after insert on target initially deferred for each row
        when (new.id = 1200) execute function pass_trigger('commit');
    create table commits (id xid8);
    create function note_commit() returns trigger language plpgsql as $$
        begin insert into commits values (pg_current_xact_id()); return new; end $$;
    create trigger note after insert on target execute function note_commit()";

const CONTENTS: &str = "select count(*) || ' rows of ' || sum(balance) from target";

pub struct TableSaves {
    workers: Vec<Process>,
    database: Postgres,
    cluster: Cluster,
}

impl TableSaves {
    pub fn start() -> Self {
        let mut this =
            Self { workers: Vec::new(), database: Postgres::start(), cluster: Cluster::start() };
        this.database.sql().execute(&format!("{PASS}; {TABLES}"));
        this.add_worker();
        let url = this.add_worker();
        crate::Client::new(&url).upload("tables");
        this.cluster.sql().execute(&format!(
            "{PASS}; create trigger record before insert on wisk.outputs
                for each row execute function public.pass_trigger('record')"
        ));
        this
    }

    fn add_worker(&mut self) -> String {
        let mut command = self.cluster.wisk(&["worker", "--slots", "2", "--lease-secs", "2"]);
        command.env("WISK_CONNECTION", format!("db={}", self.database.url()));
        self.workers.push_mut(Process::spawn(command.env_remove("WISK_PROXY"))).wait_until_ready()
    }

    /// Asserts that one transaction saved each row once, and that a reader saw all of it or none.
    pub fn check(&mut self, mode: &str, step: &str, injury: Injury) {
        let case = format!("{mode}, {injury:?} at {step}");
        let index = if mode == "id" { "create unique index key on target (id)" } else { "" };
        self.database.sql().execute(&format!(
            "drop index if exists key; delete from target; insert into target values (0, 7), (1, 100);
            delete from commits; {index}"
        ));
        let expected = match mode {
            "append" => "2002 rows of 500357.00",
            "replace" => "2000 rows of 500250.00",
            _ => "2001 rows of 500257.00",
        };

        let (url, is_over) = (self.database.url(), AtomicBool::new(false));
        let seen = std::thread::scope(|scope| {
            let reader = scope.spawn(|| watch(&url, &is_over));
            let _end_of_reader = SetOnDrop(&is_over);
            self.run(mode, step, injury, &case);
            is_over.store(true, Relaxed);
            reader.join().unwrap()
        });
        let sql = self.database.sql();
        assert_eq!(sql.value::<String>(CONTENTS), expected, "{case}");
        assert_eq!(sql.value::<i64>("select count(*) from commits"), 1, "{case}");
        assert!(seen.iter().all(|it| it == "2 rows of 107" || it == expected), "{case}: {seen:?}");
    }

    fn run(&mut self, mode: &str, step: &str, injury: Injury, case: &str) {
        let jobs = self.cluster.sql();
        let gate = if step == "record" { self.cluster.sql() } else { self.database.sql() };
        gate.execute(&format!("select pg_advisory_lock(hashtext('{step}'))"));
        let submit =
            "select wisk.submit(digest, array['load', $1], max_attempts => 20) from wisk.modules";
        let id: i64 = jobs.query(submit, &[&mode])[0].get(0);
        let job = || jobs.rows(&format!("select * from wisk.jobs where id = {id}")).remove(0);
        let pid = wait_for(case, || {
            assert!(job()["finished_at"].is_null(), "{case}: {}", job());
            let waits =
                "select exists (select from pg_locks where locktype = 'advisory' and not granted)";
            let driver = format!(
                "select pid from wisk.workers w join wisk.jobs j on j.worker = w.id where j.id = {id}"
            );
            gate.value::<bool>(waits).then(|| jobs.rows(&driver).first()?["pid"].as_u64())?
        });

        let driver = self.workers.iter().position(|it| u64::from(it.pid()) == pid).unwrap();
        match injury {
            Injury::KillWorker => self.workers.remove(driver).kill(),
            Injury::FreezeWorker => self.workers[driver].freeze(),
            Injury::CrashDatabase => self.crash_database(),
        }
        drop(gate);
        if injury == Injury::KillWorker {
            self.add_worker();
        }
        wait_until(case, || !job()["finished_at"].is_null());
        assert_eq!(job()["state"], "succeeded", "{case}: {}", job());
        let result = jobs.rows(&format!("select value from wisk.results where job_id = {id}"));
        assert_eq!(result, [json!({"value": 2000})], "{case}");

        // Whatever the frozen worker still does must happen before the table is checked.
        if injury == Injury::FreezeWorker {
            self.workers[driver].thaw();
        }
        let sql = self.database.sql();
        let sessions = "select count(*) from pg_stat_activity where application_name = 'wisk'";
        wait_until("the job's sessions to end", || sql.value::<i64>(sessions) == 0);
    }

    /// Before any worker can ask, other transactions take all the ids that Postgres has forgotten.
    fn crash_database(&mut self) {
        self.workers.iter().for_each(Process::freeze);
        self.database.restart();
        let sql = self.database.sql();
        (0..20).for_each(|_| sql.execute("select pg_current_xact_id()"));
        self.workers.iter().for_each(Process::thaw);
    }
}

struct SetOnDrop<'a>(&'a AtomicBool);

impl Drop for SetOnDrop<'_> {
    fn drop(&mut self) {
        self.0.store(true, Relaxed);
    }
}

/// Each state of the table that a reader sees until `is_over`.
fn watch(url: &str, is_over: &AtomicBool) -> BTreeSet<String> {
    let (mut seen, mut session) = (BTreeSet::new(), None::<Sql>);
    while !is_over.load(Relaxed) {
        let contents =
            session.as_ref().and_then(|sql| sql.try_value::<Option<String>>(CONTENTS).ok());
        match contents {
            Some(contents) => drop(seen.insert(contents.unwrap_or_else(|| "no rows".to_owned()))),
            None => session = Sql::connect(url).ok(),
        }
        std::thread::sleep(std::time::Duration::from_millis(5));
    }
    seen
}
