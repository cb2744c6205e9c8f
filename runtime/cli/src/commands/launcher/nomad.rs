//! The flags of `--manager nomad`.

use std::path::PathBuf;

use url::Url;
use wisk_service::launcher::{NomadJob, NomadTls};

use crate::error::UsageError;

#[derive(clap::Args)]
#[command(next_help_heading = "Nomad (its token is read from NOMAD_TOKEN)")]
pub struct NomadFlags {
    /// Nomad's HTTP API
    #[arg(long, env = "NOMAD_ADDR", value_name = "URL", default_value = "http://127.0.0.1:4646")]
    nomad_url: Url,
    /// The certificate authority that signed Nomad's certificate
    #[arg(long, env = "NOMAD_CACERT", value_name = "FILE")]
    nomad_ca: Option<PathBuf>,
    /// The launcher's own certificate, where Nomad asks for one
    #[arg(long, env = "NOMAD_CLIENT_CERT", value_name = "FILE")]
    nomad_client_cert: Option<PathBuf>,
    /// The private key of --nomad-client-cert
    #[arg(long, env = "NOMAD_CLIENT_KEY", value_name = "FILE")]
    nomad_client_key: Option<PathBuf>,
    /// The name in Nomad's certificate, such as server.global.nomad [default: the URL's host]
    #[arg(long, env = "NOMAD_TLS_SERVER_NAME", value_name = "NAME")]
    nomad_tls_server_name: Option<String>,
    /// The job's namespace
    #[arg(long, env = "NOMAD_NAMESPACE", value_name = "NAME", default_value = "default")]
    nomad_namespace: String,
    /// The job's name
    #[arg(long, env = "WISK_NOMAD_JOB", value_name = "NAME", default_value = "wisk")]
    nomad_job: String,
    /// The CPU reserved for each worker
    #[arg(long, env = "WISK_NOMAD_CPU", value_name = "MHZ", default_value_t = 2000)]
    nomad_cpu: u32,
    /// The memory reserved for each worker, three quarters of it for sandboxes
    #[arg(long, env = "WISK_NOMAD_MEMORY", value_name = "MB", default_value_t = 8192)]
    nomad_memory: u32,
}

impl NomadFlags {
    pub fn job(self, uses_variable: bool) -> Result<NomadJob, UsageError> {
        if self.nomad_client_cert.is_some() != self.nomad_client_key.is_some() {
            return Err(UsageError("give both NOMAD_CLIENT_CERT and NOMAD_CLIENT_KEY".to_owned()));
        }
        Ok(NomadJob {
            address: self.nomad_url,
            token: std::env::var("NOMAD_TOKEN").ok(),
            tls: NomadTls {
                ca_file: self.nomad_ca,
                identity: self.nomad_client_cert.zip(self.nomad_client_key),
                server_name: self.nomad_tls_server_name,
            },
            namespace: self.nomad_namespace,
            name: self.nomad_job,
            cpu_mhz: self.nomad_cpu,
            memory_mb: self.nomad_memory,
            uses_variable,
        })
    }
}
