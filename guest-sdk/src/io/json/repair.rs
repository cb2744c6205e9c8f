//! What common writers put in JSON although the standard forbids it.

/// Quotes Python's bare `NaN` and `Infinity` and, with `replace_invalid`, replaces each unpaired
/// surrogate with U+FFFD. Returns `None` if the line needs neither.
#[cold]
pub(in crate::io) fn repair_json(line: &str, replace_invalid: bool) -> Option<String> {
    let (mut repaired, mut rest, mut is_in_string) = (String::new(), line, false);
    while let Some(next) = rest.chars().next() {
        let word = ["NaN", "Infinity", "-Infinity"].into_iter().find(|word| rest.starts_with(word));
        let (length, replacement) = match (next, word) {
            (_, Some(word)) if !is_in_string => (word.len(), Some(format!("\"{word}\""))),
            ('\\', _) => match (code_unit(rest), rest.get(6..).and_then(code_unit)) {
                (Some(0xd800..=0xdbff), Some(0xdc00..=0xdfff)) => (12, None),
                (Some(0xd800..=0xdfff), _) if replace_invalid => (6, Some("\\ufffd".to_owned())),
                _ => (1 + rest[1..].chars().next().map_or(0, char::len_utf8), None),
            },
            _ => (next.len_utf8(), None),
        };
        is_in_string ^= next == '"';
        repaired.push_str(replacement.as_deref().unwrap_or(&rest[..length]));
        rest = &rest[length..];
    }
    (repaired != line).then_some(repaired)
}

/// The number of a `\uXXXX` at the start of `text`.
fn code_unit(text: &str) -> Option<u16> {
    u16::from_str_radix(text.strip_prefix("\\u")?.get(..4)?, 16).ok()
}
