//! One run of guest code, a driver's or a task's, in a fresh wasmtime instance.

mod abi;
mod allowance;
mod console;
mod failure;
pub(crate) mod imports;
mod interrupt;
#[allow(unsafe_code)]
mod mapping;
mod memory;
mod page_map;
mod replay;
mod runtime;
mod sample_clock;
mod sampler;
mod snapshot;
mod spares;
mod streams;
mod wasi;

use std::any::Any;
use std::sync::Arc;

use serde_json::Value;
use wasmtime::{Global, Instance, Memory, Store};
use wisk_abi::{Fault, Request, StreamId, TASK_EXPORT};
use wisk_data::Access;

pub(crate) use allowance::Allowance;
pub use failure::is_library_function;
use interrupt::Attached;
pub(crate) use interrupt::Interrupt;
use mapping::PollPage;
pub use mapping::check_address_space;
use replay::Replay;
pub(crate) use runtime::{FEATURES, Program, Runtime, thread_stack_bytes, wasm_engine};
pub(crate) use sample_clock::MOST_TICKS;
use sampler::Sampler;
pub(crate) use sampler::{CLOCK_IMPORT, PROFILER_MODULE, Profiler, SAMPLE_IMPORT, SamplePoint};
pub(crate) use snapshot::{Image, Manifest, Snapshot, SnapshotFile};
pub(crate) use spares::SpareMemories;
pub(crate) use streams::{Stream, Streams};
use wasi::Wasi;

use crate::attempt::Attempt;
use crate::fault::{internal, io};
use crate::journal::Journal;

pub(crate) const MAIN_EXPORT: &str = "_start";

/// What differs between a driver's sandbox and a task's.
pub(crate) trait Role: Any + Send {
    /// A fault goes back to the guest, unless the sandbox's stop has been raised.
    fn request(&mut self, request: Request, call: Call) -> Result<Value, Fault>;

    /// A frame for a stream that the guest did not open.
    fn write(&mut self, stream: StreamId, channel: u32, frame: &[u8]) -> Result<(), Fault>;
}

/// What comes with a request.
pub(crate) struct Call<'a> {
    pub body: &'a [u8],
    pub streams: &'a mut Streams,
    /// Its globals are filled in only for [`Request::RunAction`].
    pub image: Image<'a>,
}

pub(crate) enum Entry<'a> {
    /// `wisk run` keeps no journal.
    Main {
        journal: Option<Arc<Journal>>,
    },
    Task {
        snapshot: &'a Snapshot,
        stage: u32,
        shuffle: u32,
        partition: u32,
    },
}

pub(crate) struct Sandbox {
    pub attempt: Arc<Attempt>,
    pub allowance: Arc<Allowance>,
    pub interrupt: Arc<Interrupt>,
    pub access: Access,
    /// With the job's seed, decides the random bytes.
    pub random_stream: [u32; 3],
}

/// The host's side of a running instance.
pub(crate) struct Guest {
    sandbox: Sandbox,
    role: Box<dyn Role>,
    memory: Option<Memory>,
    globals: Vec<Global>,
    streams: Streams,
    wasi: Wasi,
    /// Only a task of a job that is profiled has one.
    sampler: Option<Sampler>,
    /// Only a driver that has a journal has one.
    replay: Option<Replay>,
    /// What `reply` copies out.
    reply: Vec<u8>,
    /// The last fault that the guest was told of, and may die of.
    last_answered: Option<Fault>,
    was_refused_memory: bool,
    input_bytes: u64,
}

/// How a sandbox ended.
pub(crate) struct Exit<R> {
    pub role: R,
    pub result: Result<(), Fault>,
    pub input_bytes: u64,
}

impl Sandbox {
    pub fn run<R: Role>(self, role: R, entry: Entry) -> Result<Exit<R>, Fault> {
        let attempt = Arc::clone(&self.attempt);
        let (program, tenant) = (&attempt.program, attempt.spec.tenant.as_deref());
        let (snapshot, wasi, replay) = match &entry {
            Entry::Main { journal } => {
                let clock = journal.as_ref().map_or(0, |it| it.earlier_time().as_nanos() as u64);
                (&program.initial, Wasi::new(clock, 0), journal.clone().map(Replay::new))
            }
            &Entry::Task { snapshot, .. } => {
                (snapshot, Wasi::new(snapshot.clock_now(), snapshot.descriptors_in_use), None)
            }
        };
        let sampler = match (&attempt.profiler, &entry) {
            (Some(profiler), &Entry::Task { stage, shuffle, .. }) => {
                Some(Sampler::new(profiler, &self.interrupt, stage, shuffle))
            }
            _ => None,
        };
        if !self.allowance.grow_guest(snapshot.memory_bytes) {
            return Err(self.allowance.exhausted());
        }
        let memory = attempt.spares.take(snapshot, tenant).map_err(io("map a sandbox's memory"))?;
        let guest = Guest {
            role: Box::new(role),
            memory: None,
            globals: Vec::new(),
            streams: Streams::new(&self.allowance, self.attempt.limits.streams),
            wasi,
            sampler,
            replay,
            reply: Vec::new(),
            last_answered: None,
            was_refused_memory: false,
            input_bytes: 0,
            sandbox: self,
        };
        let poll_page = memory.poll_page();
        let ((guest, result), memory) = memory.use_in(|| {
            let mut store = Store::new(program.engine(), guest);
            store.limiter(|guest| guest);
            let restored = restore(&mut store, program, snapshot, poll_page);
            let result = restored.and_then(|(instance, attached)| {
                let ran = enter(&mut store, instance, &entry);
                if let (Some(sampler), Err(error)) = (&mut store.data_mut().sampler, &ran) {
                    sampler.note_error(error);
                }
                failure::explain(
                    &mut store,
                    ran,
                    attached.stopped_by(),
                    matches!(entry, Entry::Main { .. }),
                )
            });
            (store.into_data(), result)
        });
        if let Some(memory) = memory {
            attempt.spares.keep(memory, snapshot, tenant);
        }
        let flushed = guest.wasi.console.lock().flush(&attempt);
        guest.sampler.into_iter().for_each(Sampler::finish);
        let role: Box<dyn Any> = guest.role;
        let role = *role.downcast().map_err(|_| internal("a sandbox changed its role"))?;
        Ok(Exit { role, result: result.and(flushed), input_bytes: guest.input_bytes })
    }
}

fn restore(
    store: &mut Store<Guest>,
    program: &Program,
    snapshot: &Snapshot,
    poll_page: PollPage,
) -> Result<(Instance, Attached), Fault> {
    let Sandbox { interrupt, allowance, .. } = &store.data().sandbox;
    let (interrupt, stop) = (Arc::clone(interrupt), allowance.stop.clone());
    let attached = interrupt.attach(store, poll_page, stop)?;
    let instance = program.instantiate(store).map_err(|error| {
        failure::of_instantiation(&error).unwrap_or_else(|| io("start a sandbox")(error))
    })?;
    let mut export = |index| instance.get_module_export(&mut *store, index);
    let memory = export(&program.memory).and_then(|export| export.into_memory());
    let memory = memory.ok_or_else(|| internal("the module's memory is not exported"))?;
    let globals: Vec<Global> =
        program.globals.iter().filter_map(|index| export(index)?.into_global()).collect();

    snapshot.restore(store, memory, &globals)?;
    let guest = store.data_mut();
    (guest.memory, guest.globals) = (Some(memory), globals);
    Ok((instance, attached))
}

fn enter(store: &mut Store<Guest>, instance: Instance, entry: &Entry) -> wasmtime::Result<()> {
    match *entry {
        Entry::Main { .. } => instance.get_typed_func(&mut *store, MAIN_EXPORT)?.call(store, ()),
        Entry::Task { shuffle, partition, .. } => {
            let stop = store.data().sandbox.allowance.stop.clone();
            let task = instance.get_typed_func(&mut *store, TASK_EXPORT);
            let task = task.map_err(|_| stop.misuse(format!("it exports no `{TASK_EXPORT}`")))?;
            task.call(store, (shuffle, partition))
        }
    }
}

impl Guest {
    /// The guest's memory, beside its host's state.
    fn split<'a>(
        caller: &'a mut wasmtime::Caller<Self>,
    ) -> Result<(&'a mut [u8], &'a mut Self), Fault> {
        let memory = caller.data().memory.ok_or_else(|| internal("a guest ran with no memory"))?;
        Ok(memory.data_and_store_mut(caller))
    }
}

/// The bytes at a guest's pointer, if they all lie within its memory.
fn span(memory: &[u8], pointer: u32, len: u32) -> Option<std::ops::Range<usize>> {
    let end = (pointer as usize).checked_add(len as usize)?;
    (end <= memory.len()).then_some(pointer as usize..end)
}
