//! What consoles and other tools leave in a bucket.

use super::*;

/// `wisk run files -- ARGS` on the bucket.
fn run(minio: &Minio, proxy: Option<&S3Proxy>, args: &[&str]) -> Output {
    let mut command = wisk(["run"]);
    minio.point_at(command.arg(module("files")).arg("--").args(args));
    command.envs(proxy.map(|proxy| ("AWS_ENDPOINT", &proxy.url))).finish()
}

fn keys(minio: &Minio) -> Vec<String> {
    let listing = minio.request("GET", "?list-type=2", "");
    listing.split("<Key>").skip(1).map(|rest| rest.split('<').next().unwrap().to_owned()).collect()
}

fn listing(entries: &str) -> Intervention {
    Intervention::Answer(200, format!("<ListBucketResult>{entries}</ListBucketResult>"))
}

fn empty_object(key: &str) -> String {
    let modified = "<LastModified>2026-01-01T00:00:00Z</LastModified>";
    format!("<Contents><Key>{key}</Key><Size>0</Size>{modified}</Contents>")
}

#[test]
fn folder_markers_go_with_their_folders() {
    let site = Site::on_s3();
    let (minio, _worker) = (site.minio.as_ref().unwrap(), site.worker(&[]));
    for marker in ["data/out/", "data/out/old/", "data/out/old/inner/", "data/bare/"] {
        minio.request("PUT", marker, "");
    }
    site.put("out/old/inner/file", "old 0\n");
    run(minio, None, &["save", "out", "overwrite", "new", "1", ""]).success();
    let names = site.names("out");
    assert!(matches!(&names[..], [_, part] if part.starts_with("part-00000-")), "{names:?}");

    site.cluster.client.delete("/v1/files/bare").expect(204);
    site.cluster.client.delete("/v1/files/out?recursive=true").expect(204);
    assert_eq!(keys(minio), [""; 0]);
    run(minio, None, &["save", "out", "error", "new", "1", ""]).success();
}

/// MinIO hides what lies below an object, so the proxy adds the object as AWS would show it.
#[test]
fn an_empty_object_of_a_folders_name_does_not_hide_the_folder() {
    let minio = Minio::start();
    run(&minio, None, &["save", "top/in", "error", "a", "2", ""]).success();
    let proxy = S3Proxy::start(&minio, |request| {
        let query = request.uri.query().unwrap_or_default();
        if request.method == "HEAD" && request.uri.path() == "/bucket/data/top/in" {
            Intervention::Answer(200, String::new())
        } else if query.contains("delimiter") && query.ends_with("prefix=data%2Ftop%2F") {
            let folder = "<CommonPrefixes><Prefix>data/top/in/</Prefix></CommonPrefixes>";
            listing(&(empty_object("data/top/in") + folder))
        } else {
            Intervention::None
        }
    });
    for path in ["top/in", "top", "top/*"] {
        assert_eq!(run(&minio, Some(&proxy), &["tally", path]).rows(), [json!({"a": [2, 2]})]);
    }
}

/// MinIO refuses such a key, so the proxy lists one.
#[test]
fn a_key_with_two_slashes_is_named() {
    let minio = Minio::start();
    let proxy = S3Proxy::start(&minio, |request| match request.uri.query().unwrap_or_default() {
        query if !query.contains("prefix=data%2Fin%2F") => Intervention::None,
        query if query.contains("delimiter") => {
            listing("<CommonPrefixes><Prefix>data/in//</Prefix></CommonPrefixes>")
        }
        _ => listing(&empty_object("data/in//stray.csv")),
    });
    run(&minio, Some(&proxy), &["tally", "in"]).failure(1, &["the key \"data/in//stray.csv\""]);
}
