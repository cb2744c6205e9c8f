//! The plugins that read and write real data.

use super::*;

#[test]
fn the_data_jobs_run_on_disk() {
    run_all(&Site::on_disk());
}

#[test]
fn the_data_jobs_run_on_s3() {
    run_all(&Site::on_s3());
}

fn run_all(site: &Site) {
    let _workers = [site.worker(&["--slots", "1"]), site.worker(&["--slots", "1"])];
    sessionize(site);
    dedupe(site);
    top_stores(site);
    join(site);
    large_file(site);
    site.wait_for_staging_to_empty();
}

fn sessionize(site: &Site) {
    let log = |hits: &[(&str, &str)]| {
        let line = |(address, time): &(&str, &str)| {
            format!("{address} - - [{time}] \"GET / HTTP/1.1\" 200 5\n")
        };
        gzip(hits.iter().map(line).collect::<String>().as_bytes())
    };
    let (known, unknown) = ("192.0.2.1", "198.51.100.7");
    site.put("networks.txt", "192.0 NZ\n203.0 FR\n");
    site.put(
        "logs/a.log.gz",
        log(&[(known, "04/Mar/2026:10:30:00 +0000"), (known, "04/Mar/2026:11:00:01 +0000")]),
    );
    site.put(
        "logs/b.log.gz",
        log(&[(known, "04/Mar/2026:11:00:00 +0100"), (unknown, "05/Mar/2026:09:00:00 +0000")]),
    );
    let run = |day: &[&str]| {
        site.cluster
            .client
            .run("sessionize", &[&["logs/*.gz", "networks.txt", "sessions"], day].concat())
    };
    let session = |visitor, country: Option<&str>, day, start, end, hits| {
        let [start, end] = [start, end].map(|time| format!("{day}T{time}Z"));
        json!({"visitor": visitor, "country": country, "start": start, "end": end, "hits": hits, "day": day})
    };
    let mut expected = [
        session(known, Some("NZ"), "2026-03-04", "10:00:00", "10:30:00", 2),
        session(known, Some("NZ"), "2026-03-04", "11:00:01", "11:00:01", 1),
        session(unknown, None, "2026-03-05", "09:00:00", "09:00:00", 1),
    ];
    assert_eq!(run(&[]), [3]);
    assert_eq!(site.names("sessions"), ["_SUCCESS", "day=2026-03-04", "day=2026-03-05"]);
    assert_eq!(site.inspect("parquet", "sessions"), expected);

    site.put(
        "logs/late.log.gz",
        log(&[(unknown, "05/Mar/2026:09:10:00 +0000"), (unknown, "04/Mar/2026:01:00:00 +0000")]),
    );
    assert_eq!(run(&["2026-03-05"]), [1]);
    expected[2] = session(unknown, None, "2026-03-05", "09:00:00", "09:10:00", 2);
    assert_eq!(site.inspect("parquet", "sessions"), expected);
}

fn dedupe(site: &Site) {
    let client = &site.cluster.client;
    site.put(
        "events/1.jsonl",
        "{\"a\":1,\"b\":{\"c\":[1,null],\"d\":2}}\n{\"a\":\n\n[\"other\"]\n",
    );
    site.put("events/2.jsonl", &b"{\"b\": {\"d\":2, \"c\":[1,null]}, \"a\":1}\r\n\"\xff\""[..]);
    let id = client.submit("dedupe", &["events", "distinct", "bad"]);
    assert_eq!(client.result(id), [json!({"kept": 2, "bad": 2})]);
    assert_eq!(client.job(id)["counters"]["bad_records"], 2);
    let mut kept = site.inspect("jsonl", "distinct");
    let outputs = client.get(&format!("/v1/jobs/{id}/outputs")).expect(200).json();
    assert_eq!(
        (&outputs["outputs"][1]["path"], &outputs["outputs"][1]["sample"]),
        (&json!("distinct"), &json!(kept))
    );
    kept.sort_by_key(Value::to_string);
    assert_eq!(kept, [json!(["other"]), json!({"a": 1, "b": {"c": [1, null], "d": 2}})]);
    let bad = site.inspect("jsonl", "bad");
    let places: Vec<_> =
        bad.iter().map(|bad| json!([bad["file"], bad["line"], bad["record"]])).collect();
    assert_eq!(
        places,
        [json!(["events/1.jsonl", 2, "{\"a\":"]), json!(["events/2.jsonl", 2, "\"\\xFF\""])]
    );
}

fn top_stores(site: &Site) {
    let mut sales = b"Ums\xe4tze M\xe4rz;;\r\n;;\r\nFiliale;K\xe4ufer;Betrag\r\n".to_vec();
    let mut stores = "id,name\n".to_owned();
    for store in 1..=25 {
        sales.extend(
            [
                format!("{store};M").as_bytes(),
                b"\xfcller;",
                format!("{store}.000\r\n{store};;0,50\r\n").as_bytes(),
            ]
            .concat(),
        );
        stores += &format!("{store},\"Süd, {store}\"\n");
    }
    site.put("Q3, final [v2].csv", sales);
    site.put("stores.csv", stores);
    let expected: Vec<_> = (6..=25)
        .rev()
        .map(|store| json!([format!("Süd, {store}"), f64::from(store) * 500.0 + 0.25]))
        .collect();
    assert_eq!(
        site.cluster.client.run("top-stores", &["Q3, final [v2].csv", "stores.csv"]),
        expected
    );
}

fn join(site: &Site) {
    site.put(
        "orders.csv",
        "order_id,customer_id,cents\n1,7,100\n2,8,20\n3,7,3\n4,9,4000\n5,404,1\n",
    );
    site.put("customers.csv", "customer_id,region\n7,west\n8,east\n9,west\n10,north\n");
    assert_eq!(
        site.cluster.client.run("join", &["orders.csv", "customers.csv"]),
        [json!(["east", 20]), json!(["west", 4103])]
    );
}

/// On S3 that is several parts of an upload, and several ranges of a read.
fn large_file(site: &Site) {
    let client = &site.cluster.client;
    let id = client.submit("files", &["save", "large", "error", "line", "200", "large"]);
    assert_eq!(client.result(id), [50_199]);
    assert_eq!(client.run("files", &["count", "large"]), [50_199]);
    let outputs = client.get(&format!("/v1/jobs/{id}/outputs")).json();
    assert_eq!(
        outputs["outputs"][0]["sample"],
        (0..100).map(|index| format!("line {index}")).collect::<Value>()
    );
}

#[test]
fn s3_without_credentials_is_refused_and_wrong_ones_are_not_shown() {
    let minio = Minio::start();
    let inspect = || {
        let mut command = wisk(["run".as_ref(), module("inspect").as_os_str()]);
        minio.point_at(&mut command).args(["--", "text", "in"]);
        command
    };
    inspect().finish().failure(1, &["`in` does not exist"]);
    let refused = inspect().env("AWS_SECRET_ACCESS_KEY", "a-wrong-secret").finish();
    refused.failure(1, &["`in` is out of reach"]);
    assert!(!refused.stderr.contains("a-wrong-secret") && !refused.stderr.contains("tester"));
    // The secret stays set, so that even without wisk's check the client would refuse to start
    // rather than look elsewhere.
    let output = inspect().env_remove("AWS_ACCESS_KEY_ID").finish();
    assert!(
        output.code != Some(0) && output.stderr.contains("there are no credentials"),
        "{output:?}"
    );
}
