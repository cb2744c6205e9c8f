//! How much a tenant stores in the data root. Mounts are the operator's, and do not count.

use wisk_abi::{Fault, FaultCode};

use crate::error::Result;
use crate::roots::ResolvedPath;
use crate::store::FileType;
use crate::{Roots, path};

/// The fault for files that would pass `ceiling_mb`.
pub fn over_file_ceiling(ceiling_mb: u64) -> Fault {
    Fault::new(
        FaultCode::TenantCeiling,
        format!("the tenant may store {ceiling_mb} MiB of files; delete some"),
    )
}

impl Roots {
    /// How many bytes the tenant may store in place of whatever is at `path`. This lists all of its
    /// files.
    pub fn bytes_allowed_at(&self, path: &str, ceiling_mb: u64) -> Result<u64, Fault> {
        let resolved = self.resolve_path(path)?;
        self.bytes_under_ceiling(&resolved, ceiling_mb, |key| key == resolved.key)
    }

    /// How many bytes the tenant may add at `target`, once the keys that match `is_replaced` are
    /// deleted.
    pub(crate) fn bytes_under_ceiling(
        &self,
        target: &ResolvedPath,
        ceiling_mb: u64,
        is_replaced: impl Fn(&str) -> bool,
    ) -> Result<u64> {
        if !target.root.name.is_empty() {
            return Ok(u64::MAX);
        }
        let (mut room, mut folders) =
            (ceiling_mb.saturating_mul(1 << 20), vec![self.resolve_path("")?]);
        while let Some(folder) = folders.pop() {
            for (name, stat) in self.children(&folder)? {
                match stat.kind {
                    _ if is_replaced(&path::join(&folder.key, &name)) => {}
                    FileType::Folder => folders.push(folder.join(&name)),
                    FileType::File => room = room.saturating_sub(stat.size),
                    FileType::Other => {}
                }
            }
        }
        Ok(room)
    }
}
