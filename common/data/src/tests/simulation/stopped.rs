//! What the next process does about a save whose publisher died half way.

use std::time::Duration;

use super::processes::Simulation;
use super::*;
use crate::clock::ClockAndRandom;

/// Runs `work` as a process whose waiting takes no real time, and gives how long it waited.
fn simulate(data: &TestRoot, faults: FaultPlan, work: impl FnOnce(Roots) + Send) -> Duration {
    let simulation = Simulation::new(Arc::clone(&data.roots.all[0].store), 0, faults);
    let process = simulation.scheduler.add_process();
    let (roots, started) = (simulation.roots(&process), process.now());
    simulation.scheduler.run(vec![(process.clone(), Box::new(|| work(roots)))]);
    process.now() - started
}

fn save(roots: &Roots, staging: &str, lines: [&str; 2]) -> Result<bool> {
    let save = text_output("sub/out", SaveMode::ErrorIfExists, &[]);
    let parts = lines.map(|line| [("", line.as_bytes())]);
    TestSandbox::new(roots, staging, &Arc::default()).save(&save, &[&parts[0], &parts[1]])
}

fn half_published() -> TestRoot {
    let die_at = |step| {
        let data = TestRoot::with(&[]);
        let work = |roots| drop(save(&roots, "1-1", ["a\n", "b\n"]).unwrap_err());
        simulate(&data, FaultPlan::At(step, InjectedFault::Death), work);
        data
    };
    let data =
        (0..).map(die_at).find(|data| data.folder.path().join("sub/out/part-00000").exists());
    data.inspect(|data| assert_eq!(output(data), files([("part-00000", "a\n")]))).unwrap()
}

fn output(data: &TestRoot) -> BTreeMap<String, String> {
    read_tree(&data.folder.path().join("sub/out"))
}

fn find(roots: &Roots, path: &str) -> Result<usize> {
    Ok(TestSandbox::new(roots, "2-1", &Arc::default()).find(path)?.len())
}

/// Other roots, with the simulated process's clock.
fn open(simulated: &Roots, root: &Path, mount: String) -> Roots {
    let (root, mounts) = (root.to_str().unwrap().to_owned(), vec![mount]);
    let mut roots = Roots::open(&RootsConfig { root, mounts, private: Vec::new() }).unwrap();
    roots.clock = Arc::clone(&simulated.clock);
    roots
}

#[test]
fn a_reader_finishes_it_within_a_lease_by_whatever_path_it_comes() {
    for (path, count) in [("sub/out", 2), ("sub", 2), ("*/o*/part-*", 2), ("sub/out/part-00001", 1)]
    {
        let data = half_published();
        let waited =
            simulate(&data, FaultPlan::None, |roots| assert_eq!(find(&roots, path), Ok(count)));
        assert!(waited < Duration::from_secs(5), "{waited:?}");
        assert_eq!(output(&data).len(), 3);
    }
    let data = half_published();
    simulate(&data, FaultPlan::None, |roots| {
        let top = data.folder.path();
        let roots = open(&roots, top, format!("inner={}/sub", top.display()));
        assert_eq!(find(&roots, "inner/out"), Ok(2));
    });
}

#[test]
fn a_reader_that_cannot_write_fails_with_the_cause() {
    let (data, other) = (half_published(), TestRoot::with(&[]));
    simulate(&data, FaultPlan::None, |roots| {
        let mount = format!("lake={}:ro", data.folder.path().display());
        let fault = find(&open(&roots, other.folder.path(), mount), "lake/sub/out").unwrap_err();
        assert!(fault.message.contains("stopped half way"), "{fault}");
    });
    assert_eq!(output(&data).len(), 1);
}

#[test]
fn it_blocks_its_folder_if_a_file_is_lost_and_is_given_up_if_the_folder_is_removed() {
    let data = half_published();
    std::fs::remove_file(data.folder.path().join("sub/out/part-00000")).unwrap();
    simulate(&data, FaultPlan::None, |roots| {
        let fault = find(&roots, "sub/out").unwrap_err();
        assert!(fault.message.contains("`sub/out/part-00000` has been removed"), "{fault}");
        roots.remove("sub/out", true).unwrap();
        assert_eq!(save(&roots, "2-1", ["c\n", "d\n"]), Ok(true));
    });
    let expected = [("_SUCCESS", ""), ("part-00000", "c\n"), ("part-00001", "d\n")];
    assert_eq!(output(&data), files(expected));
}
