//! Adapts a module to starting from snapshots.

use wasm_encoder::{ConstExpr, DataSection, Module, RawSection};
use wasmparser::{DataKind, Operator, Parser, Payload};
use wasmtime_wizer::Wizer;
use wisk_abi::Fault;

use super::invalid;

/// What a module's memory holds before it runs.
#[derive(Default)]
pub(super) struct InitialMemory<'a> {
    pub bytes: u64,
    /// Each with its address, in the order to apply them.
    pub segments: Vec<(u64, &'a [u8])>,
}

/// Exports the memory and the mutable globals, and empties the data segments: a snapshot takes
/// their place, so copying them into each instance would be wasted.
pub(super) fn for_snapshots(wasm: &[u8]) -> Result<Vec<u8>, Fault> {
    let (_, instrumented) = Wizer::new().instrument(wasm).map_err(invalid)?;
    let mut module = Module::new();
    for payload in Parser::new(0).parse_all(&instrumented) {
        match payload.map_err(invalid)? {
            Payload::DataSection(segments) => {
                let mut emptied = DataSection::new();
                for segment in segments {
                    let segment = segment.map_err(invalid)?;
                    match segment.kind {
                        DataKind::Passive => emptied.passive(segment.data.iter().copied()),
                        DataKind::Active { .. } => emptied.active(0, &ConstExpr::i32_const(0), []),
                    };
                }
                module.section(&emptied);
            }
            payload => {
                if let Some((id, range)) = payload.as_section() {
                    module.section(&RawSection { id, data: &instrumented[range] });
                }
            }
        }
    }
    Ok(module.finish())
}

pub(super) fn initial_memory(wasm: &[u8]) -> Result<InitialMemory<'_>, Fault> {
    let mut initial = InitialMemory::default();
    for payload in Parser::new(0).parse_all(wasm) {
        match payload.map_err(invalid)? {
            Payload::MemorySection(memories) => {
                for memory in memories {
                    initial.bytes = memory.map_err(invalid)?.initial << 16;
                }
            }
            Payload::DataSection(segments) => {
                for segment in segments {
                    let segment = segment.map_err(invalid)?;
                    if let DataKind::Active { offset_expr, .. } = segment.kind {
                        let address = constant(&offset_expr)
                            .filter(|address| address + segment.data.len() as u64 <= initial.bytes)
                            .ok_or_else(|| {
                                invalid("a data segment has no fixed place in memory")
                            })?;
                        initial.segments.push((address, segment.data));
                    }
                }
            }
            _ => {}
        }
    }
    Ok(initial)
}

fn constant(expression: &wasmparser::ConstExpr) -> Option<u64> {
    let mut operators = expression.get_operators_reader();
    match (operators.read(), operators.read()) {
        (Ok(Operator::I32Const { value }), Ok(Operator::End)) => Some(value.cast_unsigned().into()),
        _ => None,
    }
}
