//! wasmtime's settings, and modules that are ready to be instantiated.

use std::num::NonZeroUsize;
use std::path::Path;
use std::sync::Arc;

use wasmparser::WasmFeatures;
use wasmtime::{
    Config, Engine, Extern, Instance, InstancePre, Linker, Module, ModuleExport, Store,
};
use wisk_abi::Fault;

use super::mapping::{self, HostMemoryCreator};
use super::sampler::PROFILER_MODULE;
use super::{HostState, Snapshot, imports};
use crate::Limits;
use crate::fault::{internal, io};
use crate::limits::mib_to_bytes;

/// No threads, and no second or 64-bit memory: a snapshot could not hold them.
pub(crate) const FEATURES: WasmFeatures = WasmFeatures::WASM2
    .difference(WasmFeatures::GC_TYPES)
    .union(WasmFeatures::TAIL_CALL)
    .union(WasmFeatures::EXTENDED_CONST)
    .union(WasmFeatures::RELAXED_SIMD)
    .union(WasmFeatures::WIDE_ARITHMETIC);

/// Stack for the host's own calls, on top of the deepest guest.
const HOST_STACK: usize = 4 << 20;

pub(crate) fn wasm_engine(limits: &Limits) -> Result<Engine, Fault> {
    let stack = mib_to_bytes(limits.stack_mb) as usize;
    let mut config = Config::new();
    config
        .wasm_features(WasmFeatures::all(), false)
        // Atomic reads are for the polls that a rewrite adds. A module may have none of its own.
        .wasm_features(FEATURES.union(WasmFeatures::THREADS), true)
        // These are for the profiler's clock. A module may not use them itself either.
        .wasm_features(WasmFeatures::MULTI_MEMORY | WasmFeatures::CUSTOM_PAGE_SIZES, true)
        .shared_memory(true)
        .wasm_branch_hinting(true)
        .relaxed_simd_deterministic(true)
        // A poll's fault has to arrive as a signal, on the guest's own thread.
        .macos_use_mach_ports(false)
        .max_wasm_stack(stack)
        .async_stack_size(stack + HOST_STACK)
        .wasm_backtrace_max_frames(NonZeroUsize::new(100))
        .native_unwind_info(false)
        .generate_address_map(false)
        // wasmtime's own pooled and copy-on-write memories would keep parts of a snapshot that was
        // mapped over them, for the next instance to see.
        .with_host_memory(Arc::new(HostMemoryCreator))
        .memory_reservation(mapping::CAPACITY as u64)
        .memory_guard_size(mapping::GUARD as u64)
        .memory_init_cow(false)
        .memory_may_move(false);
    Engine::new(&config).map_err(internal)
}

/// The stack size for threads that run guests. If a thread's stack ended before the guest's limit,
/// an overflow would abort the process.
pub(crate) fn thread_stack_bytes(limits: &Limits) -> usize {
    mib_to_bytes(limits.stack_mb) as usize + HOST_STACK
}

pub(crate) struct WasmRuntime {
    linker: Linker<HostState>,
}

/// A module that is ready to be instantiated.
pub(crate) struct CompiledModule {
    linked: LinkedModule,
    pub(super) memory: ModuleExport,
    /// The mutable globals. In a Rust module the first is the stack pointer.
    pub(super) globals: Vec<ModuleExport>,
    pub(super) initial: Snapshot,
}

enum LinkedModule {
    Complete(InstancePre<HostState>),
    /// A module with sample points imports the clock of whichever attempt runs it.
    NeedsClock(Module, Linker<HostState>),
}

impl CompiledModule {
    pub fn engine(&self) -> &Engine {
        match &self.linked {
            LinkedModule::Complete(instances) => instances.module().engine(),
            LinkedModule::NeedsClock(module, _) => module.engine(),
        }
    }

    pub(super) fn instantiate(&self, store: &mut Store<HostState>) -> wasmtime::Result<Instance> {
        let (module, linker) = match &self.linked {
            LinkedModule::Complete(instances) => return instances.instantiate(store),
            LinkedModule::NeedsClock(module, linker) => (module, linker),
        };
        let profiler = store.data().sandbox.job.profiler.as_ref();
        let clock = profiler.map(|profiler| Extern::from(profiler.clock.memory.clone()));
        let imports: Vec<Extern> = module
            .imports()
            .filter_map(|import| {
                linker.get_by_import(&mut *store, &import).or_else(|| clock.clone())
            })
            .collect();
        Instance::new(store, module, &imports)
    }
}

impl WasmRuntime {
    pub fn new(limits: &Limits) -> Result<Self, Fault> {
        let engine = wasm_engine(limits)?;
        Ok(Self { linker: imports::linker(&engine).map_err(internal)? })
    }

    pub fn engine(&self) -> &Engine {
        self.linker.engine()
    }

    /// `compiled` must be the compiler process's own output, in the private cache.
    pub fn load(&self, compiled: &Path, initial: Snapshot) -> Result<CompiledModule, Fault> {
        let module = mapping::map_code(self.engine(), compiled).map_err(io("load a module"))?;
        let named = |prefix| {
            let exports = module.exports().filter(move |export| export.name().starts_with(prefix));
            exports.filter_map(|export| module.get_export_index(export.name()))
        };
        let memory = named("__wizer_memory_").next();
        Ok(CompiledModule {
            memory: memory.ok_or_else(|| internal("a module was not instrumented"))?,
            globals: named("__wizer_global_").collect(),
            linked: if module.imports().any(|import| import.module() == PROFILER_MODULE) {
                LinkedModule::NeedsClock(module.clone(), self.linker.clone())
            } else {
                LinkedModule::Complete(self.linker.instantiate_pre(&module).map_err(internal)?)
            },
            initial,
        })
    }
}
