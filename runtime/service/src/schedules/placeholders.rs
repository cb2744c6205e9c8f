//! Puts a tick's date and time into a schedule's arguments: `{{date}}`, `{{time-1h:%H}}` and the like.

use jiff::fmt::strtime;
use jiff::{Span, ZonedDateTime};

use super::error::ScheduleError;

const MAX_ARGS_BYTES: usize = 32 << 10;

pub(super) fn fill(args: &[String], tick: &ZonedDateTime) -> Result<Vec<String>, ScheduleError> {
    let mut bytes_left = MAX_ARGS_BYTES;
    let fill_next = |argument: &String| {
        let filled = fill_one(argument, tick)?;
        bytes_left =
            bytes_left.checked_sub(filled.len() + 1).ok_or(ScheduleError::ArgumentsTooLong)?;
        Ok(filled)
    };
    args.iter().map(fill_next).collect()
}

fn fill_one(argument: &str, tick: &ZonedDateTime) -> Result<String, ScheduleError> {
    if argument.len() > MAX_ARGS_BYTES {
        return Err(ScheduleError::ArgumentsTooLong);
    }
    let (mut filled, mut rest) = (String::new(), argument);
    while let Some((before, after)) = rest.split_once("{{") {
        filled += before;
        if let Some(after_escape) = after.strip_prefix("{{") {
            filled += "{{";
            rest = after_escape;
            continue;
        }
        // A third brace opens something of the job's own, such as a glob's alternatives.
        let inside = after.strip_prefix('{').inspect(|_| filled += "{").unwrap_or(after);
        let unknown =
            || ScheduleError::Placeholder("{{".chars().chain(after.chars()).take(40).collect());
        let placeholder;
        (placeholder, rest) = inside.split_once("}}").ok_or_else(unknown)?;
        filled += &expand_placeholder(placeholder.trim(), tick).ok_or_else(unknown)?;
    }
    Ok(filled + rest)
}

fn expand_placeholder(placeholder: &str, tick: &ZonedDateTime) -> Option<String> {
    let (expression, format) = placeholder.split_once(':').unzip();
    let (name, offset) = expression.unwrap_or(placeholder).split_at_checked(4)?;
    let default_format = match name {
        "date" => "%Y-%m-%d",
        "time" => "%Y-%m-%dT%H:%M:%S%:z",
        _ => return None,
    };
    let time =
        if offset.is_empty() { tick.clone() } else { tick.checked_add(span(offset)?).ok()? };
    strtime::format(format.unwrap_or(default_format), &time).ok()
}

/// Days are the calendar's, so one may have 23 or 25 hours.
fn span(offset: &str) -> Option<Span> {
    let (count, unit) = offset.split_at_checked(offset.len() - 1)?;
    let count: i64 = Some(count).filter(|count| count.starts_with(['+', '-']))?.parse().ok()?;
    match unit {
        "d" => Span::new().try_days(count).ok(),
        "h" => Span::new().try_hours(count).ok(),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn filled(argument: &str) -> Option<String> {
        fill_one(argument, &"2026-03-30T00:30[Europe/Berlin]".parse().unwrap()).ok()
    }

    #[test]
    fn placeholders_are_in_the_schedules_zone() {
        for (argument, expected) in [
            ("day={{date}}/", "day=2026-03-30/"),
            ("{{ time }}", "2026-03-30T00:30:00+02:00"),
            ("{{date-1d}} {{date+2d:%Y/%m}}", "2026-03-29 2026/04"),
            ("{{time-24h:%d %H:%M}}", "28 23:30"),
            ("{{{date}},b}", "{2026-03-30,b}"),
            (r#"{"a":{"b":1}} {{{{date}}"#, r#"{"a":{"b":1}} {{date}}"#),
        ] {
            assert_eq!(filled(argument).as_deref(), Some(expected));
        }
    }

    #[test]
    fn a_mistaken_placeholder_is_refused() {
        for mistake in ["ds", "", "date-1", "date1d", "dateé", "date-9999999d", "date:%", "daté"]
        {
            assert_eq!(filled(&format!("{{{{{mistake}}}}}")), None, "{mistake}");
        }
        assert_eq!(filled("{{date"), None);
    }
}
