//! How much a tenant stores in the data root. Mounts are the operator's, and do not count.

use wisk_abi::{Fault, FaultCode};

use crate::error::Result;
use crate::roots::Place;
use crate::store::Kind;
use crate::{Roots, path};

/// The fault for files that would pass `ceiling_mb`.
pub fn over_file_ceiling(ceiling_mb: u64) -> Fault {
    Fault::new(
        FaultCode::TenantCeiling,
        format!("the tenant may store {ceiling_mb} MiB of files; delete some"),
    )
}

impl Roots {
    /// How many bytes may take the place of whatever is at `path`. It lists all of the tenant's files.
    pub fn room_at(&self, path: &str, ceiling_mb: u64) -> Result<u64, Fault> {
        let place = self.place(path)?;
        self.room(&place, ceiling_mb, |key| key == place.key)
    }

    /// How many bytes may be added at `target`, if the files and folders with these keys go.
    pub(crate) fn room(
        &self,
        target: &Place,
        ceiling_mb: u64,
        is_replaced: impl Fn(&str) -> bool,
    ) -> Result<u64> {
        if !target.root.name.is_empty() {
            return Ok(u64::MAX);
        }
        let (mut room, mut folders) = (ceiling_mb.saturating_mul(1 << 20), vec![self.place("")?]);
        while let Some(folder) = folders.pop() {
            for (name, stat) in self.children(&folder)? {
                match stat.kind {
                    _ if is_replaced(&path::join(&folder.key, &name)) => {}
                    Kind::Folder => folders.push(folder.join(&name)),
                    Kind::File => room = room.saturating_sub(stat.size),
                    Kind::Other => {}
                }
            }
        }
        Ok(room)
    }
}
