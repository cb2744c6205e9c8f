use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use wisk_abi::FaultCode;
use wisk_data::FrameSource;

use super::{BlockBudget, BlockKind, BlockManager, BlockReader};
use crate::Limits;

fn store(memory_budget: u64, limits: &Limits) -> (Arc<BlockBudget>, BlockManager) {
    let block_budget = Arc::new(BlockBudget::new(memory_budget, std::env::temp_dir()));
    let blocks = BlockManager::new(
        BlockBudget::scratch_for_tenant(&block_budget, None, None),
        limits,
        1 << 20,
    );
    (block_budget, blocks)
}

fn drain(mut frames: BlockReader) -> Vec<Vec<u8>> {
    std::iter::from_fn(|| {
        let mut frame = vec![0; frames.read(&mut []).unwrap()];
        (frames.read(&mut frame).unwrap() > 0).then_some(frame)
    })
    .collect()
}

#[test]
fn frames_come_back_by_channel_in_order_from_memory_and_disk() {
    let mut random = StdRng::seed_from_u64(1);
    for budget in [0, 100_000, 3 << 20, 1 << 30] {
        let (block_budget, blocks) = store(budget, &Limits::default());
        let mut writer = blocks.create(BlockKind::Shuffle);
        let mut expected = vec![Vec::new(); 5];
        for size in [1, 100, 70_000, 9, 3_000_000, 2, 1_500_000, 40_000] {
            let pattern: [u8; 251] = std::array::from_fn(|_| random.random());
            let frame = pattern.repeat(size / 251 + 1)[..size].to_vec();
            let channel = random.random_range(0..4);
            writer.write(channel, &frame).unwrap();
            expected[channel as usize].push(frame);
        }
        let stored = blocks.put(writer.finish().unwrap());
        for (channel, expected) in expected.iter().enumerate() {
            assert!(drain(blocks.get(stored.block).unwrap().channel(channel as u32)) == *expected);
        }
        assert!(block_budget.memory_used.load(Relaxed) <= budget);
        assert_eq!(block_budget.disk_used.load(Relaxed) > 0, budget < 1 << 30);

        blocks.free(&[stored.block]);
        assert_eq!(
            (block_budget.memory_used.load(Relaxed), block_budget.disk_used.load(Relaxed)),
            (0, 0)
        );
    }
}

#[test]
fn the_checksum_sees_contents_order_and_channel() {
    let (_, blocks) = store(1 << 20, &Limits::default());
    let checksum = |frames: &[(u32, &str)]| {
        let mut writer = blocks.create(BlockKind::Shuffle);
        for (channel, frame) in frames {
            writer.write(*channel, frame.as_bytes()).unwrap();
        }
        blocks.put(writer.finish().unwrap()).checksum
    };
    let original = checksum(&[(0, "a"), (0, "b")]);
    assert_eq!(original, checksum(&[(0, "a"), (0, "b")]));
    for other in [[(0, "a"), (0, "c")], [(0, "b"), (0, "a")], [(0, "a"), (1, "b")]] {
        assert_ne!(original, checksum(&other));
    }
}

#[test]
fn a_limit_counts_only_the_blocks_that_still_exist() {
    let (_, blocks) = store(1 << 30, &Limits { spill_mb: 1, ..Limits::default() });
    let frame = vec![1; 600_000];
    for _ in 0..3 {
        blocks.create(BlockKind::Spill).write(0, &frame).unwrap();
    }
    let mut writer = blocks.create(BlockKind::Spill);
    writer.write(0, &frame).unwrap();
    assert_eq!(writer.write(0, &frame).unwrap_err().code, FaultCode::SpillLimit);
}

#[test]
fn a_flood_of_tiny_frames_meets_a_limit() {
    let (_, blocks) = store(1 << 30, &Limits::default());
    let mut writer = blocks.create(BlockKind::Shuffle);
    let refusal = (0..100_000).find_map(|_| writer.write(0, b"x").err());
    assert_eq!(refusal.unwrap().code, FaultCode::ShuffleLimit);
}
