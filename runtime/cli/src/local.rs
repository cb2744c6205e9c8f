//! Runs a job in this process, with no server and no database.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{anyhow, bail};
use wisk_engine::{
    ActionReport, AttemptId, AttemptResult, Digest, Engine, JobHandle, JobSpec, StackTime,
    TenantCeilings,
};
use wisk_service::speedscope::ProfileFile;

use crate::flags::{EngineFlags, JobFlags, StateFlags};
use crate::job_source::BuildProfile;
use crate::ledger::MemoryLedger;
use crate::progress::ProgressDisplay;
use crate::runtime::{self, StopSignals};
use crate::{job_source, terminal, top_functions, units};

const REFRESH_INTERVAL: Duration = Duration::from_millis(100);

#[derive(clap::Args)]
pub struct LocalFlags {
    /// Which of a crate's programs to build
    #[arg(long, value_name = "NAME")]
    bin: Option<String>,
    /// Builds a crate with its release profile, as `wisk submit` does, and not with the quick one
    #[arg(long)]
    release: bool,
    /// Shows no progress, only what the job prints
    #[arg(long, short)]
    quiet: bool,
    #[command(flatten)]
    options: JobFlags,
    #[command(flatten)]
    engine: EngineFlags,
    #[command(flatten)]
    state: StateFlags,
    /// The job's arguments
    #[arg(last = true)]
    args: Vec<String>,
}

/// A job that has ended, whether or not it succeeded.
pub struct FinishedJob {
    pub actions: Vec<ActionReport>,
    /// Empty without `--profile`.
    pub profile: ProfileFile,
    pub rows: anyhow::Result<Vec<String>>,
}

pub fn run(job: PathBuf, flags: LocalFlags) -> anyhow::Result<FinishedJob> {
    let (env, files) = (flags.options.inputs.env()?, flags.options.inputs.read_files()?);
    let secrets = flags.options.inputs.secrets_from_environment()?;
    let build = if flags.release { BuildProfile::Release } else { BuildProfile::Quick };
    let module = job_source::load_with(&job, flags.bin.as_deref(), build)?;
    let started = Instant::now();
    let config = flags.engine.config(&flags.state)?;
    let roots = config.roots.clone();
    let parallelism = flags.options.parallelism.unwrap_or(config.limits.default_parallelism());
    let parallelism = parallelism.partitions().unwrap_or(config.member.slots);
    let engine = Engine::new(config)?;
    // Below 2^53, so that it survives any JSON parser.
    let seed = flags.options.seed.unwrap_or_else(|| rand::random::<u64>() >> 11);
    let staging = format!("run-{}-{:016x}", std::process::id(), rand::random::<u64>());
    let spec = JobSpec {
        id: AttemptId { job: 0, attempt: 1 },
        tenant: None,
        ceilings: TenantCeilings::default(),
        staging: staging.clone(),
        module: Digest::from_bytes(&module.wasm),
        args: flags.args,
        env,
        secrets,
        files: files.keys().cloned().collect(),
        seed,
        profile: flags.options.profile,
        parallelism,
        memory_mb: flags.options.memory.map(u64::from),
        timeout: flags.options.timeout.map(|secs| Duration::from_secs(secs.into())),
    };
    let ledger = Arc::new(MemoryLedger::new(module.wasm, files));
    let mut display = ProgressDisplay::new(flags.quiet);
    let (outcome, actions, stacks) = runtime::block_on(async {
        let signals = StopSignals::listen()?;
        watch(engine.start_job(spec, ledger.clone()), signals, &mut display).await
    })?;

    ledger.clean_up(&roots, &staging, &mut display)?;
    let name = module.name;
    let profile = ProfileFile::new(name.clone(), stacks);
    if flags.options.profile {
        terminal::note(&top_functions::describe(&profile));
    }
    let rows = match outcome {
        AttemptResult::Succeeded { rows } => {
            let time = units::duration(started.elapsed().as_millis() as u64);
            display.note(&format!("{name} succeeded in {time} (seed {seed})"));
            rows.pieces().try_fold(Vec::new(), |mut lines, piece| {
                lines.extend(piece?.lines.split('\n').map(str::to_owned));
                Ok(lines)
            })
        }
        AttemptResult::Failed(fault) | AttemptResult::Retry(fault) => {
            Err(anyhow!("{name} failed ({}, seed {seed}): {fault}", fault.code))
        }
        AttemptResult::Stopped => Err(anyhow!("{name} was cancelled")),
    };
    Ok(FinishedJob { actions, profile, rows })
}

async fn watch(
    job: JobHandle,
    mut signals: StopSignals,
    display: &mut ProgressDisplay,
) -> anyhow::Result<(AttemptResult, Vec<ActionReport>, Vec<StackTime>)> {
    let mut actions = BTreeMap::new();
    let mut counters = BTreeMap::new();
    let mut stacks = BTreeMap::new();
    let mut stopping = false;
    loop {
        let mut outcome = tokio::select! {
            outcome = job.finished() => Some(outcome),
            () = tokio::time::sleep(REFRESH_INTERVAL) => None,
            () = signals.next() => {
                if std::mem::replace(&mut stopping, true) {
                    bail!("interrupted twice, so the job's unfinished output was not cleared away");
                }
                job.stop();
                None
            }
        };
        let progress = job.take_progress();
        match &mut outcome {
            Some(AttemptResult::Failed(fault) | AttemptResult::Retry(fault)) => {
                display.log_before_failure(&progress.log, &mut fault.message);
            }
            _ => display.log(&progress.log),
        }
        display.actions(&progress.actions);
        actions.extend(progress.actions.into_iter().map(|action| (action.id, action)));
        stacks.extend(progress.stacks.into_iter().map(|stack| (stack.id, stack)));
        counters = progress.counters.unwrap_or(counters);
        if let Some(outcome) = outcome {
            display.finish(&counters);
            return Ok((outcome, actions.into_values().collect(), stacks.into_values().collect()));
        }
    }
}
