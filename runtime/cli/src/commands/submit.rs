//! `wisk submit` and `wisk retry`, which both start a job and follow it.

use std::path::Path;

use anyhow::{Context, bail};
use base64::prelude::{BASE64_STANDARD, Engine};
use reqwest::RequestBuilder;
use wisk_service::wire::{Job, NewJob};

use crate::client::{Client, ClientFlags, ShowFlags};
use crate::flags::JobFlags;
use crate::job_inputs::key_value;
use crate::runtime::{self, StopSignals};
use crate::{job_source, terminal};

const EXAMPLES: &str = "\
Ctrl-C cancels the job. Examples:
  wisk submit . -- books/                     build the crate in this folder, upload it and run it
  wisk submit --detach job.wasm               print the job's id and return
  wisk submit --label team=search wordcount   run a module named with `wisk modules put`";

/// Run a job on a cluster, show its progress and print its result
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// A .wasm file, a crate's folder to build, or an uploaded module's name or digest
    job: String,
    /// Which of a crate's programs to build
    #[arg(long, value_name = "NAME")]
    bin: Option<String>,
    /// A name for people to know the job by [default: the module's]
    #[arg(long)]
    name: Option<String>,
    /// Higher goes first [default: 0]
    #[arg(long, env = "WISK_PRIORITY", value_name = "N", allow_negative_numbers = true)]
    priority: Option<i32>,
    /// How often the job may start, if its worker is lost [default: 3]
    #[arg(long, env = "WISK_MAX_ATTEMPTS", value_name = "N")]
    max_attempts: Option<u32>,
    /// A label to find the job by; may be repeated
    #[arg(long = "label", value_name = "KEY=VALUE", value_parser = key_value)]
    labels: Vec<(String, String)>,
    #[command(flatten)]
    options: JobFlags,
    /// The job's arguments
    #[arg(last = true)]
    args: Vec<String>,
    #[command(flatten)]
    start: StartFlags,
}

/// Run a job that has ended again, as a new job with the same options and seed
#[derive(clap::Args)]
pub struct RetryArgs {
    id: i64,
    #[command(flatten)]
    start: StartFlags,
}

#[derive(clap::Args)]
struct StartFlags {
    /// Prints the job's id and returns at once
    #[arg(long, short)]
    detach: bool,
    /// Starts no second job if one was submitted with this key
    #[arg(long, value_name = "KEY")]
    idempotency_key: Option<String>,
    #[command(flatten)]
    show: ShowFlags,
    #[command(flatten)]
    client: ClientFlags,
}

pub fn run(args: Args) -> anyhow::Result<()> {
    let client = args.start.client.connect()?;
    let (env, files) = (args.options.inputs.env()?, args.options.inputs.read_files()?);
    let path = Path::new(&args.job);
    let is_local = path.is_file()
        || path.join("Cargo.toml").exists()
        || args.job.contains('/')
        || args.job.starts_with('.')
        || args.job.ends_with(".wasm");
    let local = is_local.then(|| job_source::load(path, args.bin.as_deref())).transpose()?;
    runtime::block_on(async {
        let (module, module_name) = match local {
            Some(module) => (client.upload(module.wasm, None).await?.digest, Some(module.name)),
            None => (args.job, None),
        };
        let job = NewJob {
            module,
            args: args.args,
            env,
            files: files
                .into_iter()
                .map(|(name, bytes)| (name, BASE64_STANDARD.encode(bytes)))
                .collect(),
            name: args.name.or(module_name),
            priority: args.priority,
            timeout_secs: args.options.timeout,
            memory_mb: args.options.memory,
            parallelism: args.options.parallelism,
            max_attempts: args.max_attempts,
            seed: args.options.seed,
            profile: args.options.profile,
            labels: args.labels.into_iter().collect(),
        };
        args.start.start(&client, client.post("jobs").json(&job)).await
    })
}

pub fn retry(RetryArgs { id, start }: RetryArgs) -> anyhow::Result<()> {
    let client = start.client.connect()?;
    runtime::block_on(start.start(&client, client.post(&format!("jobs/{id}/retry"))))
}

impl StartFlags {
    async fn start(&self, client: &Client, request: RequestBuilder) -> anyhow::Result<()> {
        // With a key, the request takes effect once, however often it is sent.
        let random_key = || format!("{:032x}", rand::random::<u128>());
        let key = self.idempotency_key.clone().unwrap_or_else(random_key);
        let submit = client.json::<Job>(request.header("idempotency-key", key));
        if self.detach {
            let id = submit.await?.id;
            return terminal::stdout(|out| writeln!(out, "{id}"));
        }

        let mut signals = StopSignals::listen()?;
        let interrupted = tokio::sync::Notify::new();
        // A first interrupt waits for the job's id, or the job would run on with nobody knowing.
        let run = async {
            let job = submit.await?;
            let id = job.id;
            if !self.show.quiet {
                terminal::note(&format!("job {id}: {}/#/jobs/{id}", client.address()));
            }
            let ended = tokio::select! {
                ended = client.follow(job, self.show.quiet) => ended,
                () = interrupted.notified() => client.cancel(id).await,
            };
            let ended =
                ended.with_context(|| format!("job {id} may still run: `wisk wait {id}`"))?;
            client.print_result(&ended, &self.show.rows).await
        };
        let interrupts = async {
            signals.next().await;
            terminal::note("cancelling the job; interrupt again to stop waiting for that");
            interrupted.notify_one();
            signals.next().await;
        };
        tokio::select! {
            result = run => result,
            () = interrupts => bail!("interrupted twice; `wisk jobs` shows whether the job has stopped"),
        }
    }
}
