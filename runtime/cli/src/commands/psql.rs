//! `wisk psql`

use std::ffi::OsString;
use std::os::unix::process::CommandExt;
use std::process::Command;

use anyhow::{Context, Result};
use percent_encoding::percent_decode_str;

use crate::exit::Usage;
use crate::flags::DatabaseFlags;
use crate::programs;

const EXAMPLES: &str = "\
Examples:
  wisk psql
  wisk psql -- -c 'select id, state from wisk.jobs order by id desc limit 10'";

/// Open psql on the cluster's database
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    #[command(flatten)]
    database: DatabaseFlags,
    /// For psql
    #[arg(last = true)]
    args: Vec<OsString>,
}

pub fn run(args: Args) -> Result<()> {
    let (url, password) = take_password(&args.database.url()?)?;
    let mut psql = Command::new(programs::postgres("psql", None)?);
    // Every user of the machine can read a process's arguments.
    psql.envs(password.map(|password| ("PGPASSWORD", password)));
    Err(psql.args(["--dbname", &url]).args(args.args).exec()).context("cannot run psql")
}

/// By hand, since Postgres's URLs may have several hosts or none, which no URL parser allows.
fn take_password(url: &str) -> Result<(String, Option<String>)> {
    let (scheme, rest) = url.split_once("://").ok_or_else(|| {
        Usage("the database must be given as postgres://USER:PASSWORD@HOST:PORT/NAME".to_owned())
    })?;
    let (place, query) = rest.split_once('?').unwrap_or((rest, ""));
    let mut password = None;
    let mut url = format!("{scheme}://{place}");
    if let Some((credentials, hosts)) = place.rsplit_once('@')
        && let Some((user, secret)) = credentials.split_once(':')
    {
        (url, password) = (format!("{scheme}://{user}@{hosts}"), Some(secret));
    }
    let mut separator = '?';
    for setting in query.split_terminator('&') {
        match setting.strip_prefix("password=") {
            Some(secret) => password = Some(secret),
            None => {
                url.push(std::mem::replace(&mut separator, '&'));
                url.push_str(setting);
            }
        }
    }
    Ok((url, password.map(|secret| percent_decode_str(secret).decode_utf8_lossy().into_owned())))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_password_leaves_the_url_wherever_it_stands() {
        for (given, url, password) in [
            ("postgres://u:p%40ss@a:1,b:2/d", "postgres://u@a:1,b:2/d", Some("p@ss")),
            (
                "postgres://u@/d?password=x&host=/run&a=b",
                "postgres://u@/d?host=/run&a=b",
                Some("x"),
            ),
            ("postgres://h:5432/d?user=me@corp", "postgres://h:5432/d?user=me@corp", None),
        ] {
            assert_eq!(take_password(given).unwrap(), (url.into(), password.map(Into::into)));
        }
    }
}
