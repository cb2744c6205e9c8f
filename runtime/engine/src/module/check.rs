//! The checks that can reject a module without compiling it.

use wasmparser::types::{EntityType, TypesRef};
use wasmparser::{ElementItems, Parser, Payload, ValType, Validator};
use wisk_abi::{Fault, FaultCode, IMPORT_MODULE, TASK_EXPORT};

use super::{invalid, rewrite};
use crate::Limits;
use crate::fault::over_limit;
use crate::limits::mib_to_bytes;
use crate::sandbox::{FEATURES, MAIN_EXPORT, imports};

/// Each global is copied into every task. A module built from Rust has one.
const MAX_GLOBALS: u32 = 10_000;
/// Each data segment costs the host at least a page. A module built from Rust has two.
const MAX_DATA_SEGMENTS: u32 = 10_000;

/// Call this only in the child process: validation can take a thousand times a module's size.
pub(super) fn check_contents(wasm: &[u8], limits: &Limits) -> Result<(), Fault> {
    if Parser::is_component(wasm) {
        return Err(invalid("it is a component; build it for wasm32-wasip1"));
    }
    if !Parser::is_core_wasm(wasm) {
        return Err(invalid(
            "it is not WebAssembly; build it with `cargo build --release --target wasm32-wasip1`",
        ));
    }
    let types = Validator::new_with_features(FEATURES).validate_all(wasm).map_err(invalid)?;
    let types = types.as_ref();
    check_imports(types)?;
    check_exports(types)?;

    if types.memory_count() != 1 {
        return Err(invalid("it has no memory"));
    }
    if types.global_count() > MAX_GLOBALS {
        return Err(invalid(format!("it has more than {MAX_GLOBALS} globals")));
    }
    let declared = (0..types.table_count()).map(|table| types.table_at(table).initial).sum();
    let elements = check_sections(wasm)?.max(declared);
    if elements > limits.table_elements {
        let what = format!("the module's tables have {elements} elements");
        return Err(over_limit(
            FaultCode::TableLimit,
            what,
            "table_elements",
            limits.table_elements,
        ));
    }
    rewrite::initial_memory(wasm).map(drop)
}

/// Returns the number of items in all element segments. They cost every instance memory, as tables do.
fn check_sections(wasm: &[u8]) -> Result<u64, Fault> {
    let mut items = 0;
    for payload in Parser::new(0).parse_all(wasm) {
        match payload.map_err(invalid)? {
            // A start function would run again in every task, before the snapshot is in place.
            Payload::StartSection { .. } => return Err(invalid("it has a start section")),
            Payload::DataSection(segments) if segments.count() > MAX_DATA_SEGMENTS => {
                return Err(invalid(format!("it has more than {MAX_DATA_SEGMENTS} data segments")));
            }
            Payload::ElementSection(segments) => {
                for segment in segments {
                    items += u64::from(match segment.map_err(invalid)?.items {
                        ElementItems::Functions(functions) => functions.count(),
                        ElementItems::Expressions(_, expressions) => expressions.count(),
                    });
                }
            }
            _ => {}
        }
    }
    Ok(items)
}

pub(super) fn check_size(wasm: &[u8], limits: &Limits) -> Result<(), Fault> {
    if wasm.len() as u64 > mib_to_bytes(limits.module_mb) {
        let what = format!("the module has {} bytes", wasm.len());
        return Err(over_limit(FaultCode::ModuleTooLarge, what, "module_mb", limits.module_mb));
    }
    Ok(())
}

fn check_imports(types: TypesRef) -> Result<(), Fault> {
    for (module, name, entity) in types.core_imports().into_iter().flatten() {
        match imports::signature(module, name) {
            Some(expected) if signature(types, entity).as_deref() == Some(expected) => {}
            Some(_) => {
                return Err(invalid(format!("it imports `{module}::{name}` with the wrong type")));
            }
            None if module.starts_with("wisk_v") => {
                return Err(invalid(format!(
                    "it imports `{module}::{name}`, which this wisk, with the ABI {IMPORT_MODULE}, \
                     lacks; upgrade wisk, or build with the SDK of its version"
                )));
            }
            None => {
                return Err(invalid(format!(
                    "it imports `{module}::{name}`, which is neither WASI preview 1 nor wisk's ABI"
                )));
            }
        }
    }
    Ok(())
}

fn check_exports(types: TypesRef) -> Result<(), Fault> {
    let export = |wanted: &str| {
        let mut exports = types.core_exports().into_iter().flatten();
        exports.find(|(name, _)| *name == wanted).map(|(_, entity)| signature(types, entity))
    };
    if export(MAIN_EXPORT).flatten().as_deref() != Some(">") {
        return Err(invalid(format!(
            "it exports no function `{MAIN_EXPORT}`; build a binary with a `main`, not a library"
        )));
    }
    match export(TASK_EXPORT) {
        Some(found) if found.as_deref() != Some("ii>") => {
            Err(invalid(format!("it exports `{TASK_EXPORT}` with the wrong type")))
        }
        _ => Ok(()),
    }
}

/// A function's type in the notation of [`imports`].
fn signature(types: TypesRef, entity: EntityType) -> Option<String> {
    let EntityType::Func(id) = entity else { return None };
    let function = types.get(id)?.unwrap_func();
    let letters = |values: &[ValType]| {
        let letter = |value: &ValType| match value {
            ValType::I32 => 'i',
            ValType::I64 => 'l',
            _ => '?',
        };
        values.iter().map(letter).collect::<String>()
    };
    Some(format!("{}>{}", letters(function.params()), letters(function.results())))
}
