//! Copying a few bytes in place. wasmtime calls the host for a `memory.copy` whose length is not a
//! constant, and for the short strings that records are made of, the call is most of the work.

use wasm_encoder::{BlockType, InstructionSink, MemArg};

/// How many `i32` locals [`copy`] needs.
pub(super) const LOCALS: u32 = 4;

const UNALIGNED: MemArg = MemArg { offset: 0, align: 0, memory_index: 0 };

/// Emits code that does what `memory.copy` does, using the locals from `first_local` on.
/// `after_call` emits the code that follows a long copy, which the host still makes.
///
/// Each short case moves pieces that may overlap, so that one case serves many lengths. It loads
/// all of them before it stores any, since the source and the target may overlap too.
pub(super) fn copy(code: &mut Vec<u8>, first_local: u32, after_call: impl Fn(&mut Vec<u8>)) {
    let [target, source, length, middle] = [0, 1, 2, 3].map(|index| first_local + index);
    let mut sink = InstructionSink::new(code);
    sink.local_set(length).local_set(source).local_set(target);
    let if_between = |sink: &mut InstructionSink, min: i32, max: i32| {
        sink.local_get(length).i32_const(min).i32_sub().i32_const(max - min).i32_le_u();
        sink.if_(BlockType::Empty);
    };
    let start = |_: &mut InstructionSink| {};
    let after_start = |sink: &mut InstructionSink| _ = sink.local_get(middle).i32_add();
    let end = |width: i32| {
        move |sink: &mut InstructionSink| {
            _ = sink.local_get(length).i32_add().i32_const(width).i32_sub()
        }
    };
    let before_end = |sink: &mut InstructionSink| {
        end(4)(sink);
        sink.local_get(middle).i32_sub();
    };
    type Step<'a> = &'a dyn Fn(&mut InstructionSink);
    let move_pieces = |sink: &mut InstructionSink, places: &[Step], load: Step, store: Step| {
        for place in places {
            place(sink.local_get(target));
            place(sink.local_get(source));
            load(sink);
        }
        places.iter().for_each(|_| store(sink));
        sink.else_();
    };

    if_between(&mut sink, 4, 16);
    // 0 below 8 bytes, 4 below 16, and then 8.
    sink.local_get(length).i32_const(3).i32_shr_u().i32_const(2).i32_shl().local_set(middle);
    move_pieces(
        &mut sink,
        &[&start, &after_start, &before_end, &end(4)],
        &|sink| _ = sink.i32_load(UNALIGNED),
        &|sink| _ = sink.i32_store(UNALIGNED),
    );
    if_between(&mut sink, 1, 3);
    sink.local_get(length).i32_const(1).i32_shr_u().local_set(middle);
    move_pieces(
        &mut sink,
        &[&start, &after_start, &end(1)],
        &|sink| _ = sink.i32_load8_u(UNALIGNED),
        &|sink| _ = sink.i32_store8(UNALIGNED),
    );
    if_between(&mut sink, 17, 32);
    move_pieces(&mut sink, &[&start, &end(16)], &|sink| _ = sink.v128_load(UNALIGNED), &|sink| {
        _ = sink.v128_store(UNALIGNED)
    });
    sink.local_get(target).local_get(source).local_get(length).memory_copy(0, 0);
    after_call(code);
    InstructionSink::new(code).end().end().end();
}
