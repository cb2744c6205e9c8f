use std::collections::BTreeMap;
use std::io::{self, Read};
use std::ops::Range;
use std::path::Path;
use std::sync::atomic::AtomicI64;

use super::*;
use crate::store::{NewFile, Stat, Store};

/// Every file under a folder, hidden ones too.
fn tree(top: &Path) -> BTreeMap<String, String> {
    let (mut files, mut folders) = (BTreeMap::new(), vec![top.to_owned()]);
    while let Some(folder) = folders.pop() {
        for path in std::fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()) {
            match std::fs::read_to_string(&path) {
                Ok(text) => {
                    drop(files.insert(path.strip_prefix(top).unwrap().display().to_string(), text))
                }
                Err(_) => folders.push(path),
            }
        }
    }
    files
}

fn files<const N: usize>(files: [(&str, &str); N]) -> BTreeMap<String, String> {
    files.iter().map(|&(path, text)| (path.to_owned(), text.to_owned())).collect()
}

fn old_output() -> Data {
    Data::with(&[
        ("out/k=1/part-00000", b"old\n"),
        ("out/k=1/part-00001", b"old\n"),
        ("out/k=2/part-00001", b"old\n"),
        ("out/_SUCCESS", b""),
    ])
}

const PARTS: &[&[(&str, &[u8])]] = &[&[("k=1/", b"a\n"), ("k=3/", b"b\n")], &[("k=3/", b"c\n")]];

/// A store whose process dies after so many changes.
struct Doomed(Arc<dyn Store>, AtomicI64);

impl Doomed {
    fn step(&self) -> io::Result<&dyn Store> {
        if self.1.fetch_sub(1, SeqCst) > 0 { Ok(&*self.0) } else { Err(io::Error::other("killed")) }
    }
}

impl Store for Doomed {
    fn address(&self) -> &str {
        self.0.address()
    }
    fn watched(self: Arc<Self>, _: &Arc<dyn Meter>) -> Arc<dyn Store> {
        self
    }
    fn read_ahead(&self) -> u64 {
        0
    }
    fn resolve(&self, key: &str) -> io::Result<String> {
        self.0.resolve(key)
    }
    fn stat(&self, key: &str) -> io::Result<Option<Stat>> {
        self.0.stat(key)
    }
    fn list(&self, folder: &str) -> io::Result<Vec<(String, Stat)>> {
        self.0.list(folder)
    }
    fn read(
        &self,
        key: &str,
        version: &str,
        range: Range<u64>,
    ) -> io::Result<Box<dyn Read + Send>> {
        self.0.read(key, version, range)
    }
    fn create(&self, key: &str, scratch: &str) -> io::Result<Box<dyn NewFile>> {
        self.step()?.create(key, scratch)
    }
    fn put(&self, key: &str, content: &[u8], replace: bool) -> io::Result<bool> {
        self.step()?.put(key, content, replace)
    }
    fn rename(&self, moves: &[(String, String)]) -> io::Result<Vec<bool>> {
        moves.chunks(1).map(|one| Ok(self.step()?.rename(one)?[0])).collect()
    }
    fn remove(&self, keys: &[String]) -> io::Result<()> {
        keys.chunks(1).try_for_each(|one| self.step()?.remove(one))
    }
    fn prune(&self, _: &str) {}
    fn sync(&self, _: &str) -> io::Result<()> {
        Ok(())
    }
}

#[test]
fn dying_at_any_step_of_a_save_leaves_the_old_output_or_exactly_one_new_one() {
    let new = [
        ("out/k=1/part-00000", "a\n"),
        ("out/k=3/part-00000", "b\n"),
        ("out/k=3/part-00001", "c\n"),
        ("out/_SUCCESS", ""),
    ];
    let old = tree(old_output().folder.path());
    let mut kept = files(new);
    kept.extend(files([("out/k=2/part-00001", "old\n")]));
    let mut appended = old.clone();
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
        let save = text_output("out", mode, &["k"]);
        let mut died_after_commit = 0;
        for steps in 0.. {
            let (data, job) = (old_output(), Arc::<Job>::default());
            let doomed = data
                .roots
                .with_store(Arc::new(Doomed(data.roots.all[0].store.clone(), steps.into())));
            if Sandbox::new(&doomed, "1-1", &job).save(&save, PARTS).is_ok() {
                break;
            }
            let is_committed = job.committed(0).unwrap().is_some();
            let mut visible = tree(data.folder.path());
            visible.retain(|path, _| !path.starts_with(".wisk-") && !path.contains("/.wisk-"));
            let is_whole = visible == old || (is_committed && visible == expected);
            assert!(
                is_whole || (is_committed && !visible.contains_key("out/_SUCCESS")),
                "{mode:?}, {steps}: {visible:?}"
            );
            died_after_commit += u32::from(is_committed);

            if !is_committed {
                data.roots.discard_staged("1-1").unwrap();
            }
            assert_eq!(
                Sandbox::new(&data.roots, "1-2", &job).save(&save, PARTS),
                Ok(!is_committed)
            );
            ["1-1", "1-2"].iter().for_each(|attempt| data.roots.discard_staged(attempt).unwrap());
            assert_eq!(tree(data.folder.path()), expected, "{mode:?}, {steps}");
        }
        assert!(died_after_commit >= 6);
    }
}

#[test]
fn a_refused_commit_leaves_the_old_output_whole() {
    let (data, job) = (old_output(), Arc::<Job>::default());
    let old = tree(data.folder.path());
    job.cancelled.store(true, SeqCst);
    let save = text_output("out", SaveMode::Overwrite, &["k"]);
    assert_eq!(code(Sandbox::new(&data.roots, "1-1", &job).save(&save, PARTS)), "cancelled");
    assert_eq!(data.roots.staged().unwrap(), ["1-1".to_owned()].into());
    data.roots.discard_staged("1-1").unwrap();
    assert_eq!(tree(data.folder.path()), old);
    assert!(!data.folder.path().join(".wisk-staging").exists());
}

#[test]
fn publishing_again_does_not_undo_a_later_save() {
    let (data, job) = (Data::with(&[("out", b"a file")]), Arc::<Job>::default());
    let save = text_output("out", SaveMode::Overwrite, &[]);
    Sandbox::new(&data.roots, "1-1", &job).save(&save, &[&[("", b"first\n")]]).unwrap();
    Sandbox::new(&data.roots, "2-1", &Arc::default())
        .save(&save, &[&[("", b"second\n")], &[]])
        .unwrap();
    let manifest = job.committed(0).unwrap().unwrap();
    data.roots.publish(&manifest).unwrap();
    assert_eq!(
        tree(data.folder.path()),
        files([("out/_SUCCESS", ""), ("out/part-00000", "second\n"), ("out/part-00001", "")])
    );
    assert_eq!((manifest.records, manifest.bytes, manifest.sample), (1, 6, vec!["first".into()]));
}

#[test]
fn a_new_attempt_recognises_its_outputs_even_if_it_skips_one() {
    let (data, job) = (Data::with(&[]), Arc::<Job>::default());
    let attempt = |staging, paths: &[&str]| {
        let mut driver = Sandbox::new(&data.roots, staging, &job);
        let save =
            |path: &&str| driver.save(&text_output(path, SaveMode::Append, &[]), &[&[]]).unwrap();
        paths.iter().map(save).collect::<Vec<_>>()
    };
    assert_eq!(attempt("1-1", &["a", "b"]), [true, true]);
    assert_eq!(attempt("1-2", &["b", "b", "c"]), [false, true, true]);
}

#[test]
fn of_jobs_that_race_for_one_new_folder_one_wins_whole() {
    let data = Data::with(&[]);
    let (save, barrier) =
        (text_output("out", SaveMode::ErrorIfExists, &[]), std::sync::Barrier::new(6));
    let race = |job: usize| {
        let mut driver = Sandbox::new(&data.roots, &format!("{job}-1"), &Arc::default());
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
        tree(&data.folder.path().join("out")).into_values().collect::<String>(),
        format!("{winner}\n").repeat(20)
    );
}

#[test]
fn a_guest_can_publish_only_its_own_files_and_only_in_its_own_folders() {
    let data = Data::with(&[(".wisk-staging/9-9/0-1-0", b"secret")]);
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
