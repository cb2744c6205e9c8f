//! Finds an untagged enum, inside a record, with two variants that hold the same types.
//!
//! Such variants write the same tokens, and serde gives no way to see the discriminant of a value
//! inside a record. So nobody can know which was written, and the record is refused.
//!
//! An untagged enum tries its variants in order, and each that fails makes one error. Decoding the
//! record again with a token that fits nothing therefore lists what each variant expects there.

use std::any::TypeId;
use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use super::{CodecError, CodecResult, CodecToken, Decoder, StructMode, payload_width, tag};
use crate::Data;
use crate::codec::discriminant;
use crate::codec::error::collect_errors;

/// The most tokens that a sandbox decodes to check one type. Each shape of record is checked only
/// once, but a type that holds collections has infinitely many shapes.
const BUDGET_TOKENS: usize = 200_000;

/// The marker is a `char`, because hardly any type accepts one and serde quotes it in the error.
const MARKER_CHAR: char = char::MAX;
const MARKER_TOKEN: CodecToken = CodecToken::Fixed(tag::CHAR, MARKER_CHAR as u128);

#[derive(Default)]
struct CheckedShapes {
    shapes: BTreeSet<u64>,
    tokens: usize,
}

thread_local! {
    static CHECKED: RefCell<BTreeMap<TypeId, CheckedShapes>> = const { RefCell::new(BTreeMap::new()) };
}

/// `frame` holds one record. `shape` is the same for records that differ only in their scalars.
pub(super) fn check<T: Data>(frame: &[u8], shape: u64) -> CodecResult<()> {
    let decode = |frame: &[u8]| {
        T::deserialize(&mut Decoder { structs: StructMode::ByName, ..Decoder::new(frame) }).ok();
    };
    check_type(TypeId::of::<T>(), decode, discriminant::is_written::<T>(), frame, shape)
}

fn check_type(
    id: TypeId,
    decode: fn(&[u8]),
    has_discriminant: bool,
    frame: &[u8],
    shape: u64,
) -> CodecResult<()> {
    let budget = CHECKED.with_borrow(|types| match types.get(&id) {
        Some(checked) if checked.shapes.contains(&shape) => 0,
        Some(checked) => BUDGET_TOKENS - checked.tokens,
        None => BUDGET_TOKENS,
    });
    if budget == 0 {
        return Ok(());
    }
    let probe = AmbiguityProbe::new(frame, decode, budget)?;
    if probe.finds_ambiguous_enum(has_discriminant) {
        return Err(CodecError::new(
            "it holds an untagged enum with two variants of the same type, so one would be read \
             back as the other; remove `#[serde(untagged)]`, or merge those variants",
        ));
    }
    CHECKED.with_borrow_mut(|types| {
        let checked = types.entry(id).or_default();
        checked.shapes.insert(shape);
        checked.tokens = BUDGET_TOKENS - probe.budget.get();
    });
    Ok(())
}

/// A record's tokens, which are decoded again with some of them replaced.
struct AmbiguityProbe<'a> {
    tokens: Vec<CodecToken<'a>>,
    /// For each token, whether it starts a map's key or is a variant's name.
    is_key: Vec<bool>,
    decode: fn(&[u8]),
    budget: Cell<usize>,
}

impl<'a> AmbiguityProbe<'a> {
    fn new(frame: &'a [u8], decode: fn(&[u8]), budget: usize) -> CodecResult<Self> {
        let (mut decoder, mut tokens, mut is_key) = (Decoder::new(frame), Vec::new(), Vec::new());
        // For each container that is open, the values to come, and whether they are in pairs.
        let mut open = vec![(1, false)];
        while let Some((left, has_keys)) = open.pop() {
            if left > 0 {
                let token = decoder.token()?;
                tokens.push(token);
                is_key.push(has_keys && left % 2 == 0);
                let is_map = matches!(token, CodecToken::Fixed(tag::MAP | tag::VARIANT, _));
                open.extend([(left - 1, has_keys), (child_count(token), is_map)]);
            }
        }
        Ok(Self { tokens, is_key, decode, budget: Cell::new(budget) })
    }

    /// The tokens of the value that starts at `start`.
    fn value(&self, start: usize) -> Range<usize> {
        let (mut end, mut left) = (start, 1);
        while left > 0 {
            left = left - 1 + child_count(self.tokens[end]);
            end += 1;
        }
        start..end
    }

    /// The errors that decoding makes, fatal or not, when `tokens` stand in the place of `replaced`.
    /// There are none once the budget is spent.
    fn errors(&self, replaced: Range<usize>, tokens: &[CodecToken]) -> Vec<String> {
        let budget = self.budget.get().saturating_sub(self.tokens.len());
        self.budget.set(budget);
        if budget == 0 {
            return Vec::new();
        }
        let all = [&self.tokens[..replaced.start], tokens, &self.tokens[replaced.end..]];
        let mut frame = Vec::new();
        all.into_iter().flatten().for_each(|token| write(*token, &mut frame));
        // Some visitors quote it as a string, with an escape.
        let (escaped, plain) = (MARKER_CHAR.escape_debug().to_string(), MARKER_CHAR.to_string());
        let errors = collect_errors(|| (self.decode)(&frame));
        errors.iter().map(|error| error.replace(&escaped, &plain)).collect()
    }

    fn is_read_by_several_variants(&self, start: usize) -> bool {
        let missing = match self.tokens[start] {
            CodecToken::Str(name) if self.is_key[start] => Some(format!("missing field `{name}`")),
            _ => None,
        };
        let errors = self.errors(self.value(start), &[MARKER_TOKEN]);
        let is_about_it =
            |error: &&String| error.contains(MARKER_CHAR) || Some(*error) == missing.as_ref();
        errors.iter().filter(is_about_it).count() > 1
    }

    /// Checks outer values before inner ones, since the variants of an enum often have a field in
    /// common.
    fn finds_ambiguous_enum(&self, has_discriminant: bool) -> bool {
        let mut at = 0;
        while at < self.tokens.len() && self.budget.get() > 0 {
            if !self.is_read_by_several_variants(at) {
                at += 1;
                continue;
            }
            let value = self.value(at);
            // The entries of a flattened enum's variants lie among those of the struct around it.
            let is_shared_entry = self.is_key[at] && self.is_read_by_several_variants(value.end);
            let is_known = at == 0 && has_discriminant;
            if !is_shared_entry && !is_known && self.has_two_readings(value.clone()) {
                return true;
            }
            at = if is_shared_entry { self.value(value.end).end } else { value.end };
        }
        false
    }

    /// Whether a later variant expects just what the variant that reads `value` does.
    fn has_two_readings(&self, value: Range<usize>) -> bool {
        let is_scalar = |at: &usize| *at == value.start || !self.is_key[*at];
        let scalars: Vec<_> =
            value.clone().filter(is_scalar).filter(|&at| is_plain(self.tokens[at])).collect();
        let unchanged = self.errors(0..0, &[]);

        // Errors are listed by variant. Those of earlier enums in the record come first in every list.
        let mut readers: Option<BTreeSet<usize>> = None;
        for &at in &scalars {
            let errors = self.errors(at..at + 1, &[MARKER_TOKEN]);
            let expects_it = |variant: &usize| {
                expects(&errors[*variant], self.tokens[at])
                    && readers.as_ref().is_none_or(|readers| readers.contains(variant))
            };
            readers = Some((0..errors.len()).filter(expects_it).collect());
        }
        let mut readers = readers.unwrap_or_default();
        // Drop the variants that accept the scalars but then fail, for a missing field or a
        // rejected value.
        readers.retain(|&variant| {
            unchanged.get(variant).is_none_or(|it| it.starts_with("invalid type"))
        });
        let Some(first) = readers.pop_first() else { return false };

        for at in value.clone() {
            let has_data = scalars.contains(&at)
                && !matches!(self.tokens[at], CodecToken::Fixed(tag::UNIT, _));
            // An `Option` reads a plain value too, but does not write one.
            let none = has_data.then(|| vec![CodecToken::Fixed(tag::NONE, 0)]);
            if let Some(tokens) =
                none.or(self.with_extra_element(at)).filter(|_| !readers.is_empty())
            {
                let errors = self.errors(self.value(at), &tokens);
                readers.retain(|&later| later < errors.len() && errors[later] == errors[first]);
            }
        }
        !readers.is_empty() && self.takes_any_scalars(value, &scalars, unchanged.len())
    }

    /// Tokens to put in a container's place, to learn whether a variant expects more elements than
    /// it has.
    fn with_extra_element(&self, start: usize) -> Option<Vec<CodecToken<'a>>> {
        match self.tokens[start] {
            // A struct's field may be named by its index.
            CodecToken::Fixed(tag::MAP, len) => Some(vec![
                CodecToken::Fixed(tag::MAP, 1),
                CodecToken::Fixed(tag::U64, len),
                MARKER_TOKEN,
            ]),
            CodecToken::Fixed(tag::SEQ | tag::TUPLE, len) => {
                let elements = &self.tokens[start + 1..self.value(start).end];
                Some([&[CodecToken::Fixed(tag::SEQ, len + 1)], elements, &[MARKER_TOKEN]].concat())
            }
            _ => None,
        }
    }

    /// Whether the variant accepts even extreme values. One that validates its contents leaves
    /// other values to later variants, and so is not ambiguous.
    fn takes_any_scalars(
        &self,
        value: Range<usize>,
        scalars: &[usize],
        usual_errors: usize,
    ) -> bool {
        let odd_text = "\0 ?".repeat(2000);
        let takes = |(text, bits): (&str, u128)| {
            let mut tokens: Vec<CodecToken> = self.tokens[value.clone()].to_vec();
            for at in scalars {
                let token = &mut tokens[at - value.start];
                *token = match *token {
                    CodecToken::Fixed(tag, _) => CodecToken::Fixed(
                        tag,
                        bits.unbounded_shr(128 - 8 * payload_width(tag) as u32),
                    ),
                    _ => CodecToken::Str(text),
                };
            }
            self.errors(value.clone(), &tokens).len() == usual_errors
        };
        let extremes = [("", 0), (&*odd_text, u128::MAX), ("a", u128::MAX >> 1)];
        extremes.into_iter().all(takes) && self.budget.get() > 0
    }
}

/// How many values follow the token as parts of it.
fn child_count(token: CodecToken) -> usize {
    match token {
        CodecToken::Fixed(tag::SOME, _) => 1,
        CodecToken::Fixed(tag::VARIANT, _) => 2,
        CodecToken::Fixed(tag::TUPLE | tag::SEQ, len) => len as usize,
        CodecToken::Fixed(tag::MAP, len) => 2 * len as usize,
        _ => 0,
    }
}

fn is_plain(token: CodecToken) -> bool {
    !plain_types(token).is_empty()
}

/// How serde's errors name the plain types that write a token.
fn plain_types(token: CodecToken) -> &'static [&'static str] {
    match token {
        CodecToken::Str(_) => &["a string"],
        CodecToken::Fixed(tag::UNIT, _) => &["unit"],
        CodecToken::Fixed(tag::BOOL, _) => &["a boolean"],
        CodecToken::Fixed(tag::U8, _) => &["u8"],
        CodecToken::Fixed(tag::U16, _) => &["u16"],
        CodecToken::Fixed(tag::U32, _) => &["u32"],
        CodecToken::Fixed(tag::U64, _) => &["u64", "usize"],
        CodecToken::Fixed(tag::I8, _) => &["i8"],
        CodecToken::Fixed(tag::I16, _) => &["i16"],
        CodecToken::Fixed(tag::I32, _) => &["i32"],
        CodecToken::Fixed(tag::I64, _) => &["i64", "isize"],
        CodecToken::Fixed(tag::F32, _) => &["f32"],
        CodecToken::Fixed(tag::F64, _) => &["f64"],
        _ => &[],
    }
}

/// Whether the error says that the marker was found where a plain type that writes `token` was
/// expected.
fn expects(error: &str, token: CodecToken) -> bool {
    let expected = error.split_once(MARKER_CHAR).and_then(|(_, rest)| rest.split_once("expected "));
    expected.is_some_and(|(_, expected)| {
        // Such as "unit variant Status::Missing".
        let expected = if expected.starts_with("unit ") { "unit" } else { expected };
        plain_types(token).contains(&expected)
    })
}

fn write(token: CodecToken, frame: &mut Vec<u8>) {
    let (tag, bits, bytes) = match token {
        CodecToken::Str(text) => (tag::STR, text.len() as u128, text.as_bytes()),
        CodecToken::Bytes(bytes) => (tag::BYTES, bytes.len() as u128, bytes),
        CodecToken::Fixed(tag, bits) => (tag, bits, &[][..]),
    };
    frame.push(tag);
    frame.extend(&bits.to_le_bytes()[..payload_width(tag)]);
    frame.extend(bytes);
}
