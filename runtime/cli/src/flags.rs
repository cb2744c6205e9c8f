//! Flags that several commands share.

use std::fs;
use std::num::NonZero;
use std::os::unix::fs::MetadataExt;
use std::path::{self, Path, PathBuf};
use std::{env, thread};

use anyhow::{Context, ensure};
use rustix::process::geteuid;
use wisk_data::{Roots, RootsConfig};
use wisk_engine::{EngineConfig, Limits, Parallelism, WorkerInfo};
use wisk_service::tables::parse_connection;

use crate::job_inputs::InputFlags;
use crate::private_files::make_private_dir;

/// The folder of a cluster that `wisk up` runs.
#[derive(Clone, clap::Args)]
pub struct StateFlags {
    /// The folder where `wisk up` keeps its database and settings
    #[arg(long, env = "WISK_STATE", value_name = "DIR", default_value = ".wisk")]
    pub state: PathBuf,
}

impl StateFlags {
    /// Where `wisk up` writes the URL of the database that it uses.
    pub fn database_url_file(&self) -> PathBuf {
        self.state.join("database-url")
    }
}

/// How to find the cluster's database.
#[derive(Clone, clap::Args)]
pub struct DatabaseFlags {
    /// The Postgres to use [default: the one that `wisk up` runs in --state]
    #[arg(long, env = "WISK_DATABASE_URL", value_name = "URL", hide_env_values = true)]
    pub database_url: Option<String>,
    #[command(flatten)]
    pub state: StateFlags,
}

impl DatabaseFlags {
    pub fn url(&self) -> anyhow::Result<String> {
        if let Some(url) = &self.database_url {
            return Ok(url.clone());
        }
        let file = self.state.database_url_file();
        let url = fs::read_to_string(&file).with_context(|| {
            format!(
                "no database is known: start `wisk up` here, or give --state or --database-url \
                 (cannot read {})",
                file.display()
            )
        })?;
        Ok(url.trim().to_owned())
    }
}

/// Where jobs' files are.
#[derive(Clone, clap::Args)]
pub struct DataFlags {
    /// The data root, which jobs' paths are relative to: a folder, or an s3://, gs://, az:// or hdfs:// URL
    #[arg(long, env = "WISK_DATA", value_name = "ROOT", default_value = ".")]
    pub data: String,
    /// Makes another root available to jobs as the folder NAME; may be repeated
    #[arg(long = "mount", env = "WISK_MOUNT", value_name = "NAME=ROOT")]
    pub mounts: Vec<String>,
}

impl DataFlags {
    /// Opens the roots, with wisk's own folders out of jobs' reach. It blocks.
    pub fn open(&self, private: &[&Path]) -> anyhow::Result<Roots> {
        let private = private.iter().map(path::absolute).collect::<Result<_, _>>()?;
        let config = RootsConfig { root: self.data.clone(), mounts: self.mounts.clone(), private };
        Ok(Roots::open(&config)?)
    }
}

/// What an engine may use: that of `wisk run`, or of each worker.
#[derive(Clone, clap::Args)]
pub struct EngineFlags {
    #[command(flatten)]
    pub data: DataFlags,
    /// A Postgres database that jobs may use under NAME; may be repeated, and the variable takes
    /// one per line
    #[arg(
        long = "connection",
        env = "WISK_CONNECTION",
        value_name = "NAME=URL",
        value_delimiter = '\n',
        hide_env_values = true
    )]
    pub connections: Vec<String>,
    /// How many tasks run at once [default: the number of cores]
    #[arg(long, env = "WISK_SLOTS", value_name = "N", value_parser = clap::value_parser!(u32).range(1..=4096))]
    pub slots: Option<u32>,
    /// The memory for sandboxes, snapshots and compiles [default: three quarters of the machine's]
    #[arg(long, env = "WISK_TOTAL_MEMORY", value_name = "MB", value_parser = positive_parser())]
    pub total_memory: Option<u32>,
    /// Memory for shuffled and cached data, beyond which it goes to disk
    #[arg(long, env = "WISK_BLOCK_MEMORY", value_name = "MB", default_value_t = 512, value_parser = clap::value_parser!(u64).range(..=u64::from(u32::MAX)))]
    pub block_memory: u64,
    /// Changes one limit, such as result_rows=5000000; may be repeated
    #[arg(long = "limit", env = "WISK_LIMIT", value_name = "NAME=VALUE", value_delimiter = ',', value_parser = limit)]
    pub limits: Vec<String>,
    /// The folder for compiled modules [default: ~/.cache/wisk]
    #[arg(long, env = "WISK_CACHE_DIR", value_name = "DIR")]
    pub cache_dir: Option<PathBuf>,
    /// The folder for data that does not fit in memory [default: inside --cache-dir]
    #[arg(long, env = "WISK_SCRATCH_DIR", value_name = "DIR")]
    pub scratch_dir: Option<PathBuf>,
}

impl EngineFlags {
    /// Makes the engine's folders and opens its roots, so it blocks. The engine is `local` and has
    /// no network until the caller says otherwise.
    pub fn config(&self, state: &StateFlags) -> anyhow::Result<EngineConfig> {
        let cache_dir = self.cache_dir.clone().unwrap_or_else(default_cache_dir);
        let scratch_dir = self.scratch_dir.clone().unwrap_or_else(|| cache_dir.join("scratch"));
        make_cache_dir(&cache_dir)?;
        make_private_dir(&scratch_dir, "--scratch-dir")?;
        let mut limits = Limits::default();
        for setting in &self.limits {
            limits.set(setting).map_err(anyhow::Error::msg)?;
        }
        let connections = self.connections.iter().map(|it| it.trim()).filter(|it| !it.is_empty());
        let connections = connections.map(parse_connection).collect::<Result<_, _>>()?;
        let roots = self.data.open(&[&state.state, &cache_dir, &scratch_dir])?;
        let cores = || thread::available_parallelism().map_or(1, NonZero::get) as u32;
        Ok(EngineConfig {
            member: WorkerInfo {
                id: "local".to_owned(),
                address: String::new(),
                slots: self.slots.unwrap_or_else(cores),
                draining: false,
            },
            memory_mb: self.total_memory.map(u64::from),
            block_memory_mb: self.block_memory,
            roots: roots.with_connections(connections)?,
            scratch_dir,
            cache_dir,
            limits,
            network: None,
        })
    }
}

/// The options that a job has wherever it runs.
#[derive(clap::Args)]
pub struct JobFlags {
    /// The memory of each sandbox [default: the limit default_memory_mb]
    #[arg(long, env = "WISK_MEMORY", value_name = "MB", value_parser = positive_parser())]
    pub memory: Option<u32>,
    /// Fails the job after this much running time [default: the limit default_timeout_secs]
    #[arg(long, env = "WISK_TIMEOUT", value_name = "SECS", value_parser = positive_parser())]
    pub timeout: Option<u32>,
    /// The default number of partitions; auto is one for each slot [default: the limit default_parallelism]
    #[arg(long, env = "WISK_PARALLELISM", value_name = "N|auto")]
    pub parallelism: Option<Parallelism>,
    /// Seeds the job's random numbers; give an earlier job's to reproduce it [default: random]
    #[arg(long, env = "WISK_SEED", value_name = "N")]
    pub seed: Option<u64>,
    /// Samples the job's tasks, and prints the functions that took the most time
    #[arg(long)]
    pub profile: bool,
    #[command(flatten)]
    pub inputs: InputFlags,
}

fn positive_parser() -> clap::builder::RangedI64ValueParser<u32> {
    clap::value_parser!(u32).range(1..=i64::from(i32::MAX))
}

/// Checks a limit as it is parsed, so that a wrong one is a usage error.
fn limit(setting: &str) -> Result<String, String> {
    Limits::default().set(setting).map(|()| setting.to_owned())
}

pub fn default_cache_dir() -> PathBuf {
    let folder = |variable| env::var_os(variable).map(PathBuf::from).filter(|p| p.is_absolute());
    match folder("XDG_CACHE_HOME").or_else(|| Some(folder("HOME")?.join(".cache"))) {
        Some(caches) => caches.join("wisk"),
        None => env::temp_dir().join(format!("wisk-{}", geteuid().as_raw())),
    }
}

/// The cache's contents run as native code, so no other user may be able to write there.
pub fn make_cache_dir(dir: &Path) -> anyhow::Result<()> {
    make_private_dir(dir, "--cache-dir")?;
    let metadata = fs::metadata(dir)?;
    ensure!(
        metadata.uid() == geteuid().as_raw() && metadata.mode() & 0o022 == 0,
        "other users can write to {}, so compiled modules are not safe there: make it yours alone \
         (chmod 700), or choose another folder with --cache-dir",
        dir.display()
    );
    Ok(())
}
