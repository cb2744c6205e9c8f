//! Input that never ends meets a limit, in a sandbox much smaller than the input.

use std::fs::File;
use std::io::Write;

use super::*;

#[test]
fn an_endless_line_an_unclosed_quote_and_a_bomb_each_meet_their_limit() {
    let data = scratch();
    // Sparse, so its 20 GB take no room.
    let huge = |name: &str, start: &str| {
        let mut file = File::create(data.path().join(name)).unwrap();
        file.write_all(start.as_bytes()).unwrap();
        file.set_len(20 << 30).unwrap();
    };
    huge("line", "short\n");
    huge("quote", &format!("a,b\n1,\"open\n{}", "2,x\n".repeat(5 << 20)));
    let line = format!("{}\n", "0".repeat(1 << 20));
    std::fs::write(data.path().join("bomb.gz"), gzip(line.repeat(8).as_bytes()).repeat(64))
        .unwrap();

    let run = |job, args: &[&str]| {
        Run::new(job).data(&data).flags(["--memory", "128", "--slots", "1"]).args(args).finish()
    };
    run("inspect", &["text", "line"])
        .failure(1, &["`line` line 2: the record is longer than the limit of 67108864 bytes"]);
    run("inspect", &["csv", "quote"])
        .failure(1, &["`quote` line 2: the record is longer", "unclosed quote"]);
    run("files", &["count", "bomb.gz"])
        .failure(1, &["`bomb.gz` expands to more than 200 times its size"]);
}
