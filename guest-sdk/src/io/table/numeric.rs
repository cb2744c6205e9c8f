//! Postgres' binary `numeric`. Its header holds the number of groups, the first group's power of
//! 10,000, the sign, and the number of digits after the point. Groups of four decimal digits
//! follow. Each of these fields takes two bytes.

use wisk_abi::data::decimal::Decimal;

use super::wire::{malformed, take};
use crate::io::convert::Scalar;
use crate::io::record_error::RecordError;

const POSITIVE: u16 = 0;
const NEGATIVE: u16 = 0x4000;
const NAN: u16 = 0xc000;
const INFINITY: u16 = 0xd000;
const NEGATIVE_INFINITY: u16 = 0xf000;
const MAX_SCALE: i64 = 0x3fff;

pub(super) fn decode(mut bytes: &[u8]) -> Result<Scalar<'static>, RecordError> {
    let mut next = || take(&mut bytes).map(u16::from_be_bytes);
    let (_, weight, sign, scale) = (next()?, next()?.cast_signed(), next()?, next()?);
    let is_negative = match sign {
        POSITIVE | NEGATIVE => sign == NEGATIVE,
        NAN => return Ok(Scalar::Float64(f64::NAN)),
        INFINITY => return Ok(Scalar::Float64(f64::INFINITY)),
        NEGATIVE_INFINITY => return Ok(Scalar::Float64(f64::NEG_INFINITY)),
        _ => return Err(malformed()),
    };
    // Groups of zeros at either end are left out.
    let group = |power: i32| {
        let stored = usize::try_from(i32::from(weight) - power).ok();
        stored
            .and_then(|index| bytes.as_chunks().0.get(index))
            .map_or(0, |&it| u16::from_be_bytes(it))
    };
    let (scale, fraction_groups) = (u32::from(scale), scale.div_ceil(4));
    let powers = (-i32::from(fraction_groups)..=i32::from(weight).max(0)).rev();
    let padding = 4 * u32::from(fraction_groups) - scale;

    let short = powers
        .clone()
        .try_fold(0_i64, |sum, power| sum.checked_mul(10_000)?.checked_add(group(power).into()));
    if let Some(padded) = short {
        let size = i128::from(padded / 10_i64.pow(padding));
        let unscaled = if is_negative { -size } else { size };
        return Ok(Scalar::Decimal(Decimal { unscaled, scale }));
    }
    let digits: String = powers.map(|power| format!("{:04}", group(power))).collect();
    let digits = digits[..digits.len() - padding as usize].trim_start_matches('0');
    Ok(Scalar::Digits(Decimal::format(is_negative, digits, scale).into()))
}

/// Appends `-12.50`, `1.2E+03`, `NaN` or `inf`, unless a column of `kept_scale` would round it.
#[inline]
pub(super) fn encode(
    text: &str,
    kept_scale: Option<i16>,
    out: &mut Vec<u8>,
) -> Result<(), RecordError> {
    let mut push = |numbers: &[u16]| out.extend(numbers.iter().flat_map(|it| it.to_be_bytes()));
    let is_negative = text.starts_with('-');
    let size = text.strip_prefix(['-', '+']).unwrap_or(text);
    let is = |word: &str| size.eq_ignore_ascii_case(word);
    if is("nan") || is("inf") || is("infinity") {
        let infinity = if is_negative { NEGATIVE_INFINITY } else { INFINITY };
        push(&[0, 0, if is("nan") { NAN } else { infinity }, 0]);
        return Ok(());
    }

    let refuse = |reason: &str| RecordError::new(format!("{:?} {reason}", format!("{text:.80}")));
    let (number, exponent) = size.split_once(['e', 'E']).unwrap_or((size, "0"));
    let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
    let digits = || whole.bytes().chain(fraction.bytes());
    let is_number = digits().next().is_some() && digits().all(|digit| digit.is_ascii_digit());
    let exponent = exponent.parse::<i32>().ok().filter(|_| is_number);
    let exponent = i64::from(exponent.ok_or_else(|| refuse("is not a number"))?);
    let scale = (fraction.len() as i64 - exponent).max(0);

    // Each digit that is not 0, with its power of ten.
    let powers = (i64::MIN..whole.len() as i64 + exponent).rev();
    let nonzero = digits().zip(powers).filter(|(digit, _)| *digit != b'0');
    let mut groups: Vec<u16> = Vec::new();
    let mut weight = None;
    for (digit, power) in nonzero {
        if let Some(kept) = kept_scale.filter(|&kept| -power > kept.into()) {
            return Err(refuse(&format!(
                "would be rounded to {kept} decimal places; round it first"
            )));
        }
        let index = (*weight.get_or_insert(power.div_euclid(4)) - power.div_euclid(4)) as usize;
        groups.resize(index + 1, 0);
        groups[index] += u16::from(digit - b'0') * 10_u16.pow(power.rem_euclid(4) as u32);
    }
    let header = (u16::try_from(groups.len()), i16::try_from(weight.unwrap_or(0)), scale);
    let (Ok(count), Ok(weight), ..=MAX_SCALE) = header else {
        return Err(refuse("has too many digits for `numeric`"));
    };
    let sign = if is_negative && count > 0 { NEGATIVE } else { POSITIVE };
    push(&[count, weight.cast_unsigned(), sign, scale as u16]);
    push(&groups);
    Ok(())
}
