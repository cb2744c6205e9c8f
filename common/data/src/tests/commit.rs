use serde_json::json;

use super::*;

fn old_output() -> TestRoot {
    TestRoot::with(&[
        ("out/k=1/part-00000", b"old\n"),
        ("out/k=1/part-00001", b"old\n"),
        ("out/k=2/part-00001", b"old\n"),
        ("out/_SUCCESS", b""),
    ])
}

const PARTS: &[&[(&str, &[u8])]] = &[&[("k=1/", b"a\n"), ("k=3/", b"b\n")], &[("k=3/", b"c\n")]];

#[test]
fn each_mode_gives_its_parts_plain_names_on_a_directory() {
    let new = [
        ("out/k=1/part-00000", "a\n"),
        ("out/k=3/part-00000", "b\n"),
        ("out/k=3/part-00001", "c\n"),
        ("out/_SUCCESS", ""),
    ];
    let mut kept = files(new);
    kept.extend(files([("out/k=2/part-00001", "old\n")]));
    let mut appended = read_tree(old_output().folder.path());
    appended.extend(files([
        ("out/k=1/part-00002", "a\n"),
        ("out/k=3/part-00002", "b\n"),
        ("out/k=3/part-00003", "c\n"),
    ]));
    for (mode, expected) in [
        (SaveMode::Overwrite, files(new)),
        (SaveMode::OverwritePartitions, kept),
        (SaveMode::Append, appended),
    ] {
        let data = old_output();
        data.sandbox().save(&text_output("out", mode, &["k"]), PARTS).unwrap();
        assert_eq!(read_tree(data.folder.path()), expected, "{mode:?}");
    }
}

#[test]
fn an_overwrite_replaces_files_with_folders_and_the_reverse() {
    let data = TestRoot::with(&[("out/k=1", b"a file"), ("out/k=3/part-00000/inner", b"a folder")]);
    std::os::unix::fs::symlink("k=3", data.folder.path().join("out/link")).unwrap();
    data.sandbox().save(&text_output("out", SaveMode::Overwrite, &["k"]), PARTS).unwrap();
    let names: Vec<_> = read_tree(&data.folder.path().join("out")).into_keys().collect();
    assert_eq!(names, ["_SUCCESS", "k=1/part-00000", "k=3/part-00000", "k=3/part-00001"]);
}

/// What version 0.1.0 left when it died having moved the first of two parts.
fn half_published_by_first_release(replaced: &[&str]) -> (TestRoot, SaveManifest) {
    let data = TestRoot::with(&[
        ("out/part-00000", b"a\n"),
        ("out/part-00001", b"other\n"),
        (".wisk-staging/1-1/2-1-0", b"b\n"),
        (".wisk-staging/1-1/pending-0", b""),
        (".wisk-staging/.claim-0123", b"1-1"),
    ]);
    let moves = [["1-1-0", "part-00000"], ["2-1-0", "part-00001"]];
    let manifest = json!({
        "ordinal": 0, "path": "out", "format": "text", "records": 2, "bytes": 4, "sample": [],
        "plan": {
            "root": "", "staging": "1-1", "target": "out", "replaced": replaced, "moves": moves,
            "durable": true,
        },
    });
    (data, serde_json::from_value(manifest).unwrap())
}

#[test]
fn what_the_first_release_committed_is_published_once_and_over_nothing_that_must_stay() {
    for (replaced, expected) in [(&[""][..], "a\nb\n"), (&[], "a\nother\nb\n")] {
        let (data, manifest) = half_published_by_first_release(replaced);
        for _ in 0..2 {
            assert_eq!(data.roots.abort_or_finish_save(&manifest), Ok(true));
            data.roots.discard_staged("1-1").unwrap();
            let found = read_tree(data.folder.path());
            assert_eq!(found.first_key_value().unwrap().0, "out/_SUCCESS");
            assert_eq!(found.into_values().collect::<String>(), expected);
        }
    }
}

#[test]
fn a_refused_commit_leaves_the_old_output_whole() {
    let (data, job) = (old_output(), Arc::<TestLedger>::default());
    let old = read_tree(data.folder.path());
    job.cancelled.store(true, SeqCst);
    let save = text_output("out", SaveMode::Overwrite, &["k"]);
    assert_eq!(code(TestSandbox::new(&data.roots, "1-1", &job).save(&save, PARTS)), "cancelled");
    assert_eq!(data.roots.staging_folders().unwrap(), ["1-1".to_owned()].into());
    data.roots.discard_staged("1-1").unwrap();
    assert_eq!(read_tree(data.folder.path()), old);
    assert!(!data.folder.path().join(".wisk-staging").exists());
}

#[test]
fn publishing_again_does_not_undo_a_later_save() {
    let (data, job) = (TestRoot::with(&[("out", b"a file")]), Arc::<TestLedger>::default());
    let save = text_output("out", SaveMode::Overwrite, &[]);
    TestSandbox::new(&data.roots, "1-1", &job).save(&save, &[&[("", b"first\n")]]).unwrap();
    TestSandbox::new(&data.roots, "2-1", &Arc::default())
        .save(&save, &[&[("", b"second\n")], &[]])
        .unwrap();
    let (manifest, _) = job.recorded(0).unwrap().unwrap();
    data.roots.abort_or_finish_save(&manifest).unwrap();
    assert_eq!(
        read_tree(data.folder.path()),
        files([("out/_SUCCESS", ""), ("out/part-00000", "second\n"), ("out/part-00001", "")])
    );
    assert_eq!((manifest.records, manifest.bytes, manifest.sample), (1, 6, vec!["first".into()]));
}

#[test]
fn a_new_attempt_recognises_its_outputs_even_if_it_skips_one() {
    let (data, job) = (TestRoot::with(&[]), Arc::<TestLedger>::default());
    let attempt = |staging, paths: &[&str]| {
        let mut driver = TestSandbox::new(&data.roots, staging, &job);
        let save =
            |path: &&str| driver.save(&text_output(path, SaveMode::Append, &[]), &[&[]]).unwrap();
        paths.iter().map(save).collect::<Vec<_>>()
    };
    assert_eq!(attempt("1-1", &["a", "b"]), [true, true]);
    assert_eq!(attempt("1-2", &["b", "b", "c"]), [false, true, true]);
}

#[test]
fn a_new_attempt_that_creates_or_else_appends_is_refused_again_and_appends_once() {
    let (data, job) = (TestRoot::with(&[("out/old", b"old\n")]), Arc::<TestLedger>::default());
    let attempt = |staging| {
        let mut driver = TestSandbox::new(&data.roots, staging, &job);
        let mut save = |mode| driver.save(&text_output("out", mode, &[]), &[&[]]);
        assert_eq!(code(save(SaveMode::ErrorIfExists)), "output_exists");
        save(SaveMode::Append).unwrap()
    };
    assert_eq!([attempt("1-1"), attempt("1-2")], [true, false]);
}

#[test]
fn of_jobs_that_race_for_one_new_folder_one_wins_whole() {
    let data = TestRoot::with(&[]);
    let (save, barrier) =
        (text_output("out", SaveMode::ErrorIfExists, &[]), std::sync::Barrier::new(6));
    let race = |job: usize| {
        let mut driver = TestSandbox::new(&data.roots, &format!("{job}-1"), &Arc::default());
        let parts = vec![format!("{job}\n"); 20];
        let parts: Vec<_> = parts
            .iter()
            .map(|line| driver.stage(&save, &[("", line.as_bytes())]).unwrap())
            .collect();
        barrier.wait();
        code(driver.commit(&save, &parts))
    };
    let outcomes: Vec<String> = std::thread::scope(|scope| {
        let jobs: Vec<_> = (0..6).map(|job| scope.spawn(move || race(job))).collect();
        jobs.into_iter().map(|job| job.join().unwrap()).collect()
    });
    assert_eq!(outcomes.iter().filter(|code| *code == "output_exists").count(), 5, "{outcomes:?}");
    let winner = outcomes.iter().position(|code| code == "ok").unwrap();
    assert_eq!(
        read_tree(&data.folder.path().join("out")).into_values().collect::<String>(),
        format!("{winner}\n").repeat(20)
    );
}

#[test]
fn a_guest_can_publish_only_its_own_files_and_only_in_its_own_folders() {
    let data = TestRoot::with(&[(".wisk-staging/9-9/0-1-0", b"secret")]);
    let (mut sandbox, save) = (data.sandbox(), text_output("out", SaveMode::Overwrite, &["k"]));
    for folder in ["../", "k=../../", "k=a/b/", "k=a", "", "j=1/", "k=%2f/", "k=1/k=2/", "/k=1/"] {
        assert_eq!(code(sandbox.stage(&save, &[(folder, b"x\n")])), "abi_misuse", "{folder}");
    }
    let own = sandbox.stage(&save, &[("k=1/", b"x\n")]).unwrap().remove(0);
    for forged in [
        StagedFile { name: "../9-9/0-1-0".into(), ..own.clone() },
        StagedFile { folder: "../".into(), ..own.clone() },
    ] {
        assert_eq!(code(sandbox.commit(&save, &[vec![forged]])), "abi_misuse");
    }
    assert_eq!(code(sandbox.commit(&save, &[vec![own.clone()], vec![own]])), "not_found");
    assert!(!data.folder.path().join("out").exists());
}
