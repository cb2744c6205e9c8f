//! Turns the Spark settings of a batch into a job's options.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::str::FromStr;

use serde::Deserialize;
use serde_json::Value;
use utoipa::ToSchema;
use wisk_engine::Limits;

use crate::api::error::{ApiError, ApiResult};
use crate::wire::NewJob;

/// A setting with one of these prefixes sets an environment variable. Unlike in Spark, the driver
/// and the tasks get the same variables.
const VARIABLE_PREFIXES: [&str; 3] =
    ["spark.executorEnv.", "spark.yarn.appMasterEnv.", "spark.kubernetes.driverEnv."];
/// Bounds the log line that lists the ignored settings.
const MAX_IGNORED_LIST_CHARS: usize = 4000;

/// Livy's request. A field that is not listed here is ignored, with a line in the log.
#[derive(Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub(in crate::api) struct NewBatch {
    /// An uploaded module's name or digest, or the path of a module in the data root.
    pub file: String,
    #[schema(value_type = Option<Vec<String>>)]
    args: Option<Vec<Value>>,
    name: Option<String>,
    /// Paths in the data root, to attach.
    pub files: Option<Vec<String>>,
    /// Such as `2g`. The larger of this and `executorMemory` is the memory of each sandbox.
    driver_memory: Option<String>,
    executor_memory: Option<String>,
    #[schema(value_type = Option<BTreeMap<String, String>>)]
    conf: Option<BTreeMap<String, Value>>,
    #[serde(flatten)]
    #[schema(ignore)]
    others: BTreeMap<String, Value>,
}

impl NewBatch {
    /// The job without its module and files, and any lines with which its log should start.
    pub fn job_options(&self, limits: &Limits) -> ApiResult<(NewJob, Option<String>)> {
        let args = self.args.iter().flatten().map(|argument| scalar_to_string("args", argument));
        let mut job = NewJob { args: args.collect::<ApiResult<_>>()?, ..NewJob::default() };
        let given = self.others.iter().filter(|(_, value)| !is_empty(value));
        let mut ignored: Vec<&str> = given.map(|(name, _)| name.as_str()).collect();
        let mut driver_memory = self.driver_memory.clone();
        let mut executor_memory = self.executor_memory.clone();

        for (key, value) in self.conf.iter().flatten().filter(|(_, value)| !value.is_null()) {
            let text = || scalar_to_string(key, value);
            match key.as_str() {
                "spark.app.name" => job.name = Some(text()?),
                "spark.driver.memory" => _ = driver_memory.get_or_insert(text()?),
                "spark.executor.memory" => _ = executor_memory.get_or_insert(text()?),
                "spark.default.parallelism" => job.parallelism = parse(key, value)?,
                "spark.yarn.maxAppAttempts" => job.max_attempts = parse(key, value)?,
                "spark.wisk.priority" => job.priority = parse(key, value)?,
                "spark.wisk.timeout_secs" => job.timeout_secs = parse(key, value)?,
                "spark.wisk.seed" => job.seed = parse(key, value)?,
                "spark.wisk.secrets" => {
                    let names = text()?;
                    let names = names.split(',').map(str::trim).filter(|name| !name.is_empty());
                    job.secrets = names.map(str::to_owned).collect();
                }
                _ if key.starts_with("spark.wisk.") => {
                    return Err(ApiError::invalid(format!(
                        "there is no setting `{key:.100}`; `spark.wisk.` has priority, \
                         timeout_secs, seed and secrets"
                    )));
                }
                _ => match VARIABLE_PREFIXES.iter().find_map(|prefix| key.strip_prefix(prefix)) {
                    Some(variable) => _ = job.env.insert(variable.to_owned(), text()?),
                    None => ignored.push(key),
                },
            }
        }
        job.name = self.name.clone().or(job.name);

        let mut log = String::new();
        if !ignored.is_empty() {
            // Only names, since a Spark setting's value is often a password.
            let names = ignored.join(", ").replace(char::is_control, " ");
            log += &format!(
                "wisk: these Spark settings are ignored: {names:.MAX_IGNORED_LIST_CHARS$}\n"
            );
        }
        let sizes = driver_memory.iter().chain(&executor_memory).map(|size| parse_memory_mb(size));
        if let Some(asked) = sizes.collect::<ApiResult<Vec<_>>>()?.into_iter().max() {
            let granted = asked.min(limits.memory_mb);
            if granted < asked {
                log += &format!(
                    "wisk: each sandbox gets {granted} MiB, the most on this cluster, not {asked}\n"
                );
            }
            job.memory_mb = Some(granted.try_into().unwrap_or(u32::MAX));
        }
        Ok((job, Some(log).filter(|log| !log.is_empty())))
    }
}

fn is_empty(value: &Value) -> bool {
    value.is_null() || value.as_array().is_some_and(Vec::is_empty)
}

/// Livy takes a number or a boolean wherever it takes a string.
fn scalar_to_string(key: &str, value: &Value) -> ApiResult<String> {
    match value {
        Value::String(text) => Ok(text.clone()),
        Value::Number(_) | Value::Bool(_) => Ok(value.to_string()),
        _ => Err(ApiError::invalid(format!("`{key:.100}` takes only strings and numbers"))),
    }
}

fn parse<T: FromStr<Err: Display>>(key: &str, value: &Value) -> ApiResult<Option<T>> {
    let parsed = scalar_to_string(key, value)?.trim().parse();
    parsed.map(Some).map_err(|error| ApiError::invalid(format!("`{key}`: {error}")))
}

/// Reads a size as Spark does, where a number alone is in MiB. It rounds up.
fn parse_memory_mb(size: &str) -> ApiResult<u64> {
    let lower = size.trim().to_ascii_lowercase();
    let (digits, unit) = lower.split_at(lower.bytes().take_while(u8::is_ascii_digit).count());
    let shift = match unit {
        "b" => Some(0),
        "k" | "kb" => Some(10),
        "" | "m" | "mb" => Some(20),
        "g" | "gb" => Some(30),
        "t" | "tb" => Some(40),
        _ => None,
    };
    let bytes = digits.parse::<u64>().ok().zip(shift).and_then(|(n, by)| n.checked_mul(1 << by));
    bytes.filter(|bytes| *bytes > 0).map(|bytes| bytes.div_ceil(1 << 20)).ok_or_else(|| {
        ApiError::invalid(format!("`{size:.100}` is not a size of memory such as 512m or 2g"))
    })
}
