//! Reads a vector of numbers in one tight loop. serde's own loop may grow the vector at each
//! element, so it cannot keep its state in registers.

use std::any::type_name;

use serde::de::Visitor;

use super::tag;

/// Takes `count` tokens off `rest`, if `V` is serde's own visitor for a vector of such numbers.
/// Only the tokens' tags are checked at run time.
#[inline(always)]
pub(super) fn read_vector<'de, V: Visitor<'de>>(
    rest: &mut &[u8],
    count: usize,
) -> Option<V::Value> {
    let mut found = None;
    macro_rules! kinds {
        ($($type:ty => $tag:ident),*) => {$(
            if let Ok(found) = castaway::cast!(&mut found, &mut Option<Vec<$type>>) {
                let read = |[_, bytes @ ..]: [u8; size_of::<$type>() + 1]| <$type>::from_le_bytes(bytes);
                *found = take(rest, count, tag::$tag, read);
            }
        )*};
    }
    if type_name::<V>().starts_with("serde_core::") {
        kinds!(u8 => U8, u32 => U32, u64 => U64, i32 => I32, i64 => I64, f32 => F32, f64 => F64);
    }
    found
}

#[inline(always)]
fn take<N, const TOKEN: usize>(
    rest: &mut &[u8],
    count: usize,
    tag: u8,
    read: impl Fn([u8; TOKEN]) -> N,
) -> Option<Vec<N>> {
    let (tokens, after) = rest.split_at_checked(count.checked_mul(TOKEN)?)?;
    let mut wrong_tag_bits = 0;
    let checked = |token: &[u8; TOKEN]| {
        wrong_tag_bits |= token[0] ^ tag;
        read(*token)
    };
    let numbers = tokens.as_chunks().0.iter().map(checked).collect();
    (wrong_tag_bits == 0).then(|| {
        *rest = after;
        numbers
    })
}
