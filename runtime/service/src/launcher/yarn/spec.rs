//! What YARN is given: the service's spec, and the files that it copies to each container.
//!
//! Other users can read a spec, and YARN passes its command through two shells. So the workers'
//! flags and environment are in a script, which is one of the files.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::{Result, ensure};
use bytes::Bytes;
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use super::api::COMPONENT;
use super::service::YarnService;
use crate::launcher::manager::{CONTAINER_VARIABLE, WorkerCommand, memory_settings, read_file};
use crate::version::VERSION;
use wisk_data::hadoop::Keytab;

const PROGRAM: &str = "wisk";
const SCRIPT: &str = "wisk.sh";
const KEYTAB: &str = "wisk.keytab";
const CACHE: &str = "wisk.cache";

const PROPERTIES: [(&str, &str); 4] = [
    // A NodeManager would restart a worker after 30 s, and the launcher would never hear of it.
    ("yarn.service.container-failure.retry.max", "0"),
    // By default the service would give up after ten failures, and stop the workers that serve.
    ("yarn.service.container-failure-per-component.threshold", "2147483647"),
    // A node on which workers keep failing gets no more until this many seconds are over.
    ("yarn.service.failure-count-reset.window", "60"),
    ("yarn.service.am-failure.validity-interval-ms", "600000"),
];

pub(super) struct ServiceSpec {
    service: YarnService,
    /// By name.
    pub files: BTreeMap<String, Bytes>,
}

impl ServiceSpec {
    pub fn new(service: YarnService, command: &WorkerCommand) -> Result<Self> {
        let is_name_char = |it: char| it.is_ascii_lowercase() || it.is_ascii_digit() || it == '-';
        ensure!(
            service.name.starts_with(|it: char| it.is_ascii_lowercase())
                && service.name.chars().all(is_name_char),
            "a YARN service's name must be a lower-case letter, then such letters, digits and `-`"
        );
        let mut files = BTreeMap::from([
            (PROGRAM.to_owned(), read_file(Path::new(&command.program))?.into()),
            (SCRIPT.to_owned(), script(&service, command).into()),
        ]);
        if let Some(keytab) = &service.keytab {
            ensure!(
                keytab.principal.contains('/'),
                "YARN needs a service's principal to have the form NAME/HOST@REALM"
            );
            files.insert(KEYTAB.to_owned(), read_file(Path::new(&keytab.file))?.into());
        }
        for path in &service.files {
            let name = path.file_name().and_then(|name| name.to_str()).unwrap_or_default();
            let is_plain = |it: char| it.is_ascii_alphanumeric() || "-_.".contains(it);
            ensure!(
                name.starts_with(|it: char| it.is_ascii_alphanumeric())
                    && name.chars().all(is_plain),
                "the name of {} must be a letter or digit, then those and `-_.`",
                path.display()
            );
            let earlier = files.insert(name.to_owned(), read_file(path)?.into());
            ensure!(
                earlier.is_none() && ![KEYTAB, CACHE].contains(&name),
                "a worker's folder has a `{name}` already; rename {}",
                path.display()
            );
        }
        Ok(Self { service, files })
    }

    /// Changes with anything that calls for new workers.
    pub fn fingerprint(&self) -> String {
        let mut hash = Sha256::new_with_prefix(self.to_json("", "", 0).to_string());
        self.files.values().for_each(|content| hash.update(Sha256::digest(content)));
        hex::encode(hash.finalize())
    }

    /// `folder` is where the files are in HDFS.
    pub fn to_json(&self, name: &str, folder: &str, count: usize) -> Value {
        let service = &self.service;
        let mut properties = BTreeMap::from(PROPERTIES);
        properties.extend(service.properties.iter().map(|(name, value)| (&**name, &**value)));
        let file = |name| {
            let source = format!("{folder}/{name}");
            json!({ "type": "STATIC", "src_file": source, "dest_file": name, "visibility": "APPLICATION" })
        };
        let mut spec = json!({
            "name": name,
            "version": VERSION,
            "description": "wisk's workers, kept by `wisk launcher`",
            "queue": service.queue,
            "configuration": { "properties": properties },
            "components": [{
                "name": COMPONENT,
                "number_of_containers": count,
                // With `exec`, YARN's SIGTERM ends no shell before the worker has drained.
                "launch_command": format!("exec /bin/sh {SCRIPT}"),
                "restart_policy": "ALWAYS",
                "resource": { "cpus": service.vcores, "memory": service.memory_mb.to_string() },
                "configuration": { "files": self.files.keys().map(file).collect::<Vec<_>>() },
            }],
        });
        if let Some(Keytab { principal, .. }) = &service.keytab {
            let keytab = format!("hdfs://{folder}/{KEYTAB}");
            spec["kerberos_principal"] = json!({ "principal_name": principal, "keytab": keytab });
        }
        spec
    }
}

fn script(service: &YarnService, command: &WorkerCommand) -> String {
    let mut script = format!(
        r#"export WISK_LISTEN="$NM_HOST:0" WISK_INTERNAL_LISTEN="$NM_HOST:0"
export WISK_CACHE_DIR="$PWD/{CACHE}" {CONTAINER_VARIABLE}="$CONTAINER_ID"
# This keeps jobs out of the container's folder, which has secrets.
export WISK_STATE="$PWD"
"#
    );
    let mut settings = vec![("WISK_SLOTS", service.vcores.to_string())];
    settings.extend(memory_settings(service.memory_mb));
    if let Some(keytab) = &service.keytab {
        // The container's own token for HDFS runs out, by default within a week.
        script += "unset HADOOP_TOKEN_FILE_LOCATION\n";
        settings.push((Keytab::PRINCIPAL_VARIABLE, keytab.principal.clone()));
        settings.push((Keytab::FILE_VARIABLE, KEYTAB.to_owned()));
    }
    let given = command.env.iter().chain(&command.secrets);
    for (name, value) in settings.into_iter().chain(given.map(|(name, it)| (&**name, it.clone()))) {
        script += &format!("export {}\n", quote(&format!("{name}={value}")));
    }
    let flags: String = command.args.iter().map(|flag| format!(" {}", quote(flag))).collect();
    script + &format!("exec ./{PROGRAM} worker{flags}\n")
}

fn quote(word: &str) -> String {
    format!("'{}'", word.replace('\'', r"'\''"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_shell_reads_a_quoted_word_back_unchanged() {
        let word = "it's $(echo a) `echo b` \"${HOME}\" \\ * \n;";
        let script = format!("printf %s {}", quote(word));
        let output = std::process::Command::new("sh").args(["-c", &script]).output().unwrap();
        assert_eq!(String::from_utf8(output.stdout).unwrap(), word);
    }
}
