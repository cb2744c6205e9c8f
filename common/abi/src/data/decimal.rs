//! Decimal numbers that pass between text and columns without rounding.

use std::fmt;

/// The most digits that any [`Decimal`] can hold.
pub const MAX_PRECISION: u32 = 38;

/// The number `unscaled` × 10<sup>−`scale`</sup>.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Decimal {
    pub unscaled: i128,
    pub scale: u32,
}

fn times_power_of_ten(number: i128, power: u32) -> Option<i128> {
    if number == 0 { Some(0) } else { number.checked_mul(10_i128.checked_pow(power)?) }
}

impl Decimal {
    /// Reads `-12.50` or `1.2E+03`. Zeros at the end are kept if there is room for them. `None` if
    /// the text is no number or has too many digits.
    pub fn parse(text: &str) -> Option<Self> {
        let (number, exponent) = match text.split_once(['e', 'E']) {
            Some((number, exponent)) => (number, exponent.parse::<i16>().ok()?),
            None => (text, 0),
        };
        let digits = number.strip_prefix(['-', '+']).unwrap_or(number);
        let (whole, fraction) = digits.split_once('.').unwrap_or((digits, ""));
        if whole.is_empty() && fraction.is_empty() {
            return None;
        }
        // Zeros are multiplied in only when another digit follows, so that trailing zeros cannot
        // overflow.
        let (mut unscaled, mut zeros) = (0_i128, 0_u32);
        for digit in whole.chars().chain(fraction.chars()) {
            zeros += 1;
            if let digit @ 1.. = digit.to_digit(10)? {
                unscaled = times_power_of_ten(unscaled, zeros)?.checked_add(digit.into())?;
                zeros = 0;
            }
        }
        if number.starts_with('-') {
            unscaled = -unscaled;
        }
        let written_scale = fraction.len() as i64 - i64::from(exponent);
        let min_scale = if unscaled == 0 { 0 } else { written_scale - i64::from(zeros) };
        let at = |scale: i64| {
            let unscaled = times_power_of_ten(unscaled, (scale - min_scale).try_into().ok()?)?;
            Some(Self { unscaled, scale: scale.try_into().ok()? })
        };
        at(written_scale.max(0)).or_else(|| at(min_scale.max(0)))
    }

    /// The unscaled value at another scale, unless that would drop a digit or overflow.
    pub fn at_scale(self, scale: u32) -> Option<i128> {
        if scale >= self.scale || self.unscaled == 0 {
            return times_power_of_ten(self.unscaled, scale.saturating_sub(self.scale));
        }
        let divisor = 10_i128.checked_pow(self.scale - scale)?;
        (self.unscaled % divisor == 0).then(|| self.unscaled / divisor)
    }

    /// Puts the point among the `digits` of an unscaled value, however many there are.
    pub fn format(is_negative: bool, digits: &str, scale: u32) -> String {
        let mut text = "-".repeat(is_negative.into());
        text.extend(std::iter::repeat_n('0', (scale as usize + 1).saturating_sub(digits.len())));
        text.push_str(digits);
        if scale > 0 {
            text.insert(text.len() - scale as usize, '.');
        }
        text
    }
}

impl fmt::Display for Decimal {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        // Division in 128 bits is slow in a sandbox.
        let size = self.unscaled.unsigned_abs();
        let digits = u64::try_from(size).map_or_else(|_| size.to_string(), |size| size.to_string());
        formatter.write_str(&Self::format(self.unscaled < 0, &digits, self.scale))
    }
}

/// Copies a big-endian two's complement number into another width. `None` if it does not fit.
pub fn resize_signed(number: &[u8], into: &mut [u8]) -> Option<()> {
    let sign = |bytes: &[u8]| if bytes.first().is_some_and(|&top| top >= 0x80) { 0xff } else { 0 };
    let (dropped, kept) = number.split_at(number.len().saturating_sub(into.len()));
    let (padding, rest) = into.split_at_mut(into.len() - kept.len());
    padding.fill(sign(number));
    rest.copy_from_slice(kept);
    dropped.iter().all(|&byte| byte == sign(kept)).then_some(())
}
