//! Answers other engines: runs their drivers' tasks, and serves modules, snapshots and blocks.

use std::sync::Arc;

use bytes::Bytes;
use parking_lot::Mutex;
use wisk_abi::{Fault, FaultCode};

use super::block_copy::{BlockPiece, copy_blocks};
use super::client::PATIENCE;
use super::relay::{Received, Relayed, Unconfirmed};
use super::shuffle_locations::{CachedLocations, Locations};
use super::wire::{
    self, End, Envelope, Free, GetBlock, GetChunks, GetFile, GetLocations, GetManifest, GetModule,
    Launch, Message, Ping, Pong, Request,
};
use super::{CopyBlocks, Enlist, Enlisted, Fetch, Payload, Peer};
use crate::AttemptId;
use crate::attempt::{Attempt, AttemptParts};
use crate::engine::Worker;
use crate::executor::{Batch, LocalExecutor, Report, Task};
use crate::fault::internal;
use crate::log::Log;
use crate::sandbox::Snapshot;
use crate::stop::{CancelOnDrop, Stop};

/// An attempt that has tasks or blocks on this worker.
#[derive(Clone)]
pub(crate) struct Hosted {
    pub attempt: Arc<Attempt>,
    /// Absent if the driver is here.
    pub driver: Option<Arc<RemoteDriver>>,
}

pub(crate) struct RemoteDriver {
    peer: Peer,
    log: Mutex<Unconfirmed>,
    locations: CachedLocations,
    /// Held while a snapshot is fetched. The tasks that wait for it hold no thread: two workers
    /// whose threads all waited could not serve each other.
    fetching: Arc<futures::lock::Mutex<()>>,
}

impl RemoteDriver {
    async fn locations(&self, number: u64) -> Result<Arc<Locations>, Fault> {
        let fetch = async {
            let reply = tokio::time::timeout(PATIENCE, self.peer.call(GetLocations(number))).await;
            reply.unwrap_or_else(|_| Err(self.peer.unreachable("it does not answer")))
        };
        self.locations.get(number, fetch).await
    }
}

impl Hosted {
    fn remote_driver(&self) -> Result<&RemoteDriver, Fault> {
        self.driver.as_deref().ok_or_else(|| over(self.attempt.spec.id))
    }

    /// What tasks have logged and sampled that the driver may lack.
    fn relayed(&self, received: Received) -> Result<Relayed, Fault> {
        let mut log = self.remote_driver()?.log.lock();
        log.confirm(received);
        log.push(self.attempt.log.lock().take_all());
        let stacks = self.attempt.profiler.as_ref().map(|it| it.profile.lock().take_all());
        Ok(Relayed { log: log.clone(), stacks: stacks.unwrap_or_default() })
    }
}

pub(crate) async fn serve(worker: &Arc<Worker>, request: &[u8]) -> Bytes {
    let answer = async { answer(worker, wire::decode(request)?).await }.await;
    answer.or_else(|fault| wire::encode(&Err::<(), _>(fault))).unwrap_or_default()
}

async fn answer(worker: &Arc<Worker>, envelope: Envelope) -> Result<Bytes, Fault> {
    let Envelope { to, attempt: id, request } = envelope;
    if to != worker.member.id {
        return Err(Fault::new(FaultCode::WorkerLost, format!("worker {to} is no longer there")));
    }
    let hosted = || worker.hosted(id).ok_or_else(|| over(id));
    let worker = Arc::clone(worker);
    match request {
        Request::Enlist(request) => {
            let stop = CancelOnDrop(Stop::default());
            let waiting = stop.0.clone();
            blocking::<Enlist>(move || enlist(&worker, request, &waiting)).await
        }
        Request::Launch(Launch { mut task, locations, received }) => {
            let hosted = hosted()?;
            if let Some(number) = locations {
                task.inputs.shuffles = hosted.remote_driver()?.locations(number).await?;
            }
            let report = run(worker, &hosted, task).await?;
            reply::<Launch>((report, hosted.relayed(received)?))
        }
        Request::Ping(Ping(received)) => {
            let hosted = hosted()?;
            let (attempt, relayed) = (&hosted.attempt, hosted.relayed(received)?);
            let (started, other_tasks) =
                (attempt.started.ages(), attempt.resources.tasks_of_others());
            reply::<Ping>(Pong { started, other_tasks, relayed })
        }
        Request::Free(Free(blocks)) => {
            let attempt = hosted()?.attempt;
            let free = move || {
                attempt.blocks.free(&blocks);
                Ok(())
            };
            blocking::<Free>(free).await
        }
        Request::End(End { retain_blocks }) => {
            let hosted = hosted()?;
            let end = move || {
                worker.end_attempt(id, retain_blocks);
                hosted.relayed(Received::default())
            };
            blocking::<End>(end).await
        }
        Request::GetModule(GetModule { compress }) => {
            let digest = hosted()?.attempt.spec.module;
            let read = move || Ok(Payload::pack(worker.programs.wasm(digest)?, compress));
            blocking::<GetModule>(read).await
        }
        Request::GetFile(GetFile { name, compress }) => {
            let attempt = hosted()?.attempt;
            let read = move || {
                let attachments =
                    attempt.attachments.as_ref().ok_or_else(|| internal("no files"))?;
                Ok(Payload::pack(attachments.read(&name)?, compress))
            };
            blocking::<GetFile>(read).await
        }
        Request::GetLocations(GetLocations(number)) => {
            let locations = hosted()?.attempt.shuffle_locations.get(number);
            reply::<GetLocations>(
                locations.ok_or_else(|| Fault::new(FaultCode::Cancelled, "the stage is over"))?,
            )
        }
        Request::GetManifest(GetManifest { action }) => {
            let snapshot = snapshot_of(&hosted()?.attempt, action)?;
            blocking::<GetManifest>(move || snapshot.manifest()).await
        }
        Request::GetChunks(GetChunks { action, indices, compress }) => {
            let snapshot = snapshot_of(&hosted()?.attempt, action)?;
            blocking::<GetChunks>(move || Ok(Payload::pack(snapshot.read(&indices)?, compress)))
                .await
        }
        Request::CopyBlocks(CopyBlocks { from, blocks }) => {
            let attempt = hosted()?.attempt;
            let from = Peer::new(&worker, &from, id).ok_or_else(|| internal("no network"))?;
            blocking::<CopyBlocks>(move || Ok(copy_blocks(&attempt, &from, &blocks))).await
        }
        Request::GetBlock(request) => {
            let block = hosted()?.attempt.blocks.get(request.block);
            let read = move || block.map(|block| BlockPiece::read(block, &request)).transpose();
            blocking::<GetBlock>(read).await
        }
        Request::Fetch(fetch) => {
            let attempt = hosted()?.attempt;
            blocking::<Fetch>(move || Batch::gather(&attempt.blocks, &fetch)).await
        }
    }
}

fn reply<M: Message>(reply: M::Reply) -> Result<Bytes, Fault> {
    wire::encode(&Ok::<_, Fault>(reply))
}

/// Keeps slow work off the threads that serve HTTP.
async fn blocking<M: Message>(
    work: impl FnOnce() -> Result<M::Reply, Fault> + Send + 'static,
) -> Result<Bytes, Fault> {
    tokio::task::spawn_blocking(move || reply::<M>(work()?)).await.map_err(internal)?
}

fn over(id: AttemptId) -> Fault {
    let message = format!("attempt {} of job {} is over on that worker", id.attempt, id.job);
    Fault::new(FaultCode::WorkerLost, message)
}

fn snapshot_of(attempt: &Attempt, action: u32) -> Result<Arc<Snapshot>, Fault> {
    let latest = attempt.snapshot.lock().clone().filter(|(latest, _)| *latest == action);
    latest
        .map(|(_, snapshot)| snapshot)
        .ok_or_else(|| Fault::new(FaultCode::Cancelled, "the action is over"))
}

/// Answers once the module is compiled, so that no task waits here for what the driver could run.
fn enlist(worker: &Worker, request: Enlist, stop: &Stop) -> Result<Enlisted, Fault> {
    let Enlist { spec, info, driver, earlier_blocks } = request;
    let driver = Peer::new(worker, &driver, spec.id).ok_or_else(|| internal("no network"))?;
    // A driver asks again only after it has given this worker up, with all that it held.
    worker.end_attempt(spec.id, false);
    let resources = worker.resources.enlist(&spec, info.memory_bytes).ok_or_else(|| {
        Fault::new(FaultCode::OutOfMemory, "the worker has no room for the job's tasks")
    })?;
    let compress = driver.is_far();
    let fetch_module = || driver.start(GetModule { compress }).wait(stop)?.unpack();
    let program = worker.programs.get(spec.variant(), &resources, stop, fetch_module)?;
    let log = Arc::new(Mutex::new(Log::new(&worker.limits)));
    let parts = AttemptParts {
        spec: *spec,
        info,
        program,
        resources,
        stop: Stop::default(),
        log,
        profile: Arc::default(),
    };
    let attempt = Attempt::new(worker, parts, |name| {
        driver.start(GetFile { name: name.to_owned(), compress }).wait(stop)?.unpack()
    })?;
    stop.check()?;
    let other_tasks = attempt.resources.tasks_of_others();
    let earlier_blocks = attempt.blocks.keep_only(&earlier_blocks);
    let (log, locations, fetching) = Default::default();
    let driver = RemoteDriver { peer: driver, log, locations, fetching };
    worker.host(Hosted { attempt, driver: Some(Arc::new(driver)) });
    Ok(Enlisted { other_tasks, earlier_blocks })
}

/// If the driver hangs up, this future is dropped and the task stops.
async fn run(worker: Arc<Worker>, hosted: &Hosted, task: Task) -> Result<Report, Fault> {
    let attempt = &hosted.attempt;
    let snapshot = obtain_snapshot(hosted, task.action).await?;
    let stop = CancelOnDrop(attempt.stop.child());
    let (sender, report) = futures::channel::oneshot::channel();
    let executor = LocalExecutor { worker, attempt: Arc::clone(attempt) };
    executor.run(task, snapshot, stop.0.clone(), Box::new(move |report| _ = sender.send(report)));
    match (report.await, attempt.stop.check()) {
        (Ok(report), Ok(())) => Ok(report),
        _ => Err(over(attempt.spec.id)),
    }
}

/// The first of an action's tasks fetches it for all, and goes on even if that task is cancelled.
async fn obtain_snapshot(hosted: &Hosted, action: u32) -> Result<Arc<Snapshot>, Fault> {
    let driver = hosted.remote_driver()?;
    let turn = Arc::clone(&driver.fetching).lock_owned().await;
    if let Ok(snapshot) = snapshot_of(&hosted.attempt, action) {
        return Ok(snapshot);
    }
    let (attempt, driver) = (Arc::clone(&hosted.attempt), driver.peer.clone());
    let fetch = move || {
        let _turn = turn;
        fetch_snapshot(&attempt, &driver, action)
    };
    tokio::task::spawn_blocking(fetch).await.map_err(internal)?
}

fn fetch_snapshot(attempt: &Attempt, driver: &Peer, action: u32) -> Result<Arc<Snapshot>, Fault> {
    let manifest = driver.start(GetManifest { action }).wait(&attempt.stop)?;
    let previous = attempt.snapshot.lock().clone().map(|(_, snapshot)| snapshot);
    let create = |bytes| attempt.snapshot_file(bytes);
    let snapshot =
        Arc::new(Snapshot::assemble(manifest, previous.as_deref(), create, |indices| {
            let request =
                GetChunks { action, indices: indices.to_vec(), compress: driver.is_far() };
            driver.start(request).wait(&attempt.stop)?.unpack()
        })?);
    *attempt.snapshot.lock() = Some((action, Arc::clone(&snapshot)));
    Ok(snapshot)
}
