//! The flags that describe a job for a cluster, shared by `wisk submit`, `retry` and `schedules put`.

use std::collections::BTreeMap;
use std::path::Path;

use base64::prelude::{BASE64_STANDARD, Engine};
use wisk_service::wire::{JobChanges, NewJob};

use crate::client::ApiClient;
use crate::flags::JobFlags;
use crate::job_inputs::parse_key_value;
use crate::{job_source, runtime, terminal};

#[derive(clap::Args)]
pub struct ModuleFlags {
    /// A .wasm file, a crate's folder to build, or an uploaded module's name or digest
    job: String,
    /// Takes JOB as an uploaded module's name, even if a folder or a file here has that name
    #[arg(long, conflicts_with = "bin")]
    uploaded: bool,
    /// Which of a crate's programs to build
    #[arg(long, value_name = "NAME")]
    bin: Option<String>,
}

/// A module that the cluster has.
pub struct UploadedModule {
    /// Its name or digest.
    pub reference: String,
    /// The name of its program, if it was uploaded just now.
    pub program: Option<String>,
}

impl ModuleFlags {
    /// Builds and uploads the module if it is on this machine.
    pub fn upload(self, client: &ApiClient, quiet: bool) -> anyhow::Result<UploadedModule> {
        let (job, path) = (&self.job, Path::new(&self.job));
        let is_path = job.contains('/') || job.starts_with('.') || job.ends_with(".wasm");
        let is_local =
            !self.uploaded && (is_path || path.is_file() || path.join("Cargo.toml").exists());
        if !is_path && !self.uploaded && !quiet && path.exists() {
            terminal::note(&if is_local {
                format!(
                    "Using ./{job} from this machine. For the uploaded module `{job}`, add --uploaded."
                )
            } else {
                format!("Using the uploaded module `{job}`, since ./{job} has no Cargo.toml.")
            });
        }
        if !is_local {
            return Ok(UploadedModule { reference: self.job, program: None });
        }
        let module = job_source::load(path, self.bin.as_deref())?;
        let program = Some(module.name.clone());
        let reference = runtime::block_on(client.upload(module, None))?.digest;
        Ok(UploadedModule { reference, program })
    }
}

#[derive(clap::Args)]
pub struct RequestFlags {
    /// A name for people to know the job by [default: the module's]
    #[arg(long)]
    name: Option<String>,
    /// The job's priority; a higher one runs first [default: 0]
    #[arg(long, env = "WISK_PRIORITY", value_name = "N", allow_negative_numbers = true)]
    priority: Option<i32>,
    /// How many attempts the job gets, if its worker is lost [default: 3]
    #[arg(long, env = "WISK_MAX_ATTEMPTS", value_name = "N")]
    max_attempts: Option<u32>,
    /// A label to find the job by; may be repeated
    #[arg(long = "label", value_name = "KEY=VALUE", value_parser = parse_key_value)]
    labels: Vec<(String, String)>,
    #[command(flatten)]
    options: JobFlags,
    /// The job's arguments
    #[arg(last = true)]
    args: Vec<String>,
}

impl RequestFlags {
    /// Removes a flag's default and environment variable, for `wisk retry`, where a flag that is
    /// left out keeps the earlier job's value.
    pub fn without_default(flag: clap::Arg) -> clap::Arg {
        const IDS: [&str; 7] =
            ["name", "priority", "max_attempts", "memory", "timeout", "parallelism", "seed"];
        if !IDS.contains(&flag.get_id().as_str()) {
            return flag;
        }
        let help = flag.get_help().map(ToString::to_string).unwrap_or_default();
        flag.env(None).help(help.split(" [default").next().unwrap_or_default().to_owned())
    }

    /// Builds the request, with an empty `module` for the caller to set. This reads the attached
    /// files.
    pub fn into_job(self) -> anyhow::Result<NewJob> {
        let inputs = &self.options.inputs;
        let encode = |(name, bytes)| (name, BASE64_STANDARD.encode::<Vec<u8>>(bytes));
        Ok(NewJob {
            module: String::new(),
            args: self.args,
            env: inputs.env()?,
            files: inputs.read_files()?.into_iter().map(encode).collect(),
            secrets: inputs.secret_names()?,
            start_at: None,
            name: self.name,
            priority: self.priority,
            timeout_secs: self.options.timeout,
            memory_mb: self.options.memory,
            parallelism: self.options.parallelism,
            max_attempts: self.max_attempts,
            seed: self.options.seed,
            profile: self.options.profile,
            labels: BTreeMap::from_iter(self.labels),
        })
    }

    pub fn into_changes(self) -> anyhow::Result<JobChanges> {
        let job = self.into_job()?;
        Ok(JobChanges {
            module: None,
            args: Some(job.args).filter(|args| !args.is_empty()),
            env: job.env,
            files: job.files,
            secrets: job.secrets,
            labels: job.labels,
            name: job.name,
            priority: job.priority,
            timeout_secs: job.timeout_secs,
            memory_mb: job.memory_mb,
            parallelism: job.parallelism,
            max_attempts: job.max_attempts,
            seed: job.seed,
            profile: job.profile.then_some(true),
            start_at: None,
        })
    }
}
