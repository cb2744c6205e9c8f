//! The first byte of each token, and what follows it. Numbers are little-endian.

pub const UNIT: u8 = 0;
pub const NONE: u8 = 1;
/// Then the value.
pub const SOME: u8 = 2;
/// Then a name and the value. A variant with no data is only its name.
pub const VARIANT: u8 = 3;
pub const BOOL: u8 = 4;
pub const U8: u8 = 5;
pub const I8: u8 = 6;
pub const U16: u8 = 7;
pub const I16: u8 = 8;
pub const U32: u8 = 9;
pub const I32: u8 = 10;
pub const F32: u8 = 11;
pub const CHAR: u8 = 12;
pub const U64: u8 = 13;
pub const I64: u8 = 14;
pub const F64: u8 = 15;
pub const U128: u8 = 16;
pub const I128: u8 = 17;
/// A `u8` length, then UTF-8.
pub const SHORT_STR: u8 = 18;
/// A `u32` length, then UTF-8.
pub const STR: u8 = 19;
/// A `u32` length, then bytes.
pub const BYTES: u8 = 20;
/// A name's first use in the frame: a `u32` length, then UTF-8.
pub const NEW_NAME: u8 = 21;
/// A later use: a `u16` that counts the frame's names.
pub const NAME: u8 = 22;
/// A `u8` count, then the elements.
pub const TUPLE: u8 = 23;
/// A `u32` count, then the elements.
pub const SEQ: u8 = 24;
/// A `u32` count, then keys and values. A struct is a map whose keys are names.
pub const MAP: u8 = 25;
/// A `u16`, after a record that is an enum and not its first variant.
pub const DISCRIMINANT: u8 = 26;
