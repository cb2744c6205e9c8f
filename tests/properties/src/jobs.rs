//! Scripts of ABI calls, played in a real engine.

use std::sync::{Arc, LazyLock};
use std::time::{Duration, Instant};

use arbitrary::{Result, Unstructured};
use wisk_abi::data::{InputFile, PartTrailer};
use wisk_abi::{Fault, FaultCode, Request, StreamId};
use wisk_data::{Roots, SaveLedger, SaveManifest};
use wisk_engine::{
    AttemptId, AttemptResult, COMPILER_ARGUMENT, Digest, Engine, EngineConfig, JobHost, JobSpec,
    Limits, WorkerInfo, compiler_main,
};

use crate::attached::file_calls;
use crate::files::{describe, folder, open};
use crate::requests::{
    action, bytes, cache_key, encode, list, one_in, or_wild, release, request, small,
};
use crate::script::{Function, SPARE, Script, Step};
use crate::tables;

const STAGING: &str = "script";
/// The name and the content of files that no job may see.
pub(crate) const OUTSIDE: &str = "OUT-OF-REACH";

pub(crate) static FIXTURE: LazyLock<Fixture> = LazyLock::new(Fixture::new);

/// The engine compiles by starting its own program again, so `main` calls this first.
pub fn be_the_compiler_if_asked() {
    if std::env::args().nth(1).is_some_and(|first| first == COMPILER_ARGUMENT) {
        std::process::exit((compiler_main() != std::process::ExitCode::SUCCESS).into());
    }
}

/// No calls of the ABI or WASI, from a driver and its tasks, harm the host. Says how the job ended.
pub fn abi(case: &[u8]) -> Result<String> {
    let (u, mut script) = (&mut Unstructured::new(case), Script::new());
    let mut driver = list(u, 6, |u| step(u, &mut script, false))?;
    let task = list(u, 10, |u| step(u, &mut script, true))?;
    let action = action(u)?;
    driver.insert(driver.len() / 2, script.call(&encode(u, &action)?, &[]));
    Ok(FIXTURE.play(script.into_argument(&driver, &task), &[]).0)
}

/// No series of lineages, sound or not, harms the host or stalls the job. Says how it ended.
pub fn plans(case: &[u8]) -> Result<String> {
    let (u, mut script) = (&mut Unstructured::new(case), Script::new());
    let mut task = Vec::new();
    for (key, stream) in list(u, 6, cache_key)?.into_iter().zip(2..) {
        for request in [Request::WriteCache(key), Request::Finish(StreamId(stream))] {
            task.push(script.call(&serde_json::to_vec(&request).unwrap(), &[]));
        }
    }
    let driver = list(u, 5, |u| {
        let request = if one_in(u, 5)? { release(u)? } else { action(u)? };
        Ok(script.call(&encode(u, &request)?, &[]))
    })?;
    let (ending, _) = FIXTURE.play(script.into_argument(&driver, &task), &[]);
    assert_ne!(ending, FaultCode::Timeout.as_str(), "an action never ended");
    Ok(ending)
}

fn step(u: &mut Unstructured, script: &mut Script, is_task: bool) -> Result<Step> {
    let stream = if one_in(u, 2)? { small(u, 4)? } else { u32::from(!is_task) };
    let (function, mut arguments) = match u.int_in_range(0..=23)? {
        0..=11 => {
            let request = request(u, is_task, &FIXTURE.file)?;
            let (noise, staged) = (bytes(u)?, br#"[[{"name":"1-0","folder":"","records":1}]]"#);
            let rows = br#"[{"name":"1-0","records":1,"bytes":0}]"#;
            let body = *u.choose(&[b"", &b"[]"[..], staged, rows, &noise])?;
            script.call(&encode(u, &request)?, body)
        }
        12 => (Function::Reply, [SPARE, 0, 0, 0]),
        13 | 14 => (Function::Read, [stream.max(2), SPARE, small(u, 64)?, 0]),
        15..=17 => {
            let mut frame = if one_in(u, 3)? { bytes(u)? } else { b"1\n".to_vec() };
            if stream > 1 && one_in(u, 2)? {
                PartTrailer { folder: "", records: small(u, 2)? }.append_to(&mut frame);
            }
            let [frame, len] = script.place(&frame);
            (Function::Write, [stream, small(u, 1)?, frame, len])
        }
        18 => (Function::ArgsGet, [SPARE, SPARE + 8, 0, 0]),
        19 => {
            let [text, len] = script.place(&bytes(u)?);
            let vector = [or_wild(u, text)?, or_wild(u, len)?].map(u32::to_le_bytes);
            (Function::FdWrite, [small(u, 2)?, script.place(vector.as_flattened())[0], 1, SPARE])
        }
        20 => (Function::PollOneoff, [SPARE + 0x8000, SPARE, small(u, 2)?, SPARE]),
        21 => (Function::RandomGet, [SPARE, small(u, 99)?, 0, 0]),
        22 => (Function::ClockTimeGet, [small(u, 3)?, SPARE, 0, 0]),
        _ => (Function::MemoryGrow, [small(u, 200)?, 0, 0, 0]),
    };
    for argument in &mut arguments {
        *argument = or_wild(u, *argument)?;
    }
    Ok((function, arguments))
}

pub(crate) struct Fixture {
    engine: Engine,
    roots: Roots,
    player: Arc<Player>,
    file: InputFile,
}

impl Fixture {
    fn new() -> Self {
        let (root, state) = (folder("jobs/data"), folder("jobs/state"));
        std::fs::write(root.join("in.csv"), "a,\"b\r\nc\"\r\n1,2\n3").unwrap();
        for beside in [&state, &state.join("attached")] {
            std::fs::create_dir_all(beside).unwrap();
            ["secret", OUTSIDE]
                .iter()
                .for_each(|name| std::fs::write(beside.join(name), OUTSIDE).unwrap());
        }
        let roots = open(&root, Vec::new()).with_connections(vec![tables::connection()]).unwrap();
        let member =
            WorkerInfo { id: "local".into(), address: String::new(), slots: 1, draining: false };
        let engine = Engine::new(EngineConfig {
            member,
            memory_mb: Some(1024),
            block_memory_mb: 1,
            scratch_dir: state.clone(),
            cache_dir: state,
            roots: roots.clone(),
            limits: Limits { partitions: 16, counters: 4, streams: 6, ..Limits::default() },
            network: None,
        });
        let (imports, calls) = file_calls();
        let text = include_str!("player.wat")
            .replace("(; file imports ;)", &imports)
            .replace("(; file calls ;)", &calls);
        let player = Arc::new(Player(wat::parse_str(text).unwrap()));
        Self { engine: engine.unwrap(), file: describe(&roots, "in.csv"), roots, player }
    }

    /// Returns how the job ended, and its log.
    pub fn play(&self, script: String, files: &[&str]) -> (String, String) {
        let spec = JobSpec {
            id: AttemptId { job: 0, attempt: 1 },
            staging: STAGING.to_owned(),
            module: Digest::from_bytes(&self.player.0),
            args: vec![script],
            files: files.iter().map(|name| (*name).to_owned()).collect(),
            seed: 1,
            parallelism: 8,
            memory_mb: Some(8),
            timeout: Some(Duration::from_secs(10)),
            ..JobSpec::default()
        };
        let job = self.engine.start_job(spec, self.player.clone());
        let fault = match futures::executor::block_on(job.finished()) {
            AttemptResult::Succeeded { rows } => {
                drop(rows);
                None
            }
            AttemptResult::Failed(fault) => Some(fault),
            other => panic!("a guest passed its fault off as the cluster's: {other:?}"),
        };
        // The player goes on after an action fails, so look at those faults too.
        let progress = job.take_progress();
        assert!(!progress.log.contains('\0'));
        let of_tasks = progress.tasks.into_iter().filter_map(|task| task.error);
        let faults: Vec<Fault> = fault.into_iter().chain(of_tasks).collect();
        for fault in &faults {
            assert!(![FaultCode::Internal, FaultCode::Io].contains(&fault.code), "{fault:?}");
            assert!(!fault.message.contains('\0'), "{fault:?}");
        }
        self.roots.discard_staged(STAGING).unwrap();
        self.wait_until_freed();
        let ending = faults
            .into_iter()
            .next()
            .map_or_else(|| "succeeded".to_owned(), |fault| fault.code.to_string());
        (ending, progress.log)
    }

    fn wait_until_freed(&self) {
        let start = Instant::now();
        loop {
            let load = self.engine.load();
            if load.block_memory_bytes
                + load.block_disk_bytes
                + load.reserved_bytes
                + u64::from(load.running_tasks)
                == 0
            {
                return;
            }
            assert!(start.elapsed() < Duration::from_secs(60), "the job left {load:?} behind");
            std::thread::sleep(Duration::from_micros(50));
        }
    }
}

/// The module, with a ledger that accepts every commit and remembers none.
struct Player(Vec<u8>);

impl JobHost for Player {
    fn load_module(&self) -> Result<Vec<u8>, Fault> {
        Ok(self.0.clone())
    }

    fn load_file(&self, name: &str) -> Result<Vec<u8>, Fault> {
        Ok(format!("content of {name}").into())
    }
}

impl SaveLedger for Player {
    fn recorded(&self, _: u32) -> Result<Option<(SaveManifest, bool)>, Fault> {
        Ok(None)
    }

    fn record(&self, _: &SaveManifest) -> Result<(), Fault> {
        Ok(())
    }

    fn resolve(&self, _: &SaveManifest, _: bool) -> Result<(), Fault> {
        Ok(())
    }
}
