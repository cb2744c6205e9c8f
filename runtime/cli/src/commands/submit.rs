//! `wisk submit` and `wisk retry`, which both start a job and follow it.

use anyhow::{Context, bail};
use chrono::{DateTime, Utc};
use reqwest::RequestBuilder;
use wisk_service::wire::{Job, JobChanges, NewJob};

use crate::client::{ApiClient, ClientFlags, DisplayFlags};
use crate::job_request::{ModuleFlags, RequestFlags, UploadedModule};
use crate::runtime::{self, StopSignals};
use crate::{terminal, units};

const EXAMPLES: &str = "\
Ctrl-C cancels the job. Examples:
  wisk submit . -- books/                     build the crate in this folder, upload it and run it
  wisk submit --detach job.wasm               print the job's id and return
  wisk submit --label team=search wordcount   run a module named with `wisk modules put`";

const RETRY_EXAMPLES: &str = "\
Variables, files, secrets and labels are added to the first job's. Arguments replace its own. Examples:
  wisk retry 42 --memory 2048
  wisk retry 42 --module nightly      with the module that has this name now";

/// Run a job on a cluster, show its progress and print its result
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    #[command(flatten)]
    module: ModuleFlags,
    #[command(flatten)]
    request: RequestFlags,
    #[command(flatten)]
    start: StartFlags,
}

/// Run a job that has ended again, as a new job with the same options and seed, except for those given
#[derive(clap::Args)]
#[command(after_help = RETRY_EXAMPLES, mut_args = RequestFlags::without_default)]
pub struct RetryArgs {
    id: i64,
    /// Another uploaded module to run
    #[arg(long, value_name = "NAME|DIGEST")]
    module: Option<String>,
    #[command(flatten)]
    request: RequestFlags,
    #[command(flatten)]
    start: StartFlags,
}

#[derive(clap::Args)]
struct StartFlags {
    /// Keeps the job queued until then: '2026-03-01 02:30' on this machine's clock, or RFC 3339
    #[arg(long, value_name = "TIME", value_parser = units::parse_timestamp)]
    start_at: Option<DateTime<Utc>>,
    /// Prints the job's id and returns at once
    #[arg(long, short)]
    detach: bool,
    /// Starts no second job if one was submitted with this key
    #[arg(long, value_name = "KEY")]
    idempotency_key: Option<String>,
    #[command(flatten)]
    show: DisplayFlags,
    #[command(flatten)]
    client: ClientFlags,
}

pub fn run(Args { module, request, start }: Args) -> anyhow::Result<()> {
    let (client, job) = (start.client.connect()?, request.into_job()?);
    let UploadedModule { reference, program } = module.upload(&client, start.show.quiet)?;
    let job =
        NewJob { module: reference, name: job.name.or(program), start_at: start.start_at, ..job };
    runtime::block_on(start.start(&client, client.post("jobs").json(&job)))
}

pub fn retry(RetryArgs { id, module, request, start }: RetryArgs) -> anyhow::Result<()> {
    let client = start.client.connect()?;
    let changes = JobChanges { module, start_at: start.start_at, ..request.into_changes()? };
    let request = client.post(&format!("jobs/{id}/retry")).json(&changes);
    runtime::block_on(start.start(&client, request))
}

impl StartFlags {
    async fn start(&self, client: &ApiClient, request: RequestBuilder) -> anyhow::Result<()> {
        // With a key, the request takes effect once, however often it is sent.
        let random_key = || format!("{:032x}", rand::random::<u128>());
        let key = self.idempotency_key.clone().unwrap_or_else(random_key);
        let submit = client.json::<Job>(request.header("idempotency-key", key));
        if self.detach {
            let id = submit.await?.id;
            return terminal::write_stdout(|out| writeln!(out, "{id}"));
        }

        let mut signals = StopSignals::listen()?;
        let interrupted = tokio::sync::Notify::new();
        // The first interrupt waits for the job's id. Otherwise the job could run on without being
        // cancelled.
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
