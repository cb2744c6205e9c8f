//! The flags of `--manager yarn`.

use std::path::PathBuf;

use clap::value_parser;
use url::Url;
use wisk_data::hadoop::Keytab;
use wisk_service::launcher::{WorkerCommand, YarnService};

use crate::error::UsageError;

#[derive(clap::Args)]
#[command(next_help_heading = "YARN (Hadoop's configuration is read from HADOOP_CONF_DIR)")]
pub struct YarnFlags {
    /// The ResourceManager's web address; with several, all of them, separated by commas
    #[arg(long, env = "WISK_YARN_URL", value_name = "URL", value_delimiter = ',')]
    yarn_url: Vec<Url>,
    /// The name of the YARN services, to which a number is appended
    #[arg(long, env = "WISK_YARN_SERVICE", value_name = "NAME", default_value = "wisk")]
    yarn_service: String,
    /// The queue to run in [default: the cluster's]
    #[arg(long, env = "WISK_YARN_QUEUE", value_name = "NAME")]
    yarn_queue: Option<String>,
    /// The user who owns the service [default: the principal's first part, HADOOP_USER_NAME, or
    /// this user]
    #[arg(long, env = "WISK_YARN_USER", value_name = "NAME")]
    yarn_user: Option<String>,
    /// Each worker's virtual cores, which is also its number of task slots
    #[arg(long, env = "WISK_YARN_VCORES", value_name = "N", default_value_t = 4, value_parser = value_parser!(u32).range(1..=4096))]
    yarn_vcores: u32,
    /// Each worker's memory, three quarters of it for sandboxes
    #[arg(long, env = "WISK_YARN_MEMORY", value_name = "MB", default_value_t = 8192, value_parser = value_parser!(u32).range(256..))]
    yarn_memory: u32,
    /// A file to copy to each worker's current folder; may be repeated
    #[arg(long, env = "WISK_YARN_FILE", value_name = "FILE")]
    yarn_file: Vec<PathBuf>,
    /// A setting of the service, such as yarn.service.am-resource.memory=2048; may be repeated
    #[arg(long, env = "WISK_YARN_PROPERTY", value_name = "NAME=VALUE", value_parser = property)]
    yarn_property: Vec<(String, String)>,
    /// The Kerberos principal of the launcher, the service and its workers
    #[arg(long, env = Keytab::PRINCIPAL_VARIABLE, value_name = "NAME/HOST@REALM", requires = "kerberos_keytab")]
    kerberos_principal: Option<String>,
    /// The keytab file of --kerberos-principal, on this machine
    #[arg(long, env = Keytab::FILE_VARIABLE, value_name = "FILE", requires = "kerberos_principal")]
    kerberos_keytab: Option<String>,
}

fn property(setting: &str) -> Result<(String, String), &'static str> {
    let (name, value) = setting.split_once('=').ok_or("it is not NAME=VALUE")?;
    Ok((name.to_owned(), value.to_owned()))
}

impl YarnFlags {
    pub fn service(self, command: &WorkerCommand) -> Result<YarnService, UsageError> {
        if self.yarn_url.is_empty() {
            return Err(UsageError("--manager yarn needs --yarn-url".to_owned()));
        }
        let has_data = command.args.iter().any(|flag| flag.split('=').next() == Some("--data"))
            || command.env.iter().chain(&command.secrets).any(|(name, _)| name == "WISK_DATA");
        if !has_data {
            let reason = "workers on YARN need a data root that all of them reach: add \
                          `-- --data hdfs:///PATH`";
            return Err(UsageError(reason.to_owned()));
        }
        let keytab = self.kerberos_principal.zip(self.kerberos_keytab);
        Ok(YarnService {
            urls: self.yarn_url,
            name: self.yarn_service,
            queue: self.yarn_queue,
            user: self.yarn_user,
            keytab: keytab.map(|(principal, file)| Keytab { principal, file }),
            vcores: self.yarn_vcores,
            memory_mb: self.yarn_memory,
            files: self.yarn_file,
            properties: self.yarn_property,
        })
    }
}
