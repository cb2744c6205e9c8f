//! What users built and stored with each release, as `scripts/record-release.sh` recorded it.

use std::fs::{self, File};
use std::io::read_to_string;
use std::path::{Path, PathBuf};

use flate2::read::GzDecoder;
use wisk_tests::{Cluster, Finish, Postgres, Run, Sql, Value, json, root, scratch};

fn entries(folder: &Path) -> Vec<PathBuf> {
    let paths: Vec<_> = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()).collect();
    assert!(!paths.is_empty(), "{} is empty", folder.display());
    paths
}

fn releases() -> Vec<PathBuf> {
    entries(&root().join("tests/releases"))
}

fn first_sales() -> [Value; 2] {
    [json!({"shop": 0, "cents": 600}), json!({"shop": 1, "cents": 603})]
}

/// Later versions may add fields.
#[track_caller]
fn assert_contains(sql: &Sql, today: &str, recorded: &str) {
    let rows = sql.query("select $1::text::jsonb @> $2::text::jsonb", &[&today, &recorded]);
    assert!(rows[0].get::<_, bool>(0), "it was\n{recorded}\nand is now\n{today}");
}

#[test]
fn a_module_of_any_release_runs() {
    let kept = releases().into_iter().map(|release| release.join("job.wasm"));
    for module in kept.chain([wisk_tests::module("every-request")]) {
        let data = scratch();
        let run = |args: &[&str]| Run::file(&module).data(data.path()).args(args).finish();
        assert_eq!(run(&["save", "out"]).rows(), first_sales());
        assert_eq!(run(&["wait", "out"]).rows(), [true]);
        run(&["panic"]).failure(1, &["three is refused", "partition 1"]);
    }
}

#[test]
fn a_module_of_any_release_with_tables_saves_and_reads_one() {
    let postgres = Postgres::start();
    postgres.sql().execute("create table sales (shop bigint, cents bigint)");
    let with_tables = releases().into_iter().filter(|release| !release.ends_with("0.1.0"));
    let kept = with_tables.map(|release| release.join("job.wasm"));
    for module in kept.chain([wisk_tests::module("every-request")]) {
        let run = Run::file(&module).env("WISK_CONNECTION", format!("db={}", postgres.url()));
        assert_eq!(run.args(["tables", "db"]).finish().rows(), first_sales());
    }
}

#[test]
fn a_table_that_a_release_saved_is_read_whole() {
    let with_table: Vec<_> = releases().into_iter().filter(|it| !it.ends_with("0.1.0")).collect();
    assert!(!with_table.is_empty());
    for release in with_table {
        let rows = Run::new("inspect").data(&release).args(["parquet", "table"]).finish().rows();
        assert_eq!((rows.len(), &rows[..2]), (200, &first_sales()[..]));
    }
}

#[test]
fn a_database_of_any_release_opens_whole_and_its_jobs_go_on() {
    for release in releases() {
        let cluster = Cluster::start();
        let dump = GzDecoder::new(File::open(release.join("database.sql.gz")).unwrap());
        cluster.sql().execute(&read_to_string(dump).unwrap());
        cluster.wisk(&["migrate"]).finish().success();

        let sql = cluster.sql();
        sql.execute("set timezone = 'UTC'");
        for file in entries(&release.join("sql")) {
            let name = file.file_stem().unwrap().display();
            let today: String = sql.value(&format!("select jsonb_agg(t)::text from wisk.{name} t"));
            assert_contains(&sql, &today, &fs::read_to_string(&file).unwrap());
        }

        let key = fs::read_to_string(release.join("secret-key")).ok();
        let key = key.as_ref().map(|key| ("WISK_SECRET_KEY", key.trim()));
        let _worker = cluster.worker_from(cluster.wisk(&["worker"]).envs(key));
        let token = fs::read_to_string(release.join("token")).unwrap();
        let client = cluster.client.with_token(token.trim());
        for file in entries(&release.join("api")) {
            let path = file.file_name().unwrap().to_str().unwrap().replace('.', "/");
            let today = client.get(&format!("/v1/{path}")).expect(200).text();
            let recorded = fs::read_to_string(&file).unwrap();
            if path.ends_with("result") || path.ends_with("logs") {
                assert_eq!(today, recorded);
            } else {
                assert_contains(&sql, &today, &recorded);
            }
        }

        // One was running on a worker that is gone, and one was queued.
        assert!(client.put("/v1/files/go", "").status < 300);
        for (id, attempt) in [(3, 2), (4, 1)] {
            assert_eq!(client.result(id), [true]);
            assert_eq!(client.job(id)["attempt"], attempt);
        }
        let new = client.submit_json(&json!({"module": "sales", "args": ["save", "again"]}));
        assert_eq!(client.result(new), first_sales());
    }
}
