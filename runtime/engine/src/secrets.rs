//! A job's secrets, and masking their values in what the job prints and in its errors.

use std::collections::BTreeMap;
use std::fmt;
use std::ops::Range;
use std::sync::Arc;

use aho_corasick::{AhoCorasick, AhoCorasickKind};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::ProgressUpdate;

const MASK: &[u8] = b"***";
pub const MAX_SECRET_BYTES: usize = 16 << 10;
const MAX_SECRETS: usize = 32;
/// A shorter line of a secret, such as JSON's `},`, would be masked all over the log.
const MIN_MASKED_LINE_BYTES: usize = 8;

/// Each secret's value by its name. Cheap to clone, and free for a job that has none.
#[derive(Clone, Default)]
pub struct JobSecrets(Option<Arc<Masker>>);

struct Masker {
    values: BTreeMap<String, String>,
    patterns: Vec<String>,
    searcher: AhoCorasick,
}

pub fn check_secret_name(name: &str) -> Result<(), String> {
    let is_word = |letter: char| letter.is_ascii_alphanumeric() || letter == '_';
    if name.len() <= 128
        && name.starts_with(is_word)
        && name.chars().all(|letter| is_word(letter) || ".-".contains(letter))
    {
        return Ok(());
    }
    // The name is not repeated, since it may be a mistaken NAME=VALUE.
    Err("a secret's name has up to 128 letters, digits, `_`, `.` and `-`, \
         and does not start with `.` or `-`"
        .to_owned())
}

pub fn check_secret_value(value: &[u8]) -> Result<&str, String> {
    let fault = match str::from_utf8(value) {
        _ if value.len() > MAX_SECRET_BYTES => "a secret may have 16 KiB",
        Ok(text) if text.trim().is_empty() => "the secret is empty",
        Ok(text) if !text.contains('\0') => return Ok(text),
        _ => "a secret must be UTF-8 text with no NUL; store other bytes in Base64",
    };
    Err(fault.to_owned())
}

/// The forms in which a job is likely to print a value by mistake.
fn mask_patterns(value: &str) -> Vec<String> {
    let value = value.trim();
    let quoted = [format!("{value:?}"), serde_json::Value::from(value).to_string()];
    let escaped = quoted.iter().map(|quoted| &quoted[1..quoted.len() - 1]);
    let lines = value.lines().map(str::trim).filter(|line| line.len() >= MIN_MASKED_LINE_BYTES);
    [value].into_iter().chain(escaped).chain(lines).map(str::to_owned).collect()
}

impl JobSecrets {
    pub fn new(values: BTreeMap<String, String>) -> Result<Self, String> {
        if values.is_empty() {
            return Ok(Self(None));
        } else if values.len() > MAX_SECRETS {
            return Err(format!("a job may have {MAX_SECRETS} secrets"));
        }
        let mut patterns = Vec::new();
        for (name, value) in &values {
            check_secret_name(name)?;
            check_secret_value(value.as_bytes()).map_err(|fault| format!("`{name}`: {fault}"))?;
            patterns.extend(mask_patterns(value));
        }
        patterns.sort();
        patterns.dedup();
        // A DFA of long secrets would take hundreds of megabytes.
        let kind = Some(AhoCorasickKind::NoncontiguousNFA);
        let searcher = AhoCorasick::builder().kind(kind).build(&patterns);
        let searcher = searcher.map_err(|error| error.to_string())?;
        Ok(Self(Some(Arc::new(Masker { values, patterns, searcher }))))
    }

    pub(crate) fn variables(&self) -> impl Iterator<Item = (&String, &String)> {
        self.0.iter().flat_map(|masker| &masker.values)
    }

    /// The length of the longest text that is masked.
    pub(crate) fn longest_pattern(&self) -> usize {
        self.0.as_ref().map_or(0, |masker| masker.searcher.max_pattern_len())
    }

    /// The earliest position from which the rest of `text` is the beginning of a secret.
    pub(crate) fn partial_secret_start(&self, text: &[u8]) -> Option<usize> {
        let start_of = |pattern: &String| {
            let earliest = (text.len() + 1).saturating_sub(pattern.len());
            let pattern = pattern.as_bytes();
            (earliest..text.len())
                .find(|&start| text[start] == pattern[0] && pattern.starts_with(&text[start..]))
        };
        self.0.as_ref()?.patterns.iter().filter_map(start_of).min()
    }

    /// Returns `part` of `text` with its secrets masked, even those that lie only partly within it.
    pub(crate) fn masked_part(&self, text: &[u8], part: Range<usize>) -> String {
        let Some(masker) = &self.0 else {
            return String::from_utf8_lossy(&text[part]).into_owned();
        };
        let mut hidden: Vec<Range<usize>> = Vec::new();
        // Matches come in the order of their ends.
        for found in masker.searcher.find_overlapping_iter(text) {
            let mut range = found.start().max(part.start)..found.end().min(part.end);
            if range.is_empty() {
                continue;
            }
            while let Some(earlier) = hidden.pop_if(|earlier| earlier.end >= range.start) {
                range.start = range.start.min(earlier.start);
            }
            hidden.push(range);
        }
        let (mut masked, mut position) = (Vec::new(), part.start);
        for range in hidden {
            masked.extend_from_slice(&text[position..range.start]);
            masked.extend_from_slice(MASK);
            position = range.end;
        }
        masked.extend_from_slice(&text[position..part.end]);
        String::from_utf8_lossy(&masked).into_owned()
    }

    pub(crate) fn mask(&self, text: &mut String) {
        if self.0.is_some() {
            *text = self.masked_part(text.as_bytes(), 0..text.len());
        }
    }

    /// Masks everything except the log, which each sandbox masks as it prints.
    pub(crate) fn masked_progress(&self, mut progress: ProgressUpdate) -> ProgressUpdate {
        if self.0.is_none() {
            return progress;
        }
        let of_actions = progress.actions.iter_mut().map(|action| &mut action.error);
        let of_tasks = progress.tasks.iter_mut().map(|task| &mut task.error);
        of_actions.chain(of_tasks).flatten().for_each(|fault| self.mask(&mut fault.message));
        if let Some(counters) = &mut progress.counters {
            for (mut name, count) in std::mem::take(counters) {
                self.mask(&mut name);
                let total = counters.entry(name).or_default();
                *total = total.saturating_add(count);
            }
        }
        progress
    }
}

impl fmt::Debug for JobSecrets {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_list().entries(self.variables().map(|(name, _)| name)).finish()
    }
}

/// For the other workers that run the job's tasks.
impl Serialize for JobSecrets {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.variables().collect::<BTreeMap<_, _>>().serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for JobSecrets {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Self::new(BTreeMap::deserialize(deserializer)?).map_err(serde::de::Error::custom)
    }
}

#[cfg(test)]
pub(crate) mod tests {
    use super::*;

    pub fn secrets(values: &[&str]) -> JobSecrets {
        let named = values.iter().zip(0..).map(|(value, n)| (format!("S{n}"), value.to_string()));
        JobSecrets::new(named.collect()).unwrap()
    }

    fn masked(values: &[&str], text: &str) -> String {
        let mut text = text.to_owned();
        secrets(values).mask(&mut text);
        text
    }

    #[test]
    fn overlapping_secrets_leave_nothing_of_either() {
        assert_eq!(masked(&["abcd", "cdef", "bc"], "é abcdef, bc é"), "é ***, *** é");
        assert_eq!(masked(&["b", "d", "abcde"], "-abcde-"), "-***-");
    }

    #[test]
    fn a_value_is_masked_when_escaped_and_line_by_line() {
        let key = "{\n  \"key\": \"a\\b\u{1}\",\n}\n";
        let json = serde_json::Value::from(key.trim());
        assert_eq!(masked(&[key], &format!("{:?} {json}", key.trim())), "\"***\" \"***\"");
        assert_eq!(masked(&[key], &key.replace('\n', " | ")), "{ |   *** | } | ");
    }

    #[test]
    fn debug_output_has_only_names() {
        assert_eq!(format!("{:?}", secrets(&["hunter2"])), r#"["S0"]"#);
    }
}
