//! The operator's limits on what one job may take.

use serde::{Deserialize, Serialize};

use crate::Parallelism;

const MB: u64 = 1 << 20;

macro_rules! limits {
    ($($(#[doc = $doc:literal])+ $name:ident = $default:expr;)+) => {
        /// Sizes are in MiB where the name ends in `_mb`.
        #[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
        pub struct Limits {
            $($(#[doc = $doc])+ pub $name: u64,)+
        }

        impl Default for Limits {
            fn default() -> Self {
                Self { $($name: $default,)+ }
            }
        }

        impl Limits {
            pub const NAMES: &[&str] = &[$(stringify!($name)),+];

            fn field(&mut self, name: &str) -> Option<&mut u64> {
                match name {
                    $(stringify!($name) => Some(&mut self.$name),)+
                    _ => None,
                }
            }
        }
    };
}

limits! {
    /// A module's size.
    module_mb = 64;
    /// The time to compile a module.
    compile_secs = 120;
    /// The memory to compile a module.
    compile_mb = 4096;
    /// A sandbox's memory, for a job that asks for none.
    default_memory_mb = 1024;
    /// The most memory that a job may ask for.
    memory_mb = 4096;
    /// The elements in a sandbox's tables.
    table_elements = 1_000_000;
    /// A sandbox's call stack.
    stack_mb = 8;
    /// The running time of a job that asks for none.
    default_timeout_secs = 24 * 3600;
    /// The most running time that a job may ask for.
    timeout_secs = 7 * 24 * 3600;
    /// The default number of partitions, for a job that asks for none; 0 for `auto`.
    default_parallelism = 8;
    /// An RDD's partitions.
    partitions = 1_000_000;
    /// An action's lineage, as sent to the host.
    plan_mb = 16;
    /// The longest chain of RDDs in a lineage.
    plan_depth = 20_000;
    /// The driver's memory at an action, without its empty pages.
    snapshot_mb = 2048;
    /// The shuffle output that a job keeps on one worker.
    shuffle_mb = 256 * 1024;
    /// The cached partitions that a job keeps on one worker.
    cache_mb = 256 * 1024;
    /// What a job's tasks have spilled on one worker at one time.
    spill_mb = 256 * 1024;
    /// What a job writes to files from one worker.
    output_mb = 1024 * 1024;
    /// What one action returns to the driver.
    collect_mb = 512;
    /// The rows of a job's result.
    result_rows = 1_000_000;
    /// The size of a job's result.
    result_mb = 64;
    /// The log that is kept: half from its start and half from its end.
    log_kept_mb = 4;
    /// The log that a job may write, kept or not.
    log_mb = 256;
    /// A job's journal, without its checkpoints. Beyond it the job goes on and records no more.
    journal_mb = 1024;
    /// The streams that a sandbox has open at once.
    streams = 4096;
    /// A job's named counters.
    counters = 1000;
}

impl Limits {
    pub fn default_parallelism(&self) -> Parallelism {
        match u32::try_from(self.default_parallelism) {
            Ok(count @ 1..) => Parallelism::Partitions(count),
            _ => Parallelism::Auto,
        }
    }

    /// The limit of each sandbox of a job that asks for `asked_mb`.
    pub fn sandbox_mb(&self, asked_mb: Option<u64>) -> u64 {
        const ALL_THAT_32_BITS_ADDRESS: u64 = 4096;
        asked_mb.unwrap_or(self.default_memory_mb).min(self.memory_mb).min(ALL_THAT_32_BITS_ADDRESS)
    }

    /// Applies one `name=value`.
    pub fn set(&mut self, setting: &str) -> Result<(), String> {
        let (name, value) = setting
            .split_once('=')
            .ok_or_else(|| format!("`{setting}` is not of the form name=value"))?;
        if name.trim() == "default_parallelism" {
            let parallelism: Parallelism = value.trim().parse()?;
            self.default_parallelism = parallelism.partitions().unwrap_or(0).into();
            return Ok(());
        }
        let field = self.field(name.trim()).ok_or_else(|| {
            format!("there is no limit `{name}`; there are {}", Self::NAMES.join(", "))
        })?;
        *field = value
            .trim()
            .parse()
            .ok()
            .filter(|value| (1..=u64::from(u32::MAX)).contains(value))
            .ok_or_else(|| {
                format!("the limit `{name}` needs a whole number from 1 to {}", u32::MAX)
            })?;
        Ok(())
    }
}

pub(crate) fn mib_to_bytes(count: u64) -> u64 {
    count.saturating_mul(MB)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_manual_lists_every_limit_with_its_default() {
        let manual = include_str!("../../../docs/limits.md").replace(',', "");
        let mut limits = Limits::default();
        for name in Limits::NAMES {
            let cells = format!("| `{name}` | {} |", limits.field(name).unwrap());
            assert!(manual.contains(&cells), "docs/limits.md lacks {cells}");
        }
    }

    #[test]
    fn a_setting_is_a_known_name_and_a_positive_number() {
        let mut limits = Limits::default();
        for setting in ["streams", "stream=1", "streams=0", "streams=-1", "streams=4294967296"] {
            assert!(limits.set(setting).is_err(), "{setting}");
        }
        limits.set(" streams = 7").unwrap();
        assert_eq!(limits, Limits { streams: 7, ..Limits::default() });
    }
}
