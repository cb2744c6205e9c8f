//! `key=value` folders that other tools, or version 0.1.0, have named.

use wisk_abi::data::hive;

use super::*;

/// Saves one record under a value of `k`, and gives the output's files.
fn save_over(old: &[&str], mode: SaveMode, value: Option<&str>) -> Vec<String> {
    let data = TestRoot::with(&[]);
    old.iter().for_each(|file| data.write(&format!("t/{file}"), b"old\n"));
    let mut folder = String::new();
    hive::push_folder(&mut folder, "k", value);
    data.sandbox().save(&text_output("t", mode, &["k"]), &[&[(&folder, b"new\n")]]).unwrap();
    let files =
        read_tree(&data.folder.path().join("t")).into_iter().filter(|(_, text)| !text.is_empty());
    files.map(|(path, text)| format!("{path} {}", text.trim())).collect()
}

#[test]
fn a_partition_is_replaced_however_it_is_spelled() {
    let replace = |old: &[&str], value| save_over(old, SaveMode::OverwritePartitions, Some(value));
    assert_eq!(
        replace(
            &["k=São Paulo/x", "k=S%C3%A3o%20Paulo/x", "k=S%c3%a3o Paulo/x", "k=Sao/x"],
            "São Paulo"
        ),
        ["k=Sao/x old", "k=São Paulo/part-00000 new"]
    );
    assert_eq!(replace(&["k=S%C3%A3o/x"], "São"), ["k=São/part-00000 new"]);
    assert_eq!(
        replace(&["K=a%20b/x", "K=a+b/x"], "a b"),
        ["K=a%20b/part-00000 new", "K=a+b/x old"]
    );
}

#[test]
fn an_append_goes_into_the_folder_that_is_there() {
    assert_eq!(
        save_over(&["k=S%C3%A3o/part-00000"], SaveMode::Append, Some("São")),
        ["k=S%C3%A3o/part-00000 old", "k=S%C3%A3o/part-00001 new"]
    );
}

#[test]
fn null_an_empty_text_and_the_text_null_are_replaced_apart() {
    let old = [
        ("k=/part-00000", Some("")),
        ("k=NULL/data_0", None),
        ("k=NULL/part-00000", Some("NULL")),
        ("k=__HIVE_DEFAULT_PARTITION__/part-00007", None),
        ("k=__HIVE_DEFAULT_PARTITION__/part-00007.empty-1", Some("")),
    ];
    for (value, new) in [
        (None, "k=__HIVE_DEFAULT_PARTITION__/part-00000"),
        (Some(""), "k=__HIVE_DEFAULT_PARTITION__/part-00000.empty-1"),
        (Some("NULL"), "k=%4EULL/part-00000"),
    ] {
        let kept = old.iter().filter(|file| file.1 != value).map(|file| format!("{} old", file.0));
        let mut expected: Vec<String> = kept.chain([format!("{new} new")]).collect();
        expected.sort();
        let paths = old.map(|file| file.0);
        assert_eq!(save_over(&paths, SaveMode::OverwritePartitions, value), expected);
        for (path, value) in old.into_iter().chain([(new, value)]) {
            assert_eq!(hive::folder_values(path), [("k".to_owned(), value.map(str::to_owned))]);
        }
    }
}

#[test]
fn an_inner_partition_is_replaced_inside_its_outer_folders_spelling() {
    let data = TestRoot::with(&[("t/a=%C3%A9/b=1/x", b"old\n"), ("t/a=%C3%A9/b=2/x", b"old\n")]);
    let save = text_output("t", SaveMode::OverwritePartitions, &["a", "b"]);
    data.sandbox().save(&save, &[&[("a=%C3%A9/b=1/", b"new\n")]]).unwrap();
    let paths: Vec<_> = read_tree(data.folder.path()).into_keys().collect();
    assert_eq!(paths, ["t/_SUCCESS", "t/a=%C3%A9/b=1/part-00000", "t/a=%C3%A9/b=2/x"]);
}

#[test]
fn a_partition_that_is_a_link_is_refused_and_not_written_through() {
    let data = TestRoot::with(&[("t/k=1/x", b"old\n")]);
    std::os::unix::fs::symlink("k=1", data.folder.path().join("t/k=2")).unwrap();
    for mode in [SaveMode::Append, SaveMode::OverwritePartitions] {
        let saved = data.sandbox().save(&text_output("t", mode, &["k"]), &[&[("k=2/", b"new\n")]]);
        assert_eq!(code(saved), "path_conflict");
    }
}
