//! Delta, Iceberg and Hudi tables. Their folders keep the files of deleted rows, and only a log
//! says which files count.

use wisk_abi::{Fault, FaultCode};

use crate::error::Result;
use crate::store::FileType;
use crate::{Roots, path};

/// Each format's name and log folder. If the folder's name is a common one, a file in it must also
/// have the third string in its name.
const LOGS: [(&str, &str, Option<&str>); 3] = [
    ("a Delta Lake", "_delta_log", None),
    ("an Apache Hudi", ".hoodie", None),
    ("an Apache Iceberg", "metadata", Some(".metadata.json")),
];

/// Fails if `folder` is such a table. `may_have` returns false for names that the folder is known
/// to lack.
pub(super) fn check(roots: &Roots, folder: &str, may_have: impl Fn(&str) -> bool) -> Result<()> {
    for (format, log, file_name) in LOGS.into_iter().filter(|(_, log, _)| may_have(log)) {
        // A path that the job may not read does not count as a log.
        let found =
            roots.resolve_path(&path::join(folder, log)).and_then(|log| Ok((log.stat()?, log)));
        let log = match found {
            Ok((Some(stat), log)) if stat.kind == FileType::Folder => log,
            Err(fault) if fault.code == FaultCode::Io => return Err(fault),
            _ => continue,
        };
        let is_log = match file_name {
            Some(part) => roots.children(&log)?.iter().any(|(name, _)| name.contains(part)),
            None => true,
        };
        if is_log {
            let folder = if folder.is_empty() { "." } else { folder };
            let message = format!(
                "`{folder}` is {format} table, so its files may hold deleted or repeated rows; \
                 export it as plain Parquet, or read all its files with `ignore_table_log`"
            );
            return Err(Fault::new(FaultCode::BadFile, message));
        }
    }
    Ok(())
}
