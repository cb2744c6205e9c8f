//! A database's settings, read as libpq reads them: from a URL or `key=value` pairs, and then from
//! the environment.

use std::collections::BTreeMap;

use anyhow::{Context, Result};
use percent_encoding::percent_decode_str;

pub(super) const MALFORMED_URL: &str =
    "the database URL is not of the form postgres://USER:PASSWORD@HOST:PORT/NAME";

const ENVIRONMENT_VARIABLES: [(&str, &str); 10] = [
    ("host", "PGHOST"),
    ("port", "PGPORT"),
    ("dbname", "PGDATABASE"),
    ("user", "PGUSER"),
    ("password", "PGPASSWORD"),
    ("sslmode", "PGSSLMODE"),
    ("sslrootcert", "PGSSLROOTCERT"),
    ("sslcert", "PGSSLCERT"),
    ("sslkey", "PGSSLKEY"),
    ("channel_binding", "PGCHANNELBINDING"),
];

/// The settings, by libpq's keywords. It has no `Debug`, since it may hold a password.
#[derive(Default)]
pub struct ConnectionSettings(BTreeMap<String, String>);

impl ConnectionSettings {
    /// No error quotes the text.
    pub fn parse(text: &str) -> Result<Self> {
        let mut settings = Self::default();
        match text.strip_prefix("postgres://").or(text.strip_prefix("postgresql://")) {
            Some(rest) => settings.read_url(rest),
            None => settings.read_pairs(text),
        }
        .context(MALFORMED_URL)?;
        Ok(settings)
    }

    pub(super) fn add_environment(&mut self) {
        // A URL that disables TLS, like that of `wisk up`, must not clash with TLS variables that
        // are meant for another server.
        if self.0.get("sslmode").is_some_and(|mode| mode == "disable") {
            for key in ["sslrootcert", "channel_binding"] {
                self.0.entry(key.to_owned()).or_default();
            }
        }
        for (key, variable) in ENVIRONMENT_VARIABLES {
            if let Ok(value) = std::env::var(variable) {
                self.0.entry(key.to_owned()).or_insert(value);
            }
        }
    }

    /// Removes a setting. An empty one counts as absent, though it has still overridden its
    /// environment variable.
    pub fn take(&mut self, key: &str) -> Option<String> {
        self.0.remove(key).filter(|value| !value.is_empty())
    }

    /// Drops the empty settings, which the client library would take for values.
    pub(super) fn drop_empty(&mut self) {
        self.0.retain(|_, value| !value.is_empty());
    }

    /// As `key='value'` pairs, which both psql and the client library read.
    pub fn to_pairs(&self) -> String {
        let pairs = self.0.iter().map(|(key, value)| {
            format!("{key}='{}'", value.replace('\\', r"\\").replace('\'', r"\'"))
        });
        pairs.collect::<Vec<_>>().join(" ")
    }

    fn set(&mut self, key: &str, value: String) -> Option<()> {
        let is_keyword =
            !key.is_empty() && key.bytes().all(|c| c.is_ascii_lowercase() || c == b'_');
        is_keyword.then(|| drop(self.0.insert(key.to_owned(), value)))
    }

    /// Parses by hand, since these URLs may have several hosts or none, which no URL parser allows.
    fn read_url(&mut self, url: &str) -> Option<()> {
        // A password may hold a `?` or a `/`, but after both of them an `@` is part of the query.
        let ends_credentials =
            |before: &str| before.split_once('/').is_none_or(|(_, path)| !path.contains('?'));
        let (credentials, rest) =
            url.split_once('@').filter(|(before, _)| ends_credentials(before)).unwrap_or(("", url));
        let (user, password) = credentials.split_once(':').unwrap_or((credentials, ""));
        let (place, query) = rest.split_once('?').unwrap_or((rest, ""));
        let (addresses, database) = place.split_once('/').unwrap_or((place, ""));
        let addresses: Option<Vec<_>> = addresses.split(',').map(host_and_port).collect();
        let (hosts, ports): (Vec<_>, Vec<_>) = addresses?.into_iter().unzip();
        for (key, value) in [
            ("user", user),
            ("password", password),
            ("host", &hosts.join(",")),
            ("port", &ports.join(",")),
            ("dbname", database),
        ] {
            if !value.is_empty() {
                self.set(key, decode(value)?)?;
            }
        }
        for pair in query.split('&').filter(|pair| !pair.is_empty()) {
            match pair.split_once('=')? {
                // As JDBC writes it.
                ("ssl", "true") => self.set("sslmode", "require".to_owned())?,
                (key, value) => self.set(&decode(key)?, decode(value)?)?,
            }
        }
        Some(())
    }

    fn read_pairs(&mut self, mut text: &str) -> Option<()> {
        while !text.trim().is_empty() {
            let (key, rest) = text.split_once('=')?;
            let rest = rest.trim_start();
            let is_quoted = rest.starts_with('\'');
            let mut characters = rest[usize::from(is_quoted)..].chars();
            let mut value = String::new();
            loop {
                match characters.next() {
                    Some('\\') => value.extend(characters.next()),
                    Some('\'') if is_quoted => break,
                    Some(character) if is_quoted || !character.is_whitespace() => {
                        value.push(character)
                    }
                    None if is_quoted => return None,
                    _ => break,
                }
            }
            self.set(key.trim(), value)?;
            text = characters.as_str();
        }
        Some(())
    }
}

fn host_and_port(address: &str) -> Option<(&str, &str)> {
    let (host, port) = match address.strip_prefix('[') {
        Some(rest) => match rest.split_once(']')? {
            (host, "") => (host, ""),
            (host, rest) => (host, rest.strip_prefix(':')?),
        },
        None => address.split_once(':').unwrap_or((address, "")),
    };
    // Anything else may be the start of a password, which a later error would quote.
    port.bytes().all(|c| c.is_ascii_digit()).then_some((host, port))
}

fn decode(text: &str) -> Option<String> {
    percent_decode_str(text).decode_utf8().ok().map(Into::into)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_form_gives_its_settings() {
        for (given, pairs) in [
            (
                "postgres://u:p%40ss@a:1,[::1]/d",
                "dbname='d' host='a,::1' password='p@ss' port='1,' user='u'",
            ),
            ("postgres://u:a?b=c&d@h?port=1", "host='h' password='a?b=c&d' port='1' user='u'"),
            ("postgres://u:a/b@h/d", "dbname='d' host='h' password='a/b' user='u'"),
            ("postgresql://h/d?user=me@corp", "dbname='d' host='h' user='me@corp'"),
            ("postgres://u@/?host=%2Frun&ssl=true", "host='/run' sslmode='require' user='u'"),
            (r"host = h password='it\'s \\' user=a\ b", r"host='h' password='it\'s \\' user='a b'"),
        ] {
            assert_eq!(ConnectionSettings::parse(given).unwrap().to_pairs(), pairs);
        }
    }

    #[test]
    fn a_bad_form_is_refused_without_being_quoted() {
        for given in [
            "postgres://u:secret/a?b=c@h",
            "postgres://[::1",
            "postgres://h?secret",
            "postgres://h?a%20b=secret",
            "mysql://u:secret@h?a=b",
            "password='secret",
        ] {
            let error = ConnectionSettings::parse(given).err().expect(given);
            assert_eq!(format!("{error:#}"), MALFORMED_URL);
        }
    }
}
