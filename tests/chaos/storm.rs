//! Thousands of jobs, while workers are killed, frozen and drained at random.

use std::collections::{BTreeMap, HashMap};
use std::time::{Duration, Instant};

use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use wisk_tests::*;

const JOBS: usize = 5000;
const JOBS_AT_ONCE: i64 = 16;
/// One job in this many is slowed down, so that it lasts long enough to have a journal.
const JOBS_PER_SLOW_JOB: u32 = 8;
/// On average. Faults keep pace with the jobs, so that a slow machine meets the same storm.
const JOBS_PER_FAULT: u32 = 12;
const WORKERS: usize = 4;
const LEASE: Duration = Duration::from_secs(2);
/// So many that a job which uses them all shows a defect rather than bad luck.
const ATTEMPTS: i32 = 20;
const CASES: [&str; 8] = ["sums", "reuse", "ids", "clock", "loop", "cache", "checkpoint", "save"];

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Fault {
    Kill,
    BriefFreeze,
    FreezePastLease,
    Drain,
}

struct Storm<'a> {
    fleet: &'a Fleet,
    random: StdRng,
    healthy: Vec<Process>,
    frozen: Vec<(Process, Instant)>,
    ending: Vec<Process>,
    fired: BTreeMap<Fault, u32>,
}

impl Storm<'_> {
    /// Keeps the cluster at its size, as a launcher would.
    fn heal(&mut self) {
        for (worker, _) in self.frozen.extract_if(.., |(_, until)| *until <= Instant::now()) {
            worker.thaw();
            self.healthy.push(worker);
        }
        while self.healthy.len() + self.frozen.len() < WORKERS {
            let mut command = self.fleet.command();
            command.args(["--slots", "8", "--drivers", "6", "--grace-secs", "1", "--lease-secs"]);
            let mut worker = Process::spawn(command.arg(LEASE.as_secs().to_string()));
            worker.wait_until_ready();
            self.healthy.push(worker);
        }
        assert!(self.healthy.iter_mut().all(Process::is_running), "a worker ended by itself");
    }

    fn strike(&mut self) {
        use Fault::*;
        if !self.random.random_ratio(1, JOBS_PER_FAULT) || self.healthy.is_empty() {
            return;
        }
        let worker = self.healthy.swap_remove(self.random.random_range(0..self.healthy.len()));
        let fault =
            [Kill, Kill, BriefFreeze, FreezePastLease, Drain][self.random.random_range(0..5)];
        *self.fired.entry(fault).or_default() += 1;
        worker.signal(match fault {
            Kill => Signal::KILL,
            Drain => Signal::TERM,
            BriefFreeze | FreezePastLease => Signal::STOP,
        });
        match fault {
            Kill | Drain => self.ending.push(worker),
            BriefFreeze => self.frozen.push((worker, Instant::now() + LEASE / 4)),
            FreezePastLease => self.frozen.push((worker, Instant::now() + LEASE * 2)),
        }
    }
}

#[test]
fn no_job_is_lost_wrong_or_stuck_under_random_kills_and_freezes() {
    let seed = std::env::var("SEED").map_or_else(|_| rand::random(), |seed| seed.parse().unwrap());
    println!("SEED={seed}");
    let mut random = StdRng::seed_from_u64(seed);
    // Only `save` reads its argument, which names its output.
    let cases: Vec<_> = (0..JOBS).map(|_| CASES[random.random_range(0..CASES.len())]).collect();
    let commands: Vec<_> =
        cases.iter().zip(0..).map(|(case, n)| format!("{case} out{n}")).collect();
    let expected = HashMap::from(
        CASES.map(|case| (case, Run::new("gated").args([case, "out"]).finish().rows())),
    );

    let fleet = Fleet::start();
    fleet.driver(&[], &[]).process.terminate();
    let (healthy, frozen, ending, fired) = Default::default();
    let began = Instant::now();
    let mut storm = Storm { fleet: &fleet, random, healthy, frozen, ending, fired };
    let count = |rows: &str| fleet.sql.value::<i64>(&format!("select count(*) from {rows}"));
    let unfinished = "wisk.jobs where finished_at is null";
    // In one attempt, or due and not started.
    let stuck = format!(
        "{unfinished} and greatest(started_at, run_after) < now() - interval '{} s'",
        PATIENCE.as_secs()
    );

    let mut jobs = Vec::new();
    while (jobs.len() < JOBS || count(unfinished) > 0) && count(&stuck) == 0 {
        storm.heal();
        let room = (JOBS_AT_ONCE - count(unfinished)) as usize;
        for command in commands[jobs.len()..].iter().take(room) {
            let pace = if storm.random.random_ratio(1, JOBS_PER_SLOW_JOB) { "700" } else { "30" };
            jobs.push(fleet.submit_with_env(command, ATTEMPTS, &json!({"PACE_MS": pace})));
            storm.strike();
        }
        std::thread::sleep(Duration::from_millis(50));
    }

    let is_wrong = |(job, case): &(&GatedJob, &&str)| {
        job.get("state") == "succeeded" && job.rows() != expected[*case]
    };
    let wrong: Vec<_> = jobs.iter().zip(&cases).filter(is_wrong).map(|(job, _)| job.id).collect();
    let (succeeded, stuck) = (count("wisk.jobs where state = 'succeeded'"), count(unfinished));
    let lost = jobs.len() as i64 - succeeded - stuck;
    let (restarted, tasks_lost) =
        (count("wisk.jobs where attempt > 1"), count("wisk.tasks where state = 'lost'"));
    let most: i32 = fleet.sql.value("select max(attempt) from wisk.jobs");
    println!("{} jobs in {:.0?} under {:?}", jobs.len(), began.elapsed(), storm.fired);
    println!("{lost} lost, {} wrong, {stuck} stuck", wrong.len());
    println!(
        "{restarted} needed more attempts, {most} at most; last attempts lost {tasks_lost} tasks"
    );
    let logged = |text: &str| {
        format!("wisk.jobs where id in (select job_id from wisk.logs where text ~ '{text}')")
    };
    let resumed = CASES
        .map(|case| (case, count(&format!("{} and args[1] = '{case}'", logged("resuming at")))));
    println!(
        "resumed: {resumed:?}; {} could not use their journal",
        count(&logged("from the top"))
    );
    let bad =
        "select id, args, state, attempt, error_message from wisk.jobs where state <> 'succeeded'";
    assert_eq!((fleet.sql.rows(bad), wrong, succeeded), (vec![], vec![], JOBS as i64));
    assert!(restarted > 0 && tasks_lost > 0, "the faults hit nothing");
    assert!(resumed.iter().all(|(_, jobs)| *jobs > 0), "some kind of job was never resumed");

    wait_until("every worker to be empty", || {
        storm.heal();
        let load = "running_drivers + running_tasks + waiting_tasks + block_memory_bytes + block_disk_bytes";
        count("wisk.workers") == WORKERS as i64
            && count(&format!("wisk.workers where {load} > 0")) == 0
    });
    let staging = fleet.cluster.data.join(".wisk-staging");
    wait_until("the journals and their files to go", || {
        let files = std::fs::read_dir(&staging).into_iter().flatten().flatten();
        let is_journal =
            |file: &std::fs::DirEntry| file.file_name().to_string_lossy().ends_with("-0");
        count("wisk.journals")
            + count("wisk.journal_segments")
            + files.filter(is_journal).count() as i64
            == 0
    });
    let mut all = storm.healthy.iter().chain(&storm.ending);
    assert!(all.all(|worker| !worker.stderr().contains("panicked")));
}
