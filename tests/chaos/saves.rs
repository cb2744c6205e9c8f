//! Jobs save to shared folders and read them, while whoever is publishing is killed or frozen.

mod tables;

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use wisk_tests::*;

const JOBS: usize = 150;
const JOBS_AT_ONCE: i64 = 4;
const WORKERS: usize = 3;
const LEASE: Duration = Duration::from_secs(2);
const ATTEMPTS: i32 = 20;
/// The first two only grow, and one lies in the other.
const APPENDED: [&str; 2] = ["log", "log/inner"];
const OVERWRITTEN: &str = "latest";

#[test]
fn no_record_is_lost_or_doubled_in_a_directory() {
    run_trial(&Site::on_disk(), 100);
}

#[test]
fn no_record_is_lost_or_doubled_on_minio() {
    run_trial(&Site::on_s3(), 10);
}

struct Trial<'a> {
    site: &'a Site,
    sql: Sql,
    random: StdRng,
    healthy: Vec<Process>,
    frozen: Vec<(Process, Instant)>,
    /// The last commit that was seen being published, so that each gets one chance of a fault.
    last_commit: String,
    kills: u32,
    freezes: u32,
}

impl Trial<'_> {
    fn heal(&mut self) {
        for (worker, _) in self.frozen.extract_if(.., |(_, until)| *until <= Instant::now()) {
            worker.thaw();
            self.healthy.push(worker);
        }
        while self.healthy.len() + self.frozen.len() < WORKERS {
            let mut command = self.site.wisk(&["worker", "--slots", "2", "--lease-secs"]);
            let mut worker =
                Process::spawn(command.arg(LEASE.as_secs().to_string()).env_remove("WISK_PROXY"));
            worker.wait_until_ready();
            self.healthy.push(worker);
        }
    }

    /// The attempt and the id of a commit that is decided and not yet published.
    fn commit_in_progress(&self) -> Option<(String, String)> {
        let names = self.site.stored_names(".wisk-staging");
        let ids = names.iter().filter_map(|name| name.strip_prefix(".commit-"));
        let mut pairs = ids.flat_map(|id| names.iter().map(move |attempt| (attempt, id)));
        let is_decided = |(attempt, id): &(&String, &str)| {
            self.site
                .stored(&format!(".wisk-staging/{attempt}/commit-{id}/decision/record"))
                .exists()
        };
        pairs.find(is_decided).map(|(attempt, id)| (attempt.clone(), id.to_owned()))
    }

    /// For one commit in three, stops its job's worker. Counts the fault if it came in time.
    fn strike_publisher(&mut self) {
        let Some((attempt, id)) = self.commit_in_progress() else { return };
        if std::mem::replace(&mut self.last_commit, id.clone()) == id
            || !self.random.random_ratio(1, 3)
        {
            return;
        }
        // All of them, since finding out which takes longer than some commits do.
        self.healthy.iter().for_each(Process::freeze);
        let job: i64 = attempt.split('-').nth(1).unwrap().parse().unwrap();
        let driver =
            "select pid from wisk.workers w join wisk.jobs j on j.worker = w.id where j.id = $1";
        let pid = self.sql.query(driver, &[&job]).pop().map(|row| row.get::<_, i64>(0) as u32);
        let is_in_time = self.site.stored(&format!(".wisk-staging/.commit-{id}")).exists();
        let index = self.healthy.iter().position(|worker| is_in_time && Some(worker.pid()) == pid);
        let victim = index.map(|index| self.healthy.swap_remove(index));
        self.healthy.iter().for_each(Process::thaw);
        match victim {
            Some(worker) if self.random.random() => {
                self.freezes += 1;
                self.frozen.push((worker, Instant::now() + LEASE * self.random.random_range(1..5)));
            }
            Some(_killed_when_dropped) => self.kills += 1,
            None => {}
        }
    }

    fn submit(&self, args: &str) {
        let submit = "select wisk.submit(digest, string_to_array($1, ','), max_attempts => $2) from wisk.modules";
        self.sql.query(submit, &[&args, &ATTEMPTS]);
    }

    fn count(&self, rows: &str) -> i64 {
        self.sql.value(&format!("select count(*) from {rows}"))
    }
}

/// A tally as `files` gives it: for each save, its lines and its distinct lines.
fn is_whole(tally: &Value, parts: usize) -> bool {
    tally.as_object().unwrap().values().all(|counts| *counts == json!([parts, parts]))
}

fn run_trial(site: &Site, parts: usize) {
    let seed = std::env::var("SEED").map_or_else(|_| rand::random(), |seed| seed.parse().unwrap());
    println!("SEED={seed}");
    let (client, mut first) = (&site.cluster.client, site.worker(&[]));
    for path in [APPENDED[0], OVERWRITTEN] {
        client.run("files", &["save", path, "error", "first", &parts.to_string(), ""]);
    }
    first.terminate();

    let (healthy, frozen, last_commit, kills, freezes) = Default::default();
    let (sql, random) = (site.cluster.sql(), StdRng::seed_from_u64(seed));
    let mut trial = Trial { site, sql, random, healthy, frozen, last_commit, kills, freezes };
    let mut appended = BTreeMap::from([("first".to_owned(), [parts; 2])]);
    let (began, mut submitted, mut last_submission) = (Instant::now(), 0, Instant::now());
    let unfinished = "wisk.jobs where finished_at is null";
    while submitted < JOBS || trial.count(unfinished) > 0 || !trial.frozen.is_empty() {
        assert!(last_submission.elapsed() < PATIENCE, "the jobs are stuck");
        trial.heal();
        if submitted < JOBS && trial.count(unfinished) < JOBS_AT_ONCE {
            let tag = format!("job{submitted}");
            match trial.random.random_range(0..6) {
                choice @ 0..2 => {
                    trial.submit(&format!("save,{},append,{tag},{parts},", APPENDED[choice]));
                    appended.insert(tag, [parts; 2]);
                }
                2..4 => trial.submit(&format!("save,{OVERWRITTEN},overwrite,{tag},{parts},")),
                4 => trial.submit(&format!("tally,{}", APPENDED[0])),
                _ => trial.submit(&format!("tally,{OVERWRITTEN}")),
            }
            (submitted, last_submission) = (submitted + 1, Instant::now());
        }
        for _ in 0..20 {
            trial.strike_publisher();
            std::thread::sleep(Duration::from_micros(500));
        }
    }
    wait_until("the workers that woke up to end their runs", || {
        trial.count("wisk.workers") == WORKERS as i64
            && trial.count("wisk.workers where running_drivers > 0") == 0
    });

    // A reader may find that an overwrite has replaced what it listed.
    let overtaken = format!("args = '{{tally,{OVERWRITTEN}}}' and error_code = 'input_changed'");
    let failed = format!(
        "select id, args, error_message from wisk.jobs where state <> 'succeeded' and not ({overtaken})"
    );
    assert_eq!(trial.sql.rows(&failed), [Value::Null; 0]);
    let readings = "select args[2] as path, value from wisk.results join wisk.jobs on id = job_id where args[1] = 'tally'";
    let readings = trial.sql.rows(readings);
    for reading in &readings {
        let is_one =
            reading["path"] != OVERWRITTEN || reading["value"].as_object().unwrap().len() == 1;
        assert!(is_one && is_whole(&reading["value"], parts), "{reading}");
    }
    let (kills, freezes) = (trial.kills, trial.freezes);
    let overtaken = trial.count(&format!("wisk.jobs where {overtaken}"));
    let longest: f64 = trial.sql.value(
        "select extract(epoch from max(published_at - committed_at))::float8 from wisk.outputs",
    );
    drop(trial);

    let _worker = site.worker(&[]);
    assert_eq!(client.run("files", &["tally", APPENDED[0]]), [json!(appended)]);
    let latest = client.run("files", &["tally", OVERWRITTEN]).remove(0);
    assert!(latest.as_object().unwrap().len() == 1 && is_whole(&latest, parts), "{latest}");
    println!(
        "{JOBS} jobs in {:.0?}; {kills} kills and {freezes} freezes while publishing",
        began.elapsed()
    );
    println!(
        "{} appends whole and single; {} reads whole, {overtaken} overtaken",
        appended.len() - 1,
        readings.len()
    );
    println!("the longest time from a commit to its being marked as published: {longest:.1} s");
    assert!(kills > 0 && freezes > 0, "the faults hit nothing");
}
