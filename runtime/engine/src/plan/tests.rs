use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use wisk_abi::{Action, Dependency, FaultCode, NarrowMapping, PlanNode, RddId, ShuffleId};

use super::{ActionPlan, StepBudget};
use crate::Limits;

/// Builds lineages by hand. An RDD's id is its index.
#[derive(Default, Clone)]
pub(crate) struct LineageBuilder {
    pub nodes: Vec<PlanNode>,
    shuffles: u32,
}

impl LineageBuilder {
    pub fn add(&mut self, partitions: u32, dependencies: Vec<Dependency>) -> RddId {
        let id = RddId(self.nodes.len() as u32);
        let (operator, site) = ("test".to_owned(), String::new());
        self.nodes.push(PlanNode { id, operator, site, partitions, cached: false, dependencies });
        id
    }

    pub fn source(&mut self, partitions: u32) -> RddId {
        self.add(partitions, Vec::new())
    }

    pub fn shuffle(&mut self, parent: RddId) -> Dependency {
        self.shuffles += 1;
        Dependency::Shuffle { parent, shuffle: ShuffleId(self.shuffles) }
    }

    pub fn shuffled(&mut self, parent: RddId, partitions: u32) -> RddId {
        let dependency = self.shuffle(parent);
        self.add(partitions, vec![dependency])
    }

    pub fn partitions(&self, rdd: RddId) -> u32 {
        self.nodes[rdd.0 as usize].partitions
    }

    pub fn cache(&mut self, rdd: RddId) {
        self.nodes[rdd.0 as usize].cached = true;
    }

    pub fn action(&self, last: RddId) -> Action {
        Action { nodes: self.nodes[..=last.0 as usize].to_vec(), ..Action::default() }
    }

    pub fn plan(&self, last: RddId) -> ActionPlan {
        ActionPlan::new(self.action(last), &Limits::default()).unwrap()
    }
}

pub(crate) fn narrow(parent: RddId, mapping: NarrowMapping) -> Dependency {
    Dependency::Narrow { parent, mapping }
}

/// Two inputs of 3 and 4 tasks, joined into 2.
pub(crate) fn three_stage_join() -> ActionPlan {
    let mut lineage = LineageBuilder::default();
    let left = lineage.source(3);
    let left = lineage.shuffled(left, 2);
    let (a, b) = (lineage.source(2), lineage.source(2));
    let right = lineage
        .add(4, vec![narrow(a, NarrowMapping::Offset(0)), narrow(b, NarrowMapping::Offset(2))]);
    let right = lineage.shuffle(right);
    let joined = lineage.add(2, vec![narrow(left, NarrowMapping::OneToOne), right]);
    lineage.plan(joined)
}

fn shape(plan: &ActionPlan) -> Vec<(u32, Vec<usize>)> {
    plan.stages.iter().map(|stage| (stage.tasks, stage.parents.clone())).collect()
}

fn refusal(action: Action) -> FaultCode {
    ActionPlan::new(action, &Limits::default()).err().unwrap().code
}

#[test]
fn stages_come_depth_first_with_the_left_parent_first() {
    assert_eq!(shape(&three_stage_join()), [(3, vec![]), (4, vec![]), (2, vec![0, 1])]);
}

#[test]
fn a_diamond_shares_its_shuffle() {
    let mut lineage = LineageBuilder::default();
    let source = lineage.source(3);
    let shared = lineage.shuffled(source, 2);
    let sides = vec![lineage.shuffle(shared), lineage.shuffle(shared)];
    let joined = lineage.add(5, sides);
    let expected = [(3, vec![]), (2, vec![0]), (2, vec![0]), (5, vec![1, 2])];
    assert_eq!(shape(&lineage.plan(joined)), expected);
}

#[test]
fn nested_self_zips_are_walked_once() {
    let mut lineage = LineageBuilder::default();
    let mut rdd = lineage.source(2);
    lineage.cache(rdd);
    for _ in 0..200 {
        rdd = lineage.add(2, vec![narrow(rdd, NarrowMapping::OneToOne); 2]);
    }
    let mut visits = 0;
    let count = |_| {
        visits += 1;
        false
    };
    lineage.plan(rdd).walk_cached(0, 1, &mut StepBudget::default(), count).unwrap();
    assert_eq!(visits, 1);
}

#[test]
fn a_chain_of_shuffles_plans_up_to_the_depth_limit() {
    let mut lineage = LineageBuilder::default();
    let mut rdd = lineage.source(1);
    for _ in 1..Limits::default().plan_depth {
        rdd = lineage.shuffled(rdd, 1);
    }
    assert_eq!(lineage.plan(rdd).stages.len() as u64, Limits::default().plan_depth);
    let deeper = lineage.shuffled(rdd, 1);
    assert_eq!(refusal(lineage.action(deeper)), FaultCode::PlanTooDeep);
}

#[test]
fn a_whole_cached_rdd_hides_the_shuffles_behind_it() {
    let mut lineage = LineageBuilder::default();
    let source = lineage.source(3);
    let grouped = lineage.shuffled(source, 2);
    lineage.cache(grouped);
    let other = lineage.shuffle(source);
    let joined = lineage.add(2, vec![narrow(grouped, NarrowMapping::OneToOne), other]);
    let plan = lineage.plan(joined);
    assert_eq!(plan.parents_read(2, |_, _| false), [0, 1]);
    assert_eq!(plan.parents_read(2, |_, _| true), [1]);
}

#[test]
fn unsound_lineages_are_refused() {
    let mut lineage = LineageBuilder::default();
    let source = lineage.source(2);
    for partitions in [vec![2], vec![0, 0]] {
        let action = Action { partitions: Some(partitions), ..lineage.action(source) };
        assert_eq!(refusal(action), FaultCode::AbiMisuse);
    }
    let cycle = lineage.add(2, vec![narrow(RddId(1), NarrowMapping::OneToOne)]);
    assert_eq!(refusal(lineage.action(cycle)), FaultCode::AbiMisuse);
    assert_eq!(refusal(Action::default()), FaultCode::AbiMisuse);

    let mut lineage = LineageBuilder::default();
    let huge = lineage.source(1_000_000_000);
    assert_eq!(refusal(lineage.action(huge)), FaultCode::PartitionLimit);
}

fn any_node(id: u32) -> impl Strategy<Value = PlanNode> {
    let count = || prop_oneof![8 => 0..6u32, 1 => any::<u32>()];
    let mapping = prop_oneof![
        Just(NarrowMapping::OneToOne),
        Just(NarrowMapping::Grouped),
        Just(NarrowMapping::Remainder),
        count().prop_map(NarrowMapping::Offset),
        count().prop_map(NarrowMapping::Quotient),
    ];
    let parent = || prop_oneof![30 => 0..id.max(1), 1 => 0..12u32].prop_map(RddId);
    let dependency = prop_oneof![
        (parent(), mapping).prop_map(|(parent, mapping)| narrow(parent, mapping)),
        (parent(), 0..40u32)
            .prop_map(|(parent, id)| Dependency::Shuffle { parent, shuffle: ShuffleId(id) }),
    ];
    let dependencies = prop::collection::vec(dependency, 0..=id.min(3) as usize);
    (count(), any::<bool>(), dependencies).prop_map(move |(partitions, cached, dependencies)| {
        let (operator, site) = ("\0".to_owned(), String::new());
        PlanNode { id: RddId(id), operator, site, partitions, cached, dependencies }
    })
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 1000,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn any_lineage_is_refused_or_planned_soundly(
        nodes in (1..8u32).prop_flat_map(|count| (0..count).map(any_node).collect::<Vec<_>>()),
    ) {
        let limits = Limits { partitions: 1000, ..Limits::default() };
        if let Ok(plan) = ActionPlan::new(Action { nodes, ..Action::default() }, &limits) {
            for (index, stage) in plan.stages.iter().enumerate() {
                prop_assert!(stage.parents.iter().all(|parent| *parent < index));
                prop_assert_eq!(stage.shuffle.is_none(), index == plan.result_stage());
                for partition in 0..stage.tasks {
                    plan.walk_cached(index, partition, &mut StepBudget::default(), |key| {
                        assert!(key.partition < plan.rdds[key.rdd.0 as usize].partitions);
                        false
                    }).unwrap();
                }
            }
        }
    }
}
