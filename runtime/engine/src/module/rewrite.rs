//! Adapts a module to starting from snapshots and to being stopped, and inlines its short copies.

use wasm_encoder::{
    CodeSection, ConstExpr, DataSection, Encode, InstructionSink, MemArg, Module, RawSection,
    ValType,
};
use wasmparser::{
    BinaryReader, CodeSectionReader, DataKind, FunctionBody, Operator, Parser, Payload,
};
use wasmtime_wizer::Wizer;
use wisk_abi::Fault;

use super::{invalid, short_copy};

/// A function with more code than this can be stopped after each of its calls too.
const LONG_FUNCTION_BYTES: usize = 8 << 10;
/// A function with more code or locals than these gets no inlined copies, to stay within wasm's limits.
const MAX_BYTES_TO_INLINE: usize = 32 << 10;
const MAX_LOCALS_TO_INLINE: u32 = 32_000;
/// A copy or fill of a constant length up to this is as quick as other instructions, so it needs no poll.
const MAX_QUICK_COPY_BYTES: i32 = 256;
const UNREACHABLE: u8 = 0x00;

/// What a module's memory holds before it runs.
#[derive(Default)]
pub(super) struct InitialMemory<'a> {
    pub bytes: u64,
    /// Each data segment with its address, in the order to apply them.
    pub segments: Vec<(u64, &'a [u8])>,
}

impl InitialMemory<'_> {
    /// The address after the last byte of data.
    pub fn data_end(&self) -> u64 {
        let ends = self.segments.iter().map(|(address, data)| address + data.len() as u64);
        ends.max().unwrap_or(0)
    }
}

/// Exports the memory and the mutable globals, and empties the data segments: a snapshot takes
/// their place, so copying them into each instance would be wasted.
pub(super) fn rewrite_module(wasm: &[u8]) -> Result<Vec<u8>, Fault> {
    let (_, instrumented) = Wizer::new().instrument(wasm).map_err(invalid)?;
    let mut module = Module::new();
    let mut parameters = parameter_counts(&instrumented).map_err(invalid)?.into_iter();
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
            Payload::CodeSectionStart { range, .. } => {
                let reader = BinaryReader::new(&instrumented[range], 0);
                let mut code = CodeSection::new();
                for body in CodeSectionReader::new(reader).map_err(invalid)? {
                    let parameters = parameters.next().unwrap_or_default();
                    code.raw(
                        &body
                            .and_then(|body| rewrite_function(&body, parameters))
                            .map_err(invalid)?,
                    );
                }
                module.section(&code);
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

/// The number of parameters of each function that the module defines.
fn parameter_counts(wasm: &[u8]) -> wasmparser::Result<Vec<u32>> {
    let mut by_type = Vec::new();
    for payload in Parser::new(0).parse_all(wasm) {
        match payload? {
            Payload::TypeSection(types) => {
                for signature in types.into_iter_err_on_gc_types() {
                    by_type.push(signature?.params().len() as u32);
                }
            }
            Payload::FunctionSection(functions) => {
                let count = |index: u32| by_type.get(index as usize).copied().unwrap_or_default();
                return functions.into_iter().map(|index| index.map(count)).collect();
            }
            _ => {}
        }
    }
    Ok(Vec::new())
}

/// Adds polls, so that the time between two is bounded: at the start of the function and of each
/// loop, and after each instruction whose time depends on its operands. A long function also polls
/// after its calls, since a deep recursion could otherwise run for hours while it returns. Also
/// replaces `memory.copy` with [`short_copy`].
fn rewrite_function(body: &FunctionBody, parameters: u32) -> wasmparser::Result<Vec<u8>> {
    let (bytes, start) = (body.as_bytes(), body.range().start);
    let (groups, mut operators) = (body.get_locals_reader()?, body.get_operators_reader()?);
    let (group_count, first_group) = (groups.get_count(), groups.original_position() - start);
    let locals = groups.into_iter().try_fold(parameters, |sum, group| Ok(sum + group?.0))?;
    let inlines_copies = bytes.len() <= MAX_BYTES_TO_INLINE && locals <= MAX_LOCALS_TO_INLINE;

    let mut code = Vec::with_capacity(bytes.len());
    let mut copied = operators.original_position() - start;
    (group_count + u32::from(inlines_copies)).encode(&mut code);
    code.extend_from_slice(&bytes[first_group..copied]);
    if inlines_copies {
        short_copy::LOCALS.encode(&mut code);
        ValType::I32.encode(&mut code);
    }
    let (mut needs_poll, mut is_quick) = (true, false);
    while !operators.eof() {
        let at = operators.original_position() - start;
        // Many calls in Rust's code are panics, after which nothing runs.
        if needs_poll && bytes[at] != UNREACHABLE {
            code.extend_from_slice(&bytes[copied..at]);
            emit_poll(&mut code);
            copied = at;
        }
        let operator = operators.read()?;
        needs_poll = match operator {
            Operator::Call { .. } | Operator::CallIndirect { .. } => {
                bytes.len() > LONG_FUNCTION_BYTES
            }
            Operator::MemoryCopy { .. } if inlines_copies && !is_quick => {
                code.extend_from_slice(&bytes[copied..at]);
                short_copy::copy(&mut code, locals, emit_poll);
                copied = operators.original_position() - start;
                false
            }
            Operator::MemoryCopy { .. } | Operator::MemoryFill { .. } => !is_quick,
            Operator::Loop { .. }
            | Operator::MemoryGrow { .. }
            | Operator::MemoryInit { .. }
            | Operator::TableCopy { .. }
            | Operator::TableFill { .. }
            | Operator::TableGrow { .. }
            | Operator::TableInit { .. } => true,
            _ => false,
        };
        is_quick = matches!(operator, Operator::I32Const { value: 0..=MAX_QUICK_COPY_BYTES });
    }
    code.extend_from_slice(&bytes[copied..]);
    Ok(code)
}

/// Reads the byte at 4 GiB, on the poll page. The read is atomic so that no compiler may drop it.
fn emit_poll(code: &mut Vec<u8>) {
    let past_the_end = MemArg { offset: 1, align: 0, memory_index: 0 };
    InstructionSink::new(code).i32_const(-1).i32_atomic_load8_u(past_the_end).drop();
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

#[cfg(test)]
mod tests {
    use crate::Limits;
    use crate::sandbox::wasm_engine;

    /// The size of the machine code for a function that repeats `code`.
    fn compiled_bytes(code: &str, times: usize) -> usize {
        let text = format!("(module (memory 1) (func (export \"f\") {}))", code.repeat(times));
        let wasm = super::rewrite_module(&wat::parse_str(text).unwrap()).unwrap();
        let engine = wasm_engine(&Limits::default()).unwrap();
        let module = wasmtime::Module::new(&engine, wasm).unwrap();
        module.functions().map(|function| function.len).sum()
    }

    #[test]
    fn no_poll_is_optimised_away() {
        // An empty loop is a poll and nothing else, and each but the first reads what was just read.
        let growth = |code| compiled_bytes(code, 101) - compiled_bytes(code, 1);
        assert!(growth("(loop)") >= 100 * 2, "{}", growth("(loop)"));
        // The same read does vanish if it is not atomic, so this test can tell.
        assert_eq!(growth("(drop (i32.load8_u offset=1 (i32.const -1)))"), 0);
    }
}
