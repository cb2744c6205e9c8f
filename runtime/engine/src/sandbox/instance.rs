//! Instantiates a module from a snapshot, and runs it to its end.

use std::any::Any;
use std::sync::Arc;

use wasmtime::{Global, Instance, Store};
use wisk_abi::{Fault, TASK_EXPORT};

use super::interrupt::InterruptGuard;
use super::mapping::PollPage;
use super::replay::DriverReplay;
use super::sampler::TaskSampler;
use super::wasi::WasiState;
use super::{CompiledModule, HostState, Sandbox, SandboxRole, Snapshot, StreamTable, failure};
use crate::fault::{internal, io};
use crate::journal::Journal;

pub(crate) const MAIN_EXPORT: &str = "_start";

pub(crate) enum EntryPoint<'a> {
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

/// How a sandbox ended.
pub(crate) struct SandboxExit<R> {
    pub role: R,
    pub result: Result<(), Fault>,
    pub input_bytes: u64,
}

impl Sandbox {
    pub fn run<R: SandboxRole>(
        self,
        module: &CompiledModule,
        role: R,
        entry: EntryPoint,
    ) -> Result<SandboxExit<R>, Fault> {
        let job = Arc::clone(&self.job);
        let tenant = job.spec.tenant.as_deref();
        let (snapshot, wasi, replay) = match &entry {
            EntryPoint::Main { journal } => {
                let clock = journal
                    .as_ref()
                    .map_or(0, |it| it.elapsed_in_earlier_attempts().as_nanos() as u64);
                (&module.initial, WasiState::new(clock, 0), journal.clone().map(DriverReplay::new))
            }
            &EntryPoint::Task { snapshot, .. } => {
                (snapshot, WasiState::new(snapshot.clock_now(), snapshot.descriptors_in_use), None)
            }
        };
        let sampler = match (&job.profiler, &entry) {
            (Some(profiler), &EntryPoint::Task { stage, shuffle, .. }) => {
                Some(TaskSampler::new(profiler, &self.interrupt, stage, shuffle))
            }
            _ => None,
        };
        if !self.limiter.try_grow_guest(snapshot.memory_bytes) {
            return Err(self.limiter.out_of_memory());
        }
        let memory =
            job.memory_pool.take(snapshot, tenant).map_err(io("map a sandbox's memory"))?;
        let host = HostState {
            role: Box::new(role),
            memory: None,
            globals: Vec::new(),
            streams: StreamTable::new(&self.limiter, self.job.limits.streams),
            wasi,
            sampler,
            replay,
            reply: Vec::new(),
            last_fault_returned: None,
            was_refused_memory: false,
            input_bytes: 0,
            sandbox: self,
        };
        let poll_page = memory.poll_page();
        let ((host, result), memory) = memory.lend_to_instance(|| {
            let mut store = Store::new(module.engine(), host);
            store.limiter(|host| host);
            let restored = restore(&mut store, module, snapshot, poll_page);
            let result = restored.and_then(|(instance, attached)| {
                let ran = call_entry_point(&mut store, instance, &entry);
                if let (Some(sampler), Err(error)) = (&mut store.data_mut().sampler, &ran) {
                    sampler.sample_at_trap(error);
                }
                failure::classify_exit(
                    &mut store,
                    ran,
                    attached.cancel_reason(),
                    matches!(entry, EntryPoint::Main { .. }),
                )
            });
            (store.into_data(), result)
        });
        if let Some(memory) = memory {
            job.memory_pool.put_back(memory, snapshot, tenant);
        }
        let flushed = host.wasi.console.lock().flush(&job);
        host.sampler.into_iter().for_each(TaskSampler::finish);
        let role: Box<dyn Any> = host.role;
        let role = *role.downcast().map_err(|_| internal("a sandbox changed its role"))?;
        Ok(SandboxExit { role, result: result.and(flushed), input_bytes: host.input_bytes })
    }
}

fn restore(
    store: &mut Store<HostState>,
    module: &CompiledModule,
    snapshot: &Snapshot,
    poll_page: PollPage,
) -> Result<(Instance, InterruptGuard), Fault> {
    let Sandbox { interrupt, limiter, .. } = &store.data().sandbox;
    let (interrupt, cancel_token) = (Arc::clone(interrupt), limiter.cancel_token.clone());
    let attached = interrupt.attach(store, poll_page, cancel_token)?;
    let instance = module.instantiate(store).map_err(|error| {
        failure::from_instantiation_error(&error).unwrap_or_else(|| io("start a sandbox")(error))
    })?;
    let mut export = |index| instance.get_module_export(&mut *store, index);
    let memory = export(&module.memory).and_then(|export| export.into_memory());
    let memory = memory.ok_or_else(|| internal("the module's memory is not exported"))?;
    let globals: Vec<Global> =
        module.globals.iter().filter_map(|index| export(index)?.into_global()).collect();

    snapshot.restore(store, memory, &globals)?;
    let host = store.data_mut();
    (host.memory, host.globals) = (Some(memory), globals);
    Ok((instance, attached))
}

fn call_entry_point(
    store: &mut Store<HostState>,
    instance: Instance,
    entry: &EntryPoint,
) -> wasmtime::Result<()> {
    match *entry {
        EntryPoint::Main { .. } => {
            instance.get_typed_func(&mut *store, MAIN_EXPORT)?.call(store, ())
        }
        EntryPoint::Task { shuffle, partition, .. } => {
            let cancel_token = store.data().sandbox.limiter.cancel_token.clone();
            let task = instance.get_typed_func(&mut *store, TASK_EXPORT);
            let task = task.map_err(|_| {
                cancel_token.cancel_for_abi_misuse(format!("it exports no `{TASK_EXPORT}`"))
            })?;
            task.call(store, (shuffle, partition))
        }
    }
}
