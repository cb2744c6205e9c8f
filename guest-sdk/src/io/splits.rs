//! Divides files among partitions: large ones are split, and small ones are packed together.

use wisk_abi::data::{InputCompression, InputFile, Split};

use crate::job;

/// A smaller partition is not worth a task, and a larger one would leave slots idle at the end of
/// the stage.
const PARTITION_BYTES: std::ops::RangeInclusive<u64> = 1 << 20..=64 << 20;
/// Opening a file is about as much work as reading this much.
const OPEN_COST_BYTES: u64 = 32 << 10;
const TYPICAL_COMPRESSION_RATIO: u64 = 4;

#[derive(Clone, Copy)]
pub(super) enum Splitting<'a> {
    /// Each file is one record, even if it is empty.
    Never,
    Where(&'a dyn Fn(&InputFile) -> bool),
}

/// Returns each partition's splits, in the order of the files and of the bytes in them.
pub(super) fn plan_partitions(
    mut files: Vec<InputFile>,
    splitting: Splitting,
    min_partitions: usize,
) -> Vec<Vec<Split>> {
    let job = job::info();
    files.retain(|file| file.size > 0 || matches!(splitting, Splitting::Never));
    let can_split = |file: &InputFile| matches!(splitting, Splitting::Where(can) if can(file));
    // With a minimum, ignore the cost of opening. It would put cuts where there are no bytes, and
    // give too few partitions.
    let open_bytes = if min_partitions > 1 { 0 } else { OPEN_COST_BYTES };
    let weight = |file: &InputFile| {
        let is_compressed = !can_split(file) && InputCompression::from_path(&file.path).is_some();
        file.size * if is_compressed { TYPICAL_COMPRESSION_RATIO } else { 1 }
    };
    let total: u64 = files.iter().map(|file| weight(file) + open_bytes).sum();
    // Round up to a multiple of the slots, so that the last wave of tasks is full.
    let count = total
        .div_ceil(*PARTITION_BYTES.end())
        .max(1)
        .next_multiple_of(job.default_parallelism.max(1).into());
    let mut packer = PartitionPacker {
        partitions: Vec::new(),
        current: Vec::new(),
        used: 0,
        unassigned_bytes: total,
        target_bytes: total
            .div_ceil(count.min(job.max_partitions.into()))
            .max(*PARTITION_BYTES.start()),
        // One partition over the limit is enough for the limit to be reported.
        min_partitions: min_partitions.min(job.max_partitions as usize + 1),
    };

    let mut files_left = files.len();
    for file in files {
        files_left -= 1;
        let mut start = 0;
        if can_split(&file) {
            while file.size - start > packer.remaining_bytes() {
                let end = start + packer.remaining_bytes();
                packer.add(Split { file: file.clone(), start, end }, end - start);
                start = end;
            }
        } else if weight(&file) >= packer.partition_bytes() {
            packer.close();
        }
        let (rest, is_whole) = (weight(&file) - start + open_bytes, !can_split(&file));
        packer.add(Split { end: file.size, file, start }, rest);
        if is_whole && packer.partitions.len() + files_left < packer.min_partitions {
            packer.close();
        }
    }
    packer.close();
    packer.partitions
}

struct PartitionPacker {
    partitions: Vec<Vec<Split>>,
    current: Vec<Split>,
    used: u64,
    /// The weight of the current partition and all later ones.
    unassigned_bytes: u64,
    target_bytes: u64,
    min_partitions: usize,
}

impl PartitionPacker {
    fn partition_bytes(&self) -> u64 {
        let missing = self.min_partitions.saturating_sub(self.partitions.len()).max(1);
        (self.unassigned_bytes / missing as u64).clamp(1, self.target_bytes)
    }

    fn remaining_bytes(&self) -> u64 {
        self.partition_bytes() - self.used
    }

    fn add(&mut self, split: Split, weight: u64) {
        self.current.push(split);
        self.used += weight;
        if self.used >= self.partition_bytes() {
            self.close();
        }
    }

    fn close(&mut self) {
        if !self.current.is_empty() {
            self.partitions.push(std::mem::take(&mut self.current));
            self.unassigned_bytes -= std::mem::take(&mut self.used);
        }
    }
}
