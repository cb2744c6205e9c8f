//! Numbers as people write them.

use wisk_abi::FaultCode;

use crate::io::record_error::RecordError;

/// What separates a number's fraction.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(in crate::io) enum NumberNotation {
    Point,
    Comma,
    /// The job has not said, and the file is comma-separated or is not CSV.
    #[default]
    ProbablyPoint,
    /// The job has not said, and the delimiter is not a comma, so numbers may have a decimal comma.
    Unknown,
}

impl NumberNotation {
    #[inline]
    pub(super) fn has_point(self) -> bool {
        matches!(self, Self::Point | Self::ProbablyPoint)
    }
}

const SPACES: [char; 5] = [' ', '\u{a0}', '\u{202f}', '\'', '’'];

/// Whether `whole` is digits in thousands, such as `12,345`. India groups all but the last in twos.
fn is_grouped(whole: &str, mark: char) -> bool {
    let groups: Vec<&str> = whole.split(mark).collect();
    let [first, middle @ .., last] = &groups[..] else { return false };
    groups.iter().all(|group| group.bytes().all(|byte| byte.is_ascii_digit()))
        && (1..=3).contains(&first.len())
        && !first.starts_with('0')
        && middle.iter().all(|group| group.len() == 3 || (group.len() == 2 && mark == ','))
        && last.len() == 3
}

/// Rewrites the number in the form that Rust parses. A text that is not a number comes back nearly
/// unchanged, and fails to parse later.
#[cold]
pub(super) fn normalize(cell: &str, notation: NumberNotation) -> Result<String, RecordError> {
    let text = cell.trim();
    let (sign, digits) = match text.strip_prefix(['-', '−']) {
        Some(digits) => ("-", digits),
        None => ("", text.strip_prefix('+').unwrap_or(text)),
    };
    let last_mark = digits.chars().rfind(|c| matches!(c, '.' | ','));
    let other = |mark| if mark == '.' { ',' } else { '.' };
    let is_numeric =
        digits.chars().all(|c| c.is_ascii_digit() || ".,eE+-".contains(c) || SPACES.contains(&c));
    let point = match (notation, last_mark) {
        (NumberNotation::Comma, _) => ',',
        (NumberNotation::Point, _) | (_, None) => '.',
        _ if !is_numeric || !digits.contains(|c: char| c.is_ascii_digit()) => '.',
        (_, Some(mark)) => {
            let is_repeated = digits.matches(mark).count() > 1;
            let point = if is_repeated { other(mark) } else { mark };
            let is_ambiguous = !is_repeated && is_grouped(digits, mark);
            // If this file has decimal commas, a 1.234 elsewhere in it has been misread as a
            // fraction.
            let is_unexpected = notation == NumberNotation::ProbablyPoint
                && point == ','
                && (!is_repeated || is_grouped(digits, mark));
            if is_ambiguous || is_unexpected {
                let reason = format!(
                    "{text:?} is not guessed: say how numbers are written, with `decimal_comma` or `decimal_point`"
                );
                return Err(RecordError::with_code(FaultCode::AmbiguousInput, reason));
            }
            point
        }
    };
    let (whole, fraction) =
        digits.split_once(point).map_or((digits, None), |(whole, rest)| (whole, Some(rest)));
    let whole = match SPACES.into_iter().chain([other(point)]).find(|&mark| is_grouped(whole, mark))
    {
        Some(mark) => whole.replace(mark, ""),
        None if whole.contains(['.', ',']) && is_numeric => {
            return Err(RecordError::new(format!(
                "{text:?} is not a number with {point:?} before its fraction"
            )));
        }
        None => whole.to_owned(),
    };
    Ok(format!(
        "{sign}{whole}{}{}",
        if fraction.is_some() { "." } else { "" },
        fraction.unwrap_or("")
    ))
}
