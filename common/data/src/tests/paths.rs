use std::os::unix::fs::symlink;

use proptest::prelude::*;

use super::*;

fn found(data: &TestRoot, pattern: &str) -> Result<String> {
    Ok(data.sandbox().find(pattern)?.iter().map(|file| &*file.path).collect::<Vec<_>>().join(" | "))
}

#[test]
fn patterns_name_files_as_in_spark_but_sorted_and_nested() {
    let names = [
        "a/2",
        "a/1",
        "a/in/3",
        "a/_SUCCESS",
        "a/.crc",
        "a/_tmp/4",
        "b/1",
        "b/_k=v/5",
        "Q3, final [v2].csv",
        "Q3",
    ];
    let data = TestRoot::with(&names.map(|name| (name, &b"x"[..])));
    for (pattern, expected) in [
        ("a", "a/1 | a/2 | a/in/3"),
        ("./a//in/", "a/in/3"),
        ("b", "b/1 | b/_k=v/5"),
        ("*/1", "a/1 | b/1"),
        ("a/?", "a/1 | a/2"),
        ("a/[2-9]", "a/2"),
        ("{b/1,a/{2,in}}", "a/2 | a/in/3 | b/1"),
        ("**/3", "a/in/3"),
        ("a/**", "a/1 | a/2 | a/in/3"),
        ("b/1, a/{1,2}", "b/1 | a/1 | a/2"),
        ("Q3, final [v2].csv", "Q3, final [v2].csv"),
        ("a/_SUCCESS", "a/_SUCCESS"),
    ] {
        assert_eq!(found(&data, pattern).as_deref(), Ok(expected), "{pattern}");
    }
    for missing in ["c", "a/*.csv", "a,c", "a/1/x", "", "a,"] {
        assert_eq!(code(found(&data, missing)), "not_found", "{missing}");
    }
    assert_eq!(code(found(&data, &"{a,b}".repeat(40))), "invalid_path");
    assert_eq!(data.sandbox().find(&["a/1"; 2000].join(",")).unwrap().len(), 2000);
}

/// A data root with a file of each tenant, and links to every place that is not theirs.
fn shared() -> (TestRoot, Roots) {
    let secrets = [
        "outside/secret",
        "root/state/secret",
        "root/.wisk-staging/9-9/secret",
        "root/_tenants/other/secret",
    ];
    let data = TestRoot::with(&secrets.map(|name| (name, &b"secret"[..])));
    let top = data.folder.path();
    for (home, up) in [("root", ""), ("root/_tenants/acme", "../../")] {
        data.write(&format!("{home}/dir/mine"), b"mine");
        let targets = [
            "../outside",
            "state",
            ".wisk-staging",
            "_tenants/other",
            "_tenants/other/secret",
            "_tenants/unborn",
        ];
        for (index, target) in targets.iter().enumerate() {
            symlink(format!("{up}{target}"), top.join(home).join(format!("link{index}"))).unwrap();
        }
        symlink(top.join("outside"), top.join(home).join("absolute")).unwrap();
        symlink("loop", top.join(home).join("loop")).unwrap();
        symlink("dir", top.join(home).join("inside")).unwrap();
    }
    let root = top.join("root").to_str().unwrap().to_owned();
    let roots = Roots::open(&RootsConfig {
        root,
        mounts: Vec::new(),
        private: vec![top.join("root/state")],
    })
    .unwrap();
    (data, roots)
}

fn hostile_path() -> impl Strategy<Value = String> {
    let names = vec![
        "..",
        ".",
        "",
        "*",
        "**",
        "?*",
        "{..,dir}",
        "[.][.]",
        "\\.\\.",
        "%2e%2e",
        "..%2f",
        "\0",
        ",..",
        "dir",
        "mine",
        "secret",
        "outside",
        "root",
        "state",
        "STATE",
        ".wisk-staging",
        "9-9",
        "_tenants",
        "other",
        "link0",
        "link1",
        "link2",
        "link3",
        "link4",
        "link5",
        "absolute",
        "loop",
        "inside",
    ];
    prop::collection::vec(prop::sample::select(names), 1..5).prop_map(|names| names.join("/"))
}

proptest! {
    #![proptest_config(seeded(600))]

    #[test]
    fn no_path_reads_or_writes_outside_a_tenants_root(path in hostile_path(), is_default: bool) {
        let (data, roots) = shared();
        let roots = roots.for_tenant(if is_default { "default" } else { "acme" })?;
        let mut sandbox = TestSandbox::new(&roots, "1-1", &Arc::default());
        let size = |found: Result<Vec<InputFile>>| found.unwrap_or_default().iter().map(|file| file.size).max();
        prop_assert_ne!(size(sandbox.find(&path)), Some(6));
        prop_assert!(roots.list(&path).unwrap_or_default().iter().all(|entry| entry.size != 6));
        prop_assert!(!roots.download(&path).is_ok_and(|file| file.is_some_and(|file| file.size == 6)));

        let outcomes = [
            code(roots.upload(&path).and_then(|upload| upload.finish())),
            code(sandbox.save(&text_output(&path, SaveMode::Overwrite, &[]), &[&[]])),
            code(roots.remove(&path, true)),
        ];
        prop_assert!(!outcomes.contains(&"io".to_owned()), "{outcomes:?}");
        for folder in ["outside", "root/state", "root/.wisk-staging/9-9", "root/_tenants/other"] {
            let folder = data.folder.path().join(folder);
            prop_assert_eq!(std::fs::read_dir(&folder)?.count(), 1);
            prop_assert_eq!(std::fs::read(folder.join("secret"))?, b"secret");
        }
        prop_assert_eq!(std::fs::read_dir(data.folder.path().join("root/_tenants"))?.count(), 2);
        prop_assert_eq!(std::fs::read_dir(data.folder.path())?.count(), 2);
    }
}

#[test]
fn a_link_inside_the_root_is_followed_and_removed_as_a_link() {
    let (_data, roots) = shared();
    for tenant in ["default", "acme"] {
        let roots = roots.for_tenant(tenant).unwrap();
        let names =
            || roots.list("").unwrap().into_iter().map(|entry| entry.name).collect::<Vec<_>>();
        assert_eq!(names(), ["dir", "inside"]);
        assert_eq!(roots.download("inside/mine").unwrap().unwrap().size, 4);
        roots.remove("inside", true).unwrap();
        assert_eq!((names(), roots.list("dir").unwrap().len()), (vec!["dir".to_owned()], 1));
    }
    assert_eq!(roots.for_tenant("new").unwrap().list("").unwrap(), []);
}

#[test]
fn a_folder_that_holds_wisks_own_state_cannot_be_replaced() {
    let data = TestRoot::with(&[("var/state/db", b"x")]);
    let root = data.folder.path().to_str().unwrap().to_owned();
    let config = |private: &str| RootsConfig {
        root: root.clone(),
        mounts: Vec::new(),
        private: vec![data.folder.path().join(private)],
    };
    let roots = Roots::open(&config("var/state")).unwrap();
    assert_eq!(code(roots.remove("var", true)), "forbidden");
    assert_eq!(code(roots.remove(".", true)), "forbidden");
    assert_eq!(code(Roots::open(&config("."))), "invalid_root");
}

#[test]
fn a_mount_is_reached_by_its_name_and_only_by_its_tenants() {
    let (data, other) = (TestRoot::with(&[]), TestRoot::with(&[("table", b"x")]));
    let [root, mounted] =
        [&data, &other].map(|data| data.folder.path().to_str().unwrap().to_owned());
    let mounts = vec![
        format!("own={mounted}"),
        format!("all={mounted}:ro:tenant=*"),
        format!("acme={mounted}:tenant=acme"),
    ];
    let roots = Roots::open(&RootsConfig { root, mounts, private: Vec::new() }).unwrap();
    let names = |tenant| {
        roots
            .for_tenant(tenant)
            .unwrap()
            .list("")
            .unwrap()
            .into_iter()
            .map(|entry| entry.name)
            .collect::<Vec<_>>()
    };
    assert_eq!([names("default"), names("acme")], [["all", "own"], ["acme", "all"]]);

    let mut sandbox = TestSandbox::new(&roots, "1-1", &Arc::default());
    assert_eq!(sandbox.find("all/t*").unwrap()[0].path, "all/table");
    let save = |path| text_output(path, SaveMode::ErrorIfExists, &[]);
    assert_eq!(code(sandbox.save(&save("all/out"), &[])), "forbidden");
    sandbox.save(&save("own/out"), &[&[("", b"a\n")]]).unwrap();
    assert_eq!(std::fs::read(other.folder.path().join("out/part-00000")).unwrap(), b"a\n");
}
