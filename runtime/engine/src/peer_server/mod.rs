//! Answers other engines: runs their drivers' tasks, and serves modules, snapshots and blocks.

mod blocks;

use std::sync::Arc;

use bytes::Bytes;
use parking_lot::Mutex;
use wisk_abi::{Fault, FaultCode};

use blocks::{copy_blocks, read_batch, read_piece};

use crate::AttemptId;
use crate::attempt::{Attempt, AttemptParts};
use crate::attempt_registry::{AttemptRegistry, RegisteredAttempt, RemoteDriver};
use crate::cancellation::{CancelOnDrop, CancelToken};
use crate::executor::LocalExecutor;
use crate::fault::internal;
use crate::log::JobLog;
use crate::peer::relay::{LogAck, RelayedOutput};
use crate::peer::wire::{
    self, AttemptRegistered, CopyBlocks, EndAttempt, Envelope, FetchBlocks, FreeBlocks, GetBlock,
    GetChunks, GetFile, GetLocations, GetManifest, GetModule, LaunchTask, Payload, PeerMessage,
    PeerRequest, Ping, Pong, RegisterAttempt,
};
use crate::peer::{PeerClient, RPC_TIMEOUT, ShuffleLocations};
use crate::sandbox::Snapshot;
use crate::task::{TaskCompletion, TaskDescription};
use crate::worker_env::WorkerEnv;

impl RemoteDriver {
    async fn locations(&self, number: u64) -> Result<Arc<ShuffleLocations>, Fault> {
        let fetch = async {
            let reply =
                tokio::time::timeout(RPC_TIMEOUT, self.peer.call(GetLocations(number))).await;
            reply.unwrap_or_else(|_| Err(self.peer.unreachable("it does not answer")))
        };
        self.locations.get(number, fetch).await
    }
}

impl RegisteredAttempt {
    fn remote_driver(&self) -> Result<&RemoteDriver, Fault> {
        self.driver.as_deref().ok_or_else(|| attempt_over_fault(self.attempt.id()))
    }

    /// The log text and samples that the driver may not have received yet.
    fn take_output_for_driver(&self, received: LogAck) -> Result<RelayedOutput, Fault> {
        let mut log = self.remote_driver()?.log.lock();
        log.acknowledge(received);
        log.push(self.attempt.job.log.lock().take_all());
        let stacks = self.attempt.job.profiler.as_ref().map(|it| it.profile.lock().take_all());
        Ok(RelayedOutput { log: log.clone(), stacks: stacks.unwrap_or_default() })
    }
}

pub(crate) async fn serve(
    worker: &Arc<WorkerEnv>,
    attempts: &Arc<AttemptRegistry>,
    request: &[u8],
) -> Bytes {
    let answer = async { answer(worker, attempts, wire::decode(request)?).await }.await;
    answer.or_else(|fault| wire::encode(&Err::<(), _>(fault))).unwrap_or_default()
}

async fn answer(
    worker: &Arc<WorkerEnv>,
    attempts: &Arc<AttemptRegistry>,
    envelope: Envelope,
) -> Result<Bytes, Fault> {
    let Envelope { to, attempt: id, request } = envelope;
    if to != worker.member.id {
        return Err(Fault::new(FaultCode::WorkerLost, format!("worker {to} is no longer there")));
    }
    let registered = || attempts.get(id).ok_or_else(|| attempt_over_fault(id));
    let (worker, attempts) = (Arc::clone(worker), Arc::clone(attempts));
    match request {
        PeerRequest::RegisterAttempt(request) => {
            let cancel_token = CancelOnDrop(CancelToken::default());
            let waiting = cancel_token.0.clone();
            reply_from_blocking_thread::<RegisterAttempt>(move || {
                register_attempt(&worker, &attempts, request, &waiting)
            })
            .await
        }
        PeerRequest::LaunchTask(LaunchTask { mut task, locations, received }) => {
            let registered = registered()?;
            if let Some(number) = locations {
                task.inputs.shuffles = registered.remote_driver()?.locations(number).await?;
            }
            let completion = run_task(worker, &registered, task).await?;
            reply::<LaunchTask>((completion, registered.take_output_for_driver(received)?))
        }
        PeerRequest::Ping(Ping(received)) => {
            let registered = registered()?;
            let (attempt, relayed) =
                (&registered.attempt, registered.take_output_for_driver(received)?);
            let (started, other_tasks) =
                (attempt.started.ages(), attempt.resources.other_jobs_task_count());
            reply::<Ping>(Pong { started, other_tasks, relayed })
        }
        PeerRequest::FreeBlocks(FreeBlocks(blocks)) => {
            let attempt = registered()?.attempt;
            let free = move || {
                attempt.blocks.free(&blocks);
                Ok(())
            };
            reply_from_blocking_thread::<FreeBlocks>(free).await
        }
        PeerRequest::EndAttempt(EndAttempt { retain_blocks }) => {
            let registered = registered()?;
            let end = move || {
                attempts.end_attempt(id, retain_blocks);
                registered.take_output_for_driver(LogAck::default())
            };
            reply_from_blocking_thread::<EndAttempt>(end).await
        }
        PeerRequest::GetModule(GetModule { compress }) => {
            let digest = registered()?.attempt.job.spec.module;
            let read = move || Ok(Payload::pack(worker.module_cache.wasm(digest)?, compress));
            reply_from_blocking_thread::<GetModule>(read).await
        }
        PeerRequest::GetFile(GetFile { name, compress }) => {
            let attempt = registered()?.attempt;
            let read = move || {
                let attachments =
                    attempt.job.attachments.as_ref().ok_or_else(|| internal("no files"))?;
                Ok(Payload::pack(attachments.read(&name)?, compress))
            };
            reply_from_blocking_thread::<GetFile>(read).await
        }
        PeerRequest::GetLocations(GetLocations(number)) => {
            let locations = registered()?.attempt.shuffle_locations.get(number);
            reply::<GetLocations>(
                locations.ok_or_else(|| Fault::new(FaultCode::Cancelled, "the stage is over"))?,
            )
        }
        PeerRequest::GetManifest(GetManifest { action }) => {
            let snapshot = snapshot_for_action(&registered()?.attempt, action)?;
            reply_from_blocking_thread::<GetManifest>(move || snapshot.manifest()).await
        }
        PeerRequest::GetChunks(GetChunks { action, indices, compress }) => {
            let snapshot = snapshot_for_action(&registered()?.attempt, action)?;
            reply_from_blocking_thread::<GetChunks>(move || {
                Ok(Payload::pack(snapshot.read(&indices)?, compress))
            })
            .await
        }
        PeerRequest::CopyBlocks(CopyBlocks { from, blocks }) => {
            let attempt = registered()?.attempt;
            let from = PeerClient::new(&worker, &from, id).ok_or_else(|| internal("no network"))?;
            reply_from_blocking_thread::<CopyBlocks>(move || {
                Ok(copy_blocks(&attempt, &from, &blocks))
            })
            .await
        }
        PeerRequest::GetBlock(request) => {
            let block = registered()?.attempt.blocks.get(request.block);
            let read = move || block.map(|block| read_piece(block, &request)).transpose();
            reply_from_blocking_thread::<GetBlock>(read).await
        }
        PeerRequest::FetchBlocks(fetch) => {
            let attempt = registered()?.attempt;
            reply_from_blocking_thread::<FetchBlocks>(move || read_batch(&attempt.blocks, &fetch))
                .await
        }
    }
}

fn reply<M: PeerMessage>(reply: M::Reply) -> Result<Bytes, Fault> {
    wire::encode(&Ok::<_, Fault>(reply))
}

/// Keeps slow work off the threads that serve HTTP.
async fn reply_from_blocking_thread<M: PeerMessage>(
    work: impl FnOnce() -> Result<M::Reply, Fault> + Send + 'static,
) -> Result<Bytes, Fault> {
    tokio::task::spawn_blocking(move || reply::<M>(work()?)).await.map_err(internal)?
}

fn attempt_over_fault(id: AttemptId) -> Fault {
    let message = format!("attempt {} of job {} is over on that worker", id.attempt, id.job);
    Fault::new(FaultCode::WorkerLost, message)
}

fn snapshot_for_action(attempt: &Attempt, action: u32) -> Result<Arc<Snapshot>, Fault> {
    let latest = attempt.snapshot.lock().clone().filter(|(latest, _)| *latest == action);
    latest
        .map(|(_, snapshot)| snapshot)
        .ok_or_else(|| Fault::new(FaultCode::Cancelled, "the action is over"))
}

/// Returns only once the module is compiled, so that no task waits here while the driver's worker
/// could run it.
fn register_attempt(
    worker: &WorkerEnv,
    attempts: &AttemptRegistry,
    request: RegisterAttempt,
    cancel_token: &CancelToken,
) -> Result<AttemptRegistered, Fault> {
    let RegisterAttempt { spec, info, driver, earlier_blocks } = request;
    let driver = PeerClient::new(worker, &driver, spec.id).ok_or_else(|| internal("no network"))?;
    // A driver registers again only after it has counted this worker as lost, with all its blocks.
    attempts.end_attempt(spec.id, false);
    let resources = worker.resources.add_remote_job(&spec, info.memory_bytes).ok_or_else(|| {
        Fault::new(FaultCode::OutOfMemory, "the worker has no room for the job's tasks")
    })?;
    let compress = driver.is_other_machine();
    let fetch_module = || driver.start(GetModule { compress }).wait(cancel_token)?.unpack();
    let module = worker.module_cache.get(spec.variant(), &resources, cancel_token, fetch_module)?;
    let log = Arc::new(Mutex::new(JobLog::new(&worker.limits)));
    let parts = AttemptParts {
        spec: *spec,
        info,
        module,
        resources,
        cancel_token: CancelToken::default(),
        log,
        profile: Arc::default(),
    };
    let fetch_file = |name: &str| {
        driver.start(GetFile { name: name.to_owned(), compress }).wait(cancel_token)?.unpack()
    };
    let attempt = Attempt::new(worker, parts, fetch_file, |id| attempts.take_over_blocks(id))?;
    cancel_token.check()?;
    let other_tasks = attempt.resources.other_jobs_task_count();
    let earlier_blocks = attempt.blocks.retain_only(&earlier_blocks);
    let (log, locations, snapshot_fetch_lock) = Default::default();
    let driver = RemoteDriver { peer: driver, log, locations, snapshot_fetch_lock };
    attempts.register(RegisteredAttempt { attempt, driver: Some(Arc::new(driver)) });
    Ok(AttemptRegistered { other_tasks, earlier_blocks })
}

/// If the driver hangs up, this future is dropped and the task stops.
async fn run_task(
    worker: Arc<WorkerEnv>,
    registered: &RegisteredAttempt,
    task: TaskDescription,
) -> Result<TaskCompletion, Fault> {
    let attempt = &registered.attempt;
    let snapshot = get_or_fetch_snapshot(registered, task.action).await?;
    let cancel_token = CancelOnDrop(attempt.cancel_token.child());
    let (sender, completion) = futures::channel::oneshot::channel();
    let executor = LocalExecutor { worker, attempt: Arc::clone(attempt) };
    executor.run(
        task,
        snapshot,
        cancel_token.0.clone(),
        Box::new(move |completion| _ = sender.send(completion)),
    );
    match (completion.await, attempt.cancel_token.check()) {
        (Ok(completion), Ok(())) => Ok(completion),
        _ => Err(attempt_over_fault(attempt.id())),
    }
}

/// The first of an action's tasks fetches the snapshot for all. The fetch goes on if that task is
/// cancelled.
async fn get_or_fetch_snapshot(
    registered: &RegisteredAttempt,
    action: u32,
) -> Result<Arc<Snapshot>, Fault> {
    let driver = registered.remote_driver()?;
    let fetch_guard = Arc::clone(&driver.snapshot_fetch_lock).lock_owned().await;
    if let Ok(snapshot) = snapshot_for_action(&registered.attempt, action) {
        return Ok(snapshot);
    }
    let (attempt, driver) = (Arc::clone(&registered.attempt), driver.peer.clone());
    let fetch = move || {
        let _fetch_guard = fetch_guard;
        fetch_snapshot(&attempt, &driver, action)
    };
    tokio::task::spawn_blocking(fetch).await.map_err(internal)?
}

fn fetch_snapshot(
    attempt: &Attempt,
    driver: &PeerClient,
    action: u32,
) -> Result<Arc<Snapshot>, Fault> {
    let manifest = driver.start(GetManifest { action }).wait(&attempt.cancel_token)?;
    let previous = attempt.snapshot.lock().clone().map(|(_, snapshot)| snapshot);
    let create = |bytes| attempt.snapshot_file(bytes);
    let snapshot =
        Arc::new(Snapshot::assemble(manifest, previous.as_deref(), create, |indices| {
            let request = GetChunks {
                action,
                indices: indices.to_vec(),
                compress: driver.is_other_machine(),
            };
            driver.start(request).wait(&attempt.cancel_token)?.unpack()
        })?);
    *attempt.snapshot.lock() = Some((action, Arc::clone(&snapshot)));
    Ok(snapshot)
}
