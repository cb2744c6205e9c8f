//! Formats common decimals and dates without allocating. Their Rust types can be deserialized only
//! from text.

use chrono::Datelike;
use wisk_abi::data::decimal::Decimal;

use super::{Converter, Scalar};
use crate::io::known_types::KnownType;

/// A sign, the 20 digits of a `u64` and a point.
pub(super) const MAX_SHORT_TEXT_BYTES: usize = 22;
const MAX_SHORT_SCALE: u32 = 19;

/// Fills a buffer from its end towards its start.
struct ReverseDigitWriter<'a> {
    buffer: &'a mut [u8; MAX_SHORT_TEXT_BYTES],
    start: usize,
}

impl ReverseDigitWriter<'_> {
    fn prepend(&mut self, byte: u8) {
        self.start -= 1;
        self.buffer[self.start] = byte;
    }

    /// Prepends the last `count` digits of `number`, and returns what is left of it.
    fn prepend_digits(&mut self, number: u64, count: u32) -> u64 {
        (0..count).fold(number, |number, _| {
            self.prepend(b'0' + (number % 10) as u8);
            number / 10
        })
    }
}

impl Converter<'_, '_> {
    #[inline]
    pub(super) fn short_text<'a>(
        &self,
        known: KnownType,
        buffer: &'a mut [u8; MAX_SHORT_TEXT_BYTES],
    ) -> Option<&'a str> {
        let mut text = ReverseDigitWriter { buffer, start: MAX_SHORT_TEXT_BYTES };
        match (known, &self.value) {
            (
                KnownType::Decimal,
                &Scalar::Decimal(Decimal { unscaled, scale: scale @ ..=MAX_SHORT_SCALE }),
            ) => {
                let whole = text.prepend_digits(unscaled.unsigned_abs().try_into().ok()?, scale);
                if scale > 0 {
                    text.prepend(b'.');
                }
                text.prepend_digits(whole, whole.checked_ilog10().unwrap_or(0) + 1);
                if unscaled < 0 {
                    text.prepend(b'-');
                }
            }
            (KnownType::NaiveDate, Scalar::Date(date)) if (0..=9999).contains(&date.year()) => {
                for part in [date.day(), date.month()] {
                    text.prepend_digits(part.into(), 2);
                    text.prepend(b'-');
                }
                text.prepend_digits(date.year() as u64, 4);
            }
            _ => return None,
        }
        str::from_utf8(&text.buffer[text.start..]).ok()
    }
}
