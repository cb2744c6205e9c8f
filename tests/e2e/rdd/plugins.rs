//! The example jobs, each against a plain implementation.

use std::collections::BTreeMap;
use std::fs;

use wisk_sdk::Rng;
use wisk_tests::*;

use super::{folder_with, plan};

fn run_on(plugin: &str, lines: &[String]) -> Output {
    let folder = folder_with("in.txt", &lines.join("\n"));
    Run::new(plugin).data(&folder).args(["in.txt"]).finish()
}

/// Below `bound`, and small more often than not.
fn skewed(rng: &mut Rng, bound: u64) -> u64 {
    (rng.next_f64().powi(3) * bound as f64) as u64
}

#[track_caller]
fn assert_close(found: &Value, expected: f64) {
    assert!((found.as_f64().unwrap() / expected - 1.0).abs() < 1e-9, "{found} is not {expected}");
}

#[test]
fn three_stage_join_gives_sparks_pairs_in_three_stages() {
    let (output, report) = Run::new("three-stage-join").finish_with_report();
    let pair = |row: &Value| [0, 1].map(|side| row[side].as_str().unwrap()).join("-");
    let mut pairs: Vec<String> = output.rows().iter().map(pair).collect();
    pairs.sort();
    assert_eq!(pairs.join(" "), "a-A a-AA a-LL b-BB c-CC c-G c-Z g-CC g-G g-Z h-A l-BB x-AA");
    assert_eq!(plan(&report), [(vec![3, 4, 2], 0)]);
    let stages = &report["actions"][0]["stages"];
    assert_eq!([&stages[0]["parents"], &stages[1]["parents"]], [&json!([]); 2]);
}

#[test]
fn empty_tasks_runs_a_task_for_each_partition() {
    let (output, report) = Run::new("empty-tasks").args([300]).finish_with_report();
    assert_eq!((output.rows(), plan(&report)), (vec![json!(0)], vec![(vec![300], 0)]));
}

#[test]
fn wordcount_gives_the_ten_commonest_words_with_ties_to_the_smaller() {
    let line = "k j\ti  h\u{a0}g f é d c b a-word-too-long-to-be-inline k".to_owned();
    let expected = ["a-word-too-long-to-be-inline", "b", "c", "d", "f", "g", "h", "i", "j"];
    let rows = run_on("wordcount", &vec![line; 5000]).rows();
    assert_eq!(rows[0], json!(["k", 10_000]));
    assert_eq!(rows[1..], expected.map(|word| json!([word, 5000])));
}

#[test]
fn sort_orders_by_ten_bytes_and_keeps_ties_in_order() {
    let rng = &mut Rng::new(1);
    let line = |n| format!("{:é<7}{}", skewed(rng, 5000), 99_999 - n);
    let mut lines: Vec<String> = (0..30_000).map(line).chain(["1".into(), "".into()]).collect();
    let folder = folder_with("a.txt", &(lines[..9000].join("\n") + "\n"));
    fs::write(folder.path().join("b.txt"), lines[9000..].join("\n") + "\n").unwrap();
    Run::new("sort").data(&folder).args(["*.txt", "out"]).finish().success();

    let mut parts: Vec<_> = fs::read_dir(folder.path().join("out")).unwrap().flatten().collect();
    parts.retain(|part| part.file_name().to_string_lossy().starts_with("part-"));
    parts.sort_by_key(fs::DirEntry::path);
    let sorted: String =
        parts.iter().map(|part| fs::read_to_string(part.path()).unwrap()).collect();
    lines.sort_by_key(|line| line.bytes().take(10).collect::<Vec<_>>());
    assert!(sorted.lines().eq(&lines));
}

#[test]
fn pagerank_agrees_with_a_plain_loop() {
    let rng = &mut Rng::new(2);
    let edges: Vec<_> = (0..3000).map(|_| (rng.below(800), skewed(rng, 900))).collect();
    let mut links = BTreeMap::<u64, Vec<u64>>::new();
    edges.iter().for_each(|&(source, target)| links.entry(source).or_default().push(target));
    let mut ranks: BTreeMap<u64, f64> = links.keys().map(|&source| (source, 1.0)).collect();
    for _ in 0..10 {
        for (source, rank) in std::mem::take(&mut ranks) {
            for &target in links.get(&source).into_iter().flatten() {
                *ranks.entry(target).or_insert(0.15) += 0.85 * rank / links[&source].len() as f64;
            }
        }
    }
    let mut expected = Vec::from_iter(ranks);
    expected.sort_by(|a, b| b.1.total_cmp(&a.1));

    let lines: Vec<_> = edges.iter().map(|(source, target)| format!("{source} {target}")).collect();
    let rows = run_on("pagerank", &lines).rows();
    assert_eq!(rows.len(), 10);
    for (row, (node, rank)) in rows.iter().zip(expected) {
        assert_eq!(row[0], node);
        assert_close(&row[1], rank);
    }
    run_on("pagerank", &["1 2".into(), "3".into()]).failure(1, &["`3` is not of the form"]);
}

#[test]
fn kmeans_agrees_with_a_plain_loop() {
    let rng = &mut Rng::new(3);
    let mut points: Vec<[f64; 3]> = (0..2000).map(|_| [(); 3].map(|()| rng.next_f64())).collect();
    // The lower cluster wins this tie, so the other is empty at first and must stay put.
    points[5] = points[2];
    let (mut centres, mut sizes) = (points[..16].to_vec(), Vec::new());
    for _ in 0..10 {
        let mut members = vec![Vec::new(); 16];
        for point in &points {
            let distance =
                |k: &usize| (0..3).map(|d| (centres[*k][d] - point[d]).powi(2)).sum::<f64>();
            members[(0..16).min_by(|a, b| distance(a).total_cmp(&distance(b))).unwrap()]
                .push(point);
        }
        sizes = members.iter().map(Vec::len).collect();
        for (centre, all) in centres.iter_mut().zip(members).filter(|(_, all)| !all.is_empty()) {
            *centre = [0, 1, 2].map(|d| all.iter().map(|it| it[d]).sum::<f64>() / all.len() as f64);
        }
    }

    let lines: Vec<_> = points.iter().map(|point| point.map(|x| x.to_string()).join(" ")).collect();
    let row = run_on("kmeans", &lines).rows().remove(0);
    assert_eq!(row["sizes"], json!(sizes));
    for (at, expected) in centres.as_flattened().iter().enumerate() {
        assert_close(&row["centres"][at / 3][at % 3], *expected);
    }
    run_on("kmeans", &["1 2".into(), "3".into()]).failure(1, &["`3` is not 2 finite numbers"]);
}
