//! Values as integers, floats and decimals.

use std::any::type_name;
use std::borrow::Cow;
use std::str::FromStr;

use wisk_abi::data::decimal::Decimal;

use super::notation::normalize;
use super::{Converter, Scalar};
use crate::io::record_error::RecordError;

/// The limits of `rust_decimal`. Its own parser would round a longer number.
const MAX_SCALE: u32 = 28;
const MAX_UNSCALED: u128 = (1 << 96) - 1;

pub(super) trait FloatField: FromStr + Copy + Into<f64> {
    fn nearest(number: f64) -> Self;
}

impl FloatField for f32 {
    fn nearest(number: f64) -> Self {
        number as Self
    }
}

impl FloatField for f64 {
    fn nearest(number: f64) -> Self {
        number
    }
}

/// Reads an integer that is too short to overflow, which nearly all are.
#[inline(always)]
fn short_integer(text: &str) -> Option<i64> {
    let (is_negative, digits) = match text.as_bytes() {
        [b'-', digits @ ..] => (true, digits),
        digits => (false, digits),
    };
    if !(1..=18).contains(&digits.len()) {
        return None;
    }
    let size = digits.iter().try_fold(0_i64, |sum, byte| {
        let digit = byte.wrapping_sub(b'0');
        (digit < 10).then(|| sum.wrapping_mul(10).wrapping_add(digit.into()))
    })?;
    Some(if is_negative { -size } else { size })
}

/// The nearest float to a decimal, if both operands are exact floats so that one division gives it.
#[inline(always)]
pub(in crate::io) fn decimal_as_float(unscaled: i64, scale: u32) -> Option<f64> {
    const POWERS_OF_TEN: &[f64] = &[
        1e0, 1e1, 1e2, 1e3, 1e4, 1e5, 1e6, 1e7, 1e8, 1e9, 1e10, 1e11, 1e12, 1e13, 1e14, 1e15, 1e16,
        1e17, 1e18,
    ];
    let divisor = POWERS_OF_TEN.get(scale as usize)?;
    (-1 << 53..1 << 53).contains(&unscaled).then(|| unscaled as f64 / divisor)
}

impl Converter<'_, '_> {
    /// The value as Rust would parse it, if it is a number or a text that may be one.
    fn digits(&self) -> Result<Option<Cow<'_, str>>, RecordError> {
        Ok(match self.value.as_text() {
            Some(text) => Some(normalize(text, self.rules.notation)?.into()),
            None => self.value.to_text().filter(|_| self.value.is_number()),
        })
    }

    /// As [`Self::digits`], for a field that can hold a fraction. There `1.234` is usually a
    /// fraction, and not 1234.
    fn fractional_digits(&self) -> Result<Option<Cow<'_, str>>, RecordError> {
        match self.value.as_text().map(str::trim_ascii) {
            Some(text) if self.rules.notation.has_point() && text.parse::<f64>().is_ok() => {
                Ok(Some(text.into()))
            }
            _ => self.digits(),
        }
    }

    pub(super) fn exact_decimal(&self) -> Result<Option<Decimal>, RecordError> {
        match self.value {
            Scalar::Decimal(number) => Ok(Some(number)),
            _ => Ok(self.fractional_digits()?.and_then(|digits| Decimal::parse(&digits))),
        }
    }

    #[inline(always)]
    pub(super) fn integer<N: FromStr + TryFrom<i128>>(self) -> Result<N, RecordError> {
        let fast = match &self.value {
            Scalar::Cell { text, .. } => short_integer(text).map(i128::from),
            Scalar::Digits(text) => short_integer(text).map(i128::from),
            Scalar::Integer(number) => Some(*number),
            _ => None,
        };
        match fast.and_then(|number| N::try_from(number).ok()) {
            Some(number) => Ok(number),
            None => self.whole_number(),
        }
    }

    /// Tools that hold a column with gaps as floats write `12.0` and `1.2E+03`.
    #[inline(never)]
    fn whole_number<N: FromStr + TryFrom<i128>>(self) -> Result<N, RecordError> {
        // A float's shortest text is not its value once it passes 2^53.
        let from_float =
            |float: f64| (float.fract() == 0.0 && float.abs() < 1e38).then_some(float as i128);
        let fit = |whole: Option<i128>| whole?.try_into().ok();
        let number = match self.value {
            Scalar::Float32(float) => fit(from_float(float.into())),
            Scalar::Float64(float) => fit(from_float(float)),
            Scalar::Decimal(number) => fit(number.at_scale(0)),
            Scalar::DateTime { time, .. } if size_of::<N>() >= 8 => {
                fit(Some(time.and_utc().timestamp_micros().into()))
            }
            _ if let Some(Ok(number)) = self.value.as_text().map(str::parse) => Some(number),
            _ => self.digits()?.and_then(|digits| {
                digits.parse().ok().or_else(|| fit(Decimal::parse(&digits)?.at_scale(0)))
            }),
        };
        number.ok_or_else(|| {
            self.type_error(&format!("a whole number that fits {}", type_name::<N>()))
        })
    }

    #[inline(always)]
    pub(super) fn float<N: FloatField>(self) -> Result<N, RecordError> {
        let fast = match &self.value {
            Scalar::Cell { text, .. } if self.rules.notation.has_point() => {
                text.trim_ascii().parse().ok()
            }
            Scalar::Digits(text) => text.parse().ok(),
            Scalar::Float32(number) => Some(N::nearest((*number).into())),
            Scalar::Float64(number) => Some(N::nearest(*number)),
            Scalar::Integer(number) => Some(N::nearest(*number as f64)),
            &Scalar::Decimal(Decimal { unscaled, scale }) => {
                let unscaled = unscaled.try_into().ok();
                unscaled.and_then(|unscaled| decimal_as_float(unscaled, scale)).map(N::nearest)
            }
            _ => None,
        };
        match fast {
            Some(number) if number.into().is_finite() => Ok(number),
            _ => self.parse_float_slowly(),
        }
    }

    #[inline(never)]
    fn parse_float_slowly<N: FloatField>(self) -> Result<N, RecordError> {
        let digits = self.fractional_digits()?.unwrap_or_default();
        match digits.parse::<N>() {
            Ok(number)
                if number.into().is_infinite() && digits.contains(|c: char| c.is_ascii_digit()) =>
            {
                Err(self.type_error(&format!("a number that fits {}", type_name::<N>())))
            }
            parsed => parsed.map_err(|_| self.type_error("a number")),
        }
    }

    /// A text that `rust_decimal` reads without rounding.
    pub(super) fn decimal_text(&self) -> Result<String, RecordError> {
        let too_long = || self.type_error("a number that fits `Decimal`, which has 28 digits");
        let Some(mut number) = self.exact_decimal()? else {
            let digits = self.fractional_digits()?.unwrap_or_default();
            return Err(if digits.parse::<f64>().is_ok() {
                too_long()
            } else {
                self.type_error("a number")
            });
        };
        number.scale = number.scale.min(if number.unscaled == 0 { MAX_SCALE } else { u32::MAX });
        while number.scale > MAX_SCALE || number.unscaled.unsigned_abs() > MAX_UNSCALED {
            let scale = number.scale.checked_sub(1).ok_or_else(too_long)?;
            number = Decimal { unscaled: number.at_scale(scale).ok_or_else(too_long)?, scale };
        }
        Ok(number.to_string())
    }
}
