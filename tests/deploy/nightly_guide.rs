//! Follows docs/nightly-job.md. It is here because compiling the SDK is too slow for CI.

use std::fs;
use std::process::Command;

use wisk_tests::*;

#[test]
fn the_guide_leads_from_an_empty_folder_to_exact_totals_in_postgres() {
    let guide = fs::read_to_string(root().join("docs/nightly-job.md")).unwrap();
    let blocks =
        guide.split("```").skip(1).step_by(2).map(|block| block.split_once('\n').unwrap().1);
    let [create, main, run, up, schedule, totals] = blocks.collect::<Vec<_>>()[..] else {
        panic!("the guide has other steps");
    };
    let (folder, shop) = (scratch(), Postgres::start());
    let shell = |commands: &str| {
        let mut shell = Command::new("bash");
        shell.args(["-ec", &commands.replace("wisk ", "\"$0\" ")]).arg(wisk_binary());
        shell.env("SHOP_URL", shop.url()).env("WISK_CACHE_DIR", folder.path().join("cache"));
        // Only to be quick.
        shell.env("CARGO_PROFILE_RELEASE_LTO", "off").env("CARGO_PROFILE_RELEASE_OPT_LEVEL", "0");
        shell.current_dir(&folder);
        shell
    };
    let rows =
        "select string_agg(day || '|' || amount || E'\\n', '' order by day, amount) from totals";

    shell(create).finish().success();
    fs::write(folder.path().join("totals/src/main.rs"), main).unwrap();
    shell(run).finish().success();
    assert_eq!(shop.sql().value::<String>(rows), "2026-03-01|0.30\n2026-03-01|5.00\n");

    let state = folder.path().join("totals/.wisk");
    let up = Up::from_command(&mut shell(&up.replace("wisk up", "exec wisk up --port 0")), &state);
    shell(schedule).env("WISK_URL", &up.client.url).finish().success();
    for id in [1, 2] {
        assert_eq!(up.client.wait(id)["state"], "succeeded", "{}", up.client.job(id));
    }
    // The rows of the first day were updated, so the cluster had the same key as `wisk run`.
    assert_eq!(shop.sql().value::<String>(rows), totals);
    let customers = "select count(distinct customer) from totals where customer ~ '^[0-9a-f]{64}$'";
    assert_eq!(shop.sql().value::<i64>(customers), 2);
}
