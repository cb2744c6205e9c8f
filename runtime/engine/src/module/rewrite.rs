//! Adapts a module to starting from snapshots, and to being stopped.

use wasm_encoder::{
    CodeSection, ConstExpr, DataSection, InstructionSink, MemArg, Module, RawSection,
};
use wasmparser::{
    BinaryReader, CodeSectionReader, DataKind, FunctionBody, Operator, Parser, Payload,
};
use wasmtime_wizer::Wizer;
use wisk_abi::Fault;

use super::invalid;

/// A function with more code than this can be stopped after each of its calls too.
const LONG_FUNCTION: usize = 8 << 10;
/// A copy or fill of a constant length up to this is no longer than other instructions.
const SHORT_COPY: i32 = 256;
const UNREACHABLE: u8 = 0x00;

/// What a module's memory holds before it runs.
#[derive(Default)]
pub(super) struct InitialMemory<'a> {
    pub bytes: u64,
    /// Each with its address, in the order to apply them.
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
pub(super) fn for_sandboxes(wasm: &[u8]) -> Result<Vec<u8>, Fault> {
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
            Payload::CodeSectionStart { range, .. } => {
                let reader = BinaryReader::new(&instrumented[range], 0);
                let mut code = CodeSection::new();
                for body in CodeSectionReader::new(reader).map_err(invalid)? {
                    code.raw(&body.and_then(|body| stoppable(&body)).map_err(invalid)?);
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

/// Adds polls, so that the time between two is bounded: where the function and each loop begin, and
/// after what takes time by its operands. A deep recursion could run for hours in long code on its
/// way back out, so that polls after its calls too.
fn stoppable(body: &FunctionBody) -> wasmparser::Result<Vec<u8>> {
    let (bytes, start) = (body.as_bytes(), body.range().start);
    let (mut code, mut copied) = (Vec::with_capacity(bytes.len()), 0);
    let mut operators = body.get_operators_reader()?;
    let (mut needs_poll, mut is_short) = (true, false);
    while !operators.eof() {
        let at = operators.original_position() - start;
        // Many calls in Rust's code are panics, after which nothing runs.
        if needs_poll && bytes[at] != UNREACHABLE {
            code.extend_from_slice(&bytes[copied..at]);
            poll(&mut code);
            copied = at;
        }
        let operator = operators.read()?;
        needs_poll = match operator {
            Operator::Call { .. } | Operator::CallIndirect { .. } => bytes.len() > LONG_FUNCTION,
            Operator::MemoryCopy { .. } | Operator::MemoryFill { .. } => !is_short,
            Operator::Loop { .. }
            | Operator::MemoryGrow { .. }
            | Operator::MemoryInit { .. }
            | Operator::TableCopy { .. }
            | Operator::TableFill { .. }
            | Operator::TableGrow { .. }
            | Operator::TableInit { .. } => true,
            _ => false,
        };
        is_short = matches!(operator, Operator::I32Const { value: 0..=SHORT_COPY });
    }
    code.extend_from_slice(&bytes[copied..]);
    Ok(code)
}

/// Reads the byte at 4 GiB, on the poll page. The read is atomic so that no compiler may drop it.
fn poll(code: &mut Vec<u8>) {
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
