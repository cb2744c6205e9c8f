//! Random pipelines give what the same steps give on a plain `Vec`.

use std::collections::{BTreeMap, BTreeSet};

use proptest::prelude::*;
use wisk_sdk::prelude::*;

type Pair = (u8, i64);

/// Records, and how many partitions they are in.
type Input = (Vec<Pair>, usize);

#[derive(Clone, Debug)]
enum Step {
    Map,
    Filter,
    FlatMap,
    FlatMapInto,
    Cache,
    Checkpoint,
    Distinct,
    Coalesce(usize),
    Repartition(usize),
    PartitionBy(usize),
    Reduce(usize),
    Aggregate(usize),
    Group(usize),
    SortedGroups,
    Sort(usize, bool),
    Union(Input),
    Cartesian(Input),
    Join { other: Input, keeps_unmatched_left: bool, keeps_unmatched_right: bool },
    BroadcastJoin(Input),
    Cogroup(Input),
    SubtractByKey(Input),
    Subtract(Input),
    Intersection(Input),
}

/// Few keys make hot ones, and many make a table overflow.
fn input(max_length: usize) -> impl Strategy<Value = Input> {
    let pairs = |keys| prop::collection::vec((0..keys, -5..5i64), 0..max_length);
    (prop_oneof![pairs(2u8), pairs(12), pairs(250)], 1..6usize)
}

fn step() -> impl Strategy<Value = Step> {
    use Step::*;
    let plain = [Map, Filter, FlatMap, FlatMapInto, Cache, Checkpoint, Distinct, SortedGroups];
    let sized = [Coalesce, Repartition, PartitionBy, Reduce, Aggregate, Group];
    let binary = [Union, BroadcastJoin, Cogroup, SubtractByKey, Subtract, Intersection];
    prop_oneof![
        8 => prop::sample::select(plain.to_vec()),
        6 => (0..sized.len(), 1..6usize).prop_map(move |(kind, n)| sized[kind](n)),
        6 => (0..binary.len(), input(60)).prop_map(move |(kind, other)| binary[kind](other)),
        4 => any::<(bool, bool)>().prop_flat_map(|(keeps_unmatched_left, keeps_unmatched_right)| {
            input(60).prop_map(move |other| Join { other, keeps_unmatched_left, keeps_unmatched_right })
        }),
        2 => (1..6usize, any::<bool>()).prop_map(|(n, ascending)| Sort(n, ascending)),
        1 => input(8).prop_map(Cartesian),
    ]
}

/// Depends on every value and on their order.
fn digest(values: impl IntoIterator<Item = i64>) -> i64 {
    values.into_iter().fold(7, |sum, value| (sum * 31 + value) % 1009)
}

fn sorted<T: Ord>(mut values: Vec<T>) -> Vec<T> {
    values.sort();
    values
}

fn row(left: Option<i64>, right: Option<i64>) -> i64 {
    digest([left.unwrap_or(77), right.unwrap_or(99)])
}

fn apply_to_rdd(rdd: Rdd<Pair>, step: &Step) -> Result<Rdd<Pair>> {
    let load = |(pairs, partitions): &Input| Context::new().parallelize(pairs.clone(), *partitions);
    Ok(match step {
        Step::Map => rdd.map(|(key, value)| (key / 2, value + 1)),
        Step::Filter => rdd.filter(|(_, value)| value % 3 != 0),
        Step::FlatMap => rdd.flat_map_values(|value| 0..value % 3),
        Step::FlatMapInto => {
            rdd.flat_map_into(|(key, value), out| out.extend([(key, value), (!key, 1)]))
        }
        Step::Cache => rdd.cache(),
        Step::Checkpoint => rdd.checkpoint()?,
        Step::Distinct => rdd.distinct(),
        Step::Coalesce(n) => rdd.coalesce(*n),
        Step::Repartition(n) => rdd.repartition(*n),
        Step::PartitionBy(n) => rdd.partition_by(*n),
        Step::Reduce(n) => rdd.reduce_by_key_with(*n, |a, b| a + b),
        Step::Aggregate(n) => {
            rdd.aggregate_by_key_with(*n, 0, |sum, it| sum + it % 7, |a, b| a + b)
        }
        Step::Group(n) => rdd.group_by_key_with(*n).map_values(|all| digest(sorted(all))),
        Step::SortedGroups => rdd.map_sorted_groups(|&value| value, |_, all| digest(all.take(3))),
        Step::Sort(n, ascending) => rdd.sort_by_key_with(*n, *ascending),
        Step::Union(other) => rdd.union(&load(other).partition_by(other.1)),
        Step::Cartesian(other) => rdd.cartesian(&load(other)).map(|(a, b)| (a.0 ^ b.0, a.1 - b.1)),
        Step::Join { other, keeps_unmatched_left, keeps_unmatched_right } => {
            match (keeps_unmatched_left, keeps_unmatched_right, &load(other)) {
                (false, false, other) => rdd.join(other).map_values(|(a, b)| row(Some(a), Some(b))),
                (true, false, other) => {
                    rdd.left_outer_join(other).map_values(|(a, b)| row(Some(a), b))
                }
                (false, true, other) => {
                    rdd.right_outer_join(other).map_values(|(a, b)| row(a, Some(b)))
                }
                (true, true, other) => rdd.full_outer_join(other).map_values(|(a, b)| row(a, b)),
            }
        }
        Step::BroadcastJoin(other) => {
            rdd.broadcast_join(&load(other)).map_values(|(a, b)| row(Some(a), Some(b)))
        }
        Step::Cogroup(other) => {
            rdd.cogroup(&load(other)).map_values(|(a, b)| digest(sorted(a)) - digest(b))
        }
        Step::SubtractByKey(other) => rdd.subtract_by_key(&load(other)),
        Step::Subtract(other) => rdd.subtract(&load(other)),
        Step::Intersection(other) => rdd.intersection(&load(other)),
    })
}

fn groups(pairs: &[Pair]) -> BTreeMap<u8, Vec<i64>> {
    let mut groups = BTreeMap::<_, Vec<_>>::new();
    pairs.iter().for_each(|&(key, value)| groups.entry(key).or_default().push(value));
    groups
}

fn values(pairs: &[Pair], key: u8) -> Vec<i64> {
    pairs.iter().filter(|pair| pair.0 == key).map(|pair| pair.1).collect()
}

fn join(
    left: &[Pair],
    right: &[Pair],
    keeps_unmatched_left: bool,
    keeps_unmatched_right: bool,
) -> Vec<Pair> {
    let mut rows = Vec::new();
    for &(key, a) in left {
        let matches = values(right, key);
        rows.extend(matches.iter().map(|&b| (key, row(Some(a), Some(b)))));
        rows.extend(
            (keeps_unmatched_left && matches.is_empty()).then(|| (key, row(Some(a), None))),
        );
    }
    let lone =
        right.iter().filter(|(key, _)| keeps_unmatched_right && values(left, *key).is_empty());
    rows.extend(lone.map(|&(key, b)| (key, row(None, Some(b)))));
    rows
}

fn apply_to_vec(pairs: &[Pair], step: &Step) -> Vec<Pair> {
    let all = pairs.iter().copied();
    let per_key =
        |f: fn(Vec<i64>) -> i64| groups(pairs).into_iter().map(|(k, all)| (k, f(all))).collect();
    let unique = || BTreeSet::from_iter(pairs).into_iter().copied();
    match step {
        Step::Map => all.map(|(key, value)| (key / 2, value + 1)).collect(),
        Step::Filter => all.filter(|(_, value)| value % 3 != 0).collect(),
        Step::FlatMap => {
            all.flat_map(|(key, value)| (0..value % 3).map(move |n| (key, n))).collect()
        }
        Step::FlatMapInto => all.flat_map(|(key, value)| [(key, value), (!key, 1)]).collect(),
        Step::Cache | Step::Checkpoint | Step::Sort(..) => all.collect(),
        Step::Coalesce(_) | Step::Repartition(_) | Step::PartitionBy(_) => all.collect(),
        Step::Distinct => unique().collect(),
        Step::Reduce(_) => per_key(|all| all.iter().sum()),
        Step::Aggregate(_) => per_key(|all| all.iter().map(|it| it % 7).sum()),
        Step::Group(_) => per_key(|all| digest(sorted(all))),
        Step::SortedGroups => per_key(|all| digest(sorted(all).into_iter().take(3))),
        Step::Union((other, _)) => [pairs, other].concat(),
        Step::Cartesian((other, _)) => {
            all.flat_map(|a| other.iter().map(move |b| (a.0 ^ b.0, a.1 - b.1))).collect()
        }
        Step::Join { other, keeps_unmatched_left, keeps_unmatched_right } => {
            join(pairs, &other.0, *keeps_unmatched_left, *keeps_unmatched_right)
        }
        Step::BroadcastJoin((other, _)) => join(pairs, other, false, false),
        Step::Cogroup((other, _)) => (groups(&[pairs, other].concat()).into_keys())
            .map(|key| (key, digest(sorted(values(pairs, key))) - digest(values(other, key))))
            .collect(),
        Step::SubtractByKey((other, _)) => {
            all.filter(|it| values(other, it.0).is_empty()).collect()
        }
        Step::Subtract((other, _)) => all.filter(|pair| !other.contains(pair)).collect(),
        Step::Intersection((other, _)) => unique().filter(|pair| other.contains(pair)).collect(),
    }
}

fn spill_threshold() -> impl Strategy<Value = u64> {
    prop::sample::select(vec![0, 200, 1500, 1 << 30])
}

proptest! {
    #![proptest_config(crate::seeded_config(600))]

    #[test]
    fn pipelines_agree_with_a_vec(
        (mut model, partitions) in input(150),
        steps in prop::collection::vec(step(), 1..6),
        threshold in spill_threshold(),
    ) {
        let sc = Context::new();
        sc.set_spill_threshold(threshold);
        let mut rdd = sc.parallelize(model.clone(), partitions);
        for step in &steps {
            if model.len() < 1500 {
                (model, rdd) = (apply_to_vec(&model, step), apply_to_rdd(rdd, step).unwrap());
            }
        }
        let found = rdd.collect().unwrap();
        prop_assert_eq!(sorted(found.clone()), sorted(model));
        prop_assert_eq!(rdd.count().unwrap(), found.len() as u64);
        prop_assert_eq!(&rdd.take(7).unwrap(), &found[..found.len().min(7)]);
        prop_assert_eq!(&rdd.take_ordered(7).unwrap(), &sorted(found.clone())[..found.len().min(7)]);
    }

    #[test]
    fn sorts_are_stable(
        (mut model, partitions) in input(400),
        (into, ascending, threshold) in (1..6usize, any::<bool>(), spill_threshold()),
    ) {
        let sc = Context::new();
        sc.set_spill_threshold(threshold);
        let rdd = sc.parallelize(model.clone(), partitions).sort_by_key_with(into, ascending);
        model.sort_by_key(|&(key, _)| if ascending { key } else { !key });
        prop_assert_eq!(rdd.collect().unwrap(), model);
    }

    #[test]
    fn a_keys_values_meet_in_order_with_one_zero_for_each_partition(
        (pairs, partitions) in input(300),
        threshold in spill_threshold(),
    ) {
        let sc = Context::new();
        sc.set_spill_threshold(threshold);
        let rdd = sc.parallelize(pairs.clone(), partitions);
        let concat = |a: Vec<i64>, b: Vec<i64>| [a, b].concat();
        let lists = rdd.map_values(|value| vec![value]);
        for found in [rdd.group_by_key(), lists.reduce_by_key(concat)] {
            prop_assert_eq!(BTreeMap::from_iter(found.collect().unwrap()), groups(&pairs));
        }

        let mut marked = BTreeMap::<u8, Vec<i64>>::new();
        for (key, all) in rdd.glom().collect().unwrap().iter().flat_map(|part| groups(part)) {
            marked.entry(key).or_default().extend(concat(vec![100], all));
        }
        let folded = lists.fold_by_key(vec![100], concat).collect().unwrap();
        prop_assert_eq!(BTreeMap::from_iter(folded), marked);
    }
}
