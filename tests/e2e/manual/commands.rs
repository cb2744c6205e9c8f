//! The shell commands of the pages for job authors. Each test takes them from the page, and replaces
//! only what stands for the reader's own modules, addresses and folders.

use std::fs;
use std::os::unix::fs::symlink;

use wisk_tests::*;

use super::{code_block, local_shell, shell};

#[test]
fn a_submitted_job_reads_its_variable_and_its_attached_file() {
    let (cluster, folder) = (Cluster::start(), scratch());
    let _worker = cluster.worker(&[]);
    fs::create_dir(folder.path().join("config")).unwrap();
    fs::write(folder.path().join("config/rates.csv"), "1.1").unwrap();
    symlink(module("inputs"), folder.path().join("report.wasm")).unwrap();

    let command = format!("{} -- show", code_block("docs/writing-jobs.md", "--env").trim_end());
    let rows = shell(&command, &cluster.client.wisk(&[])).current_dir(&folder).finish().rows();
    let seen = json!([[["REGION", "eu"]], [["rates.csv", b"1.1"]]]);
    assert_eq!(rows, [json!([seen, [seen]])]);
}

#[test]
fn inspect_prints_a_file_in_another_encoding() {
    let checkout = scratch();
    symlink(root().join("target"), checkout.path().join("target")).unwrap();
    fs::write(checkout.path().join("export.csv"), b"item;price\ncaf\xe9;2\n").unwrap();

    let command = code_block("docs/reading.md", "inspect.wasm");
    let rows = local_shell(&command).current_dir(&checkout).finish().rows();
    assert_eq!(rows, [json!({"item": "café", "price": "2"})]);
}

/// Compiling Parquet takes minutes, so cargo only lists what it would compile.
#[test]
fn the_tests_of_a_new_crate_get_parquet_from_the_sdks_feature() {
    let folder = scratch();
    wisk(["new", "job"]).current_dir(&folder).finish().success();
    let has_parquet = |cargo_test: &str| {
        let command = cargo_test.replace("cargo test", "cargo tree --prefix none");
        let tree = local_shell(&command).current_dir(folder.path().join("job")).finish();
        tree.success().lines().any(|line| line.starts_with("parquet "))
    };
    assert!(!has_parquet("cargo test"));
    assert!(has_parquet(&code_block("docs/reading.md", "cargo test")));
}

#[test]
fn a_worker_gives_each_mount_to_the_tenants_that_it_names() {
    let (site, reference) = (Site::on_s3(), scratch());
    fs::write(reference.path().join("rates.csv"), "1.1").unwrap();
    let command = code_block("docs/data.md", "--mount")
        .replace("s3://lake", "s3://bucket")
        .replace("s3://acme-inbox", "s3://bucket/inbox")
        .replace("/srv/reference", reference.path().to_str().unwrap());
    let _worker = site.cluster.worker_from(&mut shell(&command, &site.wisk(&[])));

    let client = &site.cluster.client;
    assert_eq!(client.get("/v1/files/reference/rates.csv").expect(200).text(), "1.1");
    client.put("/v1/files/reference/rates.csv", "2.2").expect(403);
    // For the tenant `default`, `inbox` is an ordinary folder of the data root.
    client.put("/v1/files/inbox/note", "mine").expect(201);
    assert_eq!(site.minio.as_ref().unwrap().request("GET", "wisk/inbox/note", ""), "mine");
}

#[test]
fn a_job_reaches_postgres_through_the_named_connection() {
    let (shop, folder) = (Postgres::start(), scratch());
    let sql = shop.sql();
    sql.execute("create table orders as select 7 as id; create table orders_copy (id int)");

    let command = code_block("docs/tables.md", "--connection")
        .replace("run . ", &format!("run '{}' ", module("copy-table").display()))
        .replace("postgres://etl@db/shop", &format!("'{}'", shop.url()));
    let command = format!("{} -- shop orders orders_copy", command.trim_end());
    local_shell(&command).current_dir(&folder).finish().success();
    assert_eq!(sql.value::<i32>("select id from orders_copy"), 7);
}

#[test]
fn a_result_is_loaded_into_postgres_by_psql() {
    let cluster = Cluster::start();
    let _worker = cluster.worker(&[]);
    fs::write(cluster.data.join("totals.jsonl"), r#"{"store": "=Oslo", "cents": 7}"#).unwrap();
    let id = cluster.client.submit("inspect", &["jsonl", "totals.jsonl"]);
    assert_eq!(cluster.client.wait(id)["state"], "succeeded");
    let sql = cluster.sql();
    sql.execute("create table totals (store text, cents int)");

    let command = code_block("docs/cli.md", "csv-raw").replace(" 42 ", &format!(" {id} "));
    let mut shell = shell(&command, &cluster.client.wisk(&[]));
    shell.env("SHOP_URL", cluster.postgres.url()).finish().success();
    assert_eq!(sql.value::<String>("select store || cents from totals"), "=Oslo7");
}

#[test]
fn completions_are_installed_in_an_empty_home() {
    let home = scratch();
    let commands = code_block("docs/cli.md", "wisk completions");
    let commands =
        format!("{commands}. ~/.local/share/bash-completion/completions/wisk; complete -p wisk");
    local_shell(&commands).env("HOME", home.path()).finish().success();
}

#[test]
fn a_new_workspace_depends_on_the_named_revision() {
    let folder = scratch();
    let command = code_block("docs/repository.md", "--sdk-git");
    local_shell(&command).current_dir(&folder).finish().success();

    let manifest = fs::read_to_string(folder.path().join("team/Cargo.toml")).unwrap();
    let dependency = r#"wisk-sdk = { git = "URL-OF-THIS-REPOSITORY", rev = "COMMIT-OR-TAG" }"#;
    assert!(manifest.contains(dependency), "{manifest}");
}

#[test]
fn a_profile_has_the_heading_and_the_top_function_that_are_shown() {
    let folder = scratch();
    symlink(module("hot"), folder.path().join("hot.wasm")).unwrap();
    let command = code_block("docs/profiling.md", "--profile");
    let output = local_shell(&command).current_dir(&folder).finish();
    output.success();

    let shown = code_block("docs/profiling.md", "of task time");
    for text in ["of task time\n  self  total  function\n", "%  hot::grind\n"] {
        assert!(shown.contains(text) && output.stderr.contains(text), "{}", output.stderr);
    }
}
