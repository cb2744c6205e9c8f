//! A second rewrite, only for jobs that are profiled. It makes a module look at the profiler's clock
//! wherever its call stack changes, and call the host if the clock has moved.
//!
//! All time between two such points was spent in one stack, so loops need none. wasmtime's epochs
//! would put a branch and a call in every loop.

use std::convert::Infallible;

use wasm_encoder::reencode::{self, Reencode, utils};
use wasm_encoder::{
    BlockType, BranchHint, BranchHints, CodeSection, ConstExpr, EntityType, Function,
    GlobalSection, GlobalType, ImportSection, MemoryType, Module, TypeSection, ValType,
};
use wasmparser::{
    CustomSectionReader, FunctionBody, GlobalSectionReader, ImportSectionReader, Operator, Parser,
    TypeSectionReader,
};
use wisk_abi::Fault;

use super::invalid;
use crate::sandbox::{CLOCK_IMPORT, MAX_TICKS, PROFILER_MODULE, SAMPLE_IMPORT, SamplePoint};

/// The two imports that are added come first, so the module's own functions and memory move up by one.
const SAMPLE_FUNCTION: u32 = 0;
const CLOCK_MEMORY: u32 = 0;

#[derive(Default)]
struct SamplePoints {
    sample_type: u32,
    /// The point that follows a call of each function that the module imports.
    imports: Vec<SamplePoint>,
    /// The global that holds the clock's last reading.
    last_tick: Option<u32>,
    hints: BranchHints,
}

type Result<T> = std::result::Result<T, reencode::Error>;

pub(super) fn instrument(wasm: Vec<u8>) -> std::result::Result<Vec<u8>, Fault> {
    let (mut points, mut module) = (SamplePoints::default(), Module::new());
    points.parse_core_module(&mut module, Parser::new(0), &wasm).map_err(invalid)?;
    // Every compiler's output has imports and globals. A module without imports has no task to sample.
    if points.imports.is_empty() || points.last_tick.is_none() {
        return Ok(wasm);
    }
    module.section(&points.hints);
    Ok(module.finish())
}

impl Reencode for SamplePoints {
    type Error = Infallible;

    fn function_index(&mut self, function: u32) -> Result<u32> {
        Ok(function.saturating_add(1))
    }

    fn memory_index(&mut self, memory: u32) -> Result<u32> {
        Ok(memory.saturating_add(1))
    }

    fn parse_type_section(
        &mut self,
        types: &mut TypeSection,
        section: TypeSectionReader,
    ) -> Result<()> {
        utils::parse_type_section(self, types, section)?;
        self.sample_type = types.len();
        types.ty().function([ValType::I32], [ValType::I32]);
        Ok(())
    }

    fn parse_import_section(
        &mut self,
        imports: &mut ImportSection,
        section: ImportSectionReader,
    ) -> Result<()> {
        let clock = MemoryType {
            minimum: 0,
            maximum: Some(MAX_TICKS),
            memory64: false,
            shared: true,
            page_size_log2: Some(0),
        };
        imports.import(PROFILER_MODULE, SAMPLE_IMPORT, EntityType::Function(self.sample_type));
        imports.import(PROFILER_MODULE, CLOCK_IMPORT, clock);
        // The module has been checked, so it imports only functions.
        for import in section.clone().into_imports() {
            let import = import?;
            self.imports.push(SamplePoint::after_import(import.module, import.name));
        }
        utils::parse_import_section(self, imports, section)
    }

    fn parse_global_section(
        &mut self,
        globals: &mut GlobalSection,
        section: GlobalSectionReader,
    ) -> Result<()> {
        utils::parse_global_section(self, globals, section)?;
        self.last_tick = Some(globals.len());
        let kind = GlobalType { val_type: ValType::I32, mutable: true, shared: false };
        globals.global(kind, &ConstExpr::i32_const(0));
        Ok(())
    }

    fn parse_function_body(&mut self, code: &mut CodeSection, body: FunctionBody) -> Result<()> {
        let mut function = self.new_function_with_parsed_locals(&body)?;
        let mut operators = body.get_operators_reader()?;
        let last_tick = self.last_tick.unwrap_or_default();
        let mut hints = Vec::new();
        let mut add = |function: &mut Function, point| {
            hints.push(emit_clock_check(function, last_tick, point))
        };
        add(&mut function, SamplePoint::Entry);
        while !operators.eof() {
            let operator = operators.read()?;
            let after = match operator {
                Operator::Call { function_index } => self.imports.get(function_index as usize),
                _ => None,
            }
            .copied();
            let returns = matches!(
                operator,
                Operator::Return
                    | Operator::ReturnCall { .. }
                    | Operator::ReturnCallIndirect { .. }
            );
            if returns || after.is_some() || operators.eof() {
                add(&mut function, SamplePoint::Exit);
            }
            function.instruction(&self.instruction(operator)?);
            after.into_iter().for_each(|point| add(&mut function, point));
        }
        self.hints.function_hints(1 + self.imports.len() as u32 + code.len(), hints);
        code.function(&function);
        Ok(())
    }

    /// Keeps only the names. Other sections may refer to places in the code, which have moved.
    fn parse_custom_section(
        &mut self,
        module: &mut Module,
        section: CustomSectionReader,
    ) -> Result<()> {
        if section.name() == "name" {
            // wasmtime too ignores names that cannot be read.
            let _ = utils::parse_custom_section(self, module, section);
        }
        Ok(())
    }
}

/// Returns a hint that the branch is seldom taken, so that the call in it does not slow the usual path.
fn emit_clock_check(function: &mut Function, last_tick: u32, point: SamplePoint) -> BranchHint {
    function.instructions().memory_size(CLOCK_MEMORY).global_get(last_tick).i32_ne();
    let hint = BranchHint { branch_func_offset: function.byte_len() as u32, branch_hint_value: 0 };
    let mut sink = function.instructions();
    sink.if_(BlockType::Empty).i32_const(point as i32).call(SAMPLE_FUNCTION);
    sink.global_set(last_tick).end();
    hint
}
