//! Reads the job's variables and attached files.

use std::fs::{self, File};
use std::io::{self, Read, Seek, SeekFrom};
use std::time::Duration;

use wisk_sdk::prelude::*;

fn main() -> Result<()> {
    let sc = Context::new();
    let args: Vec<String> = std::env::args().skip(1).collect();
    match args[0].as_str() {
        // Tasks first, so that nothing they see can have come with the driver's memory.
        "show" => {
            let in_tasks = sc.range(0, 40, 1, 40).try_map(|_| {
                std::thread::sleep(Duration::from_millis(20));
                inputs()
            });
            let mut in_tasks = in_tasks.collect()?;
            in_tasks.dedup();
            sc.emit(&(inputs()?, in_tasks))?;
        }
        "read" => args[1..].iter().try_for_each(|path| sc.emit(&fs::read(path).is_ok()))?,
        "change" => {
            let name = &args[1];
            sc.emit(&[
                fs::write(name, "new").is_ok(),
                fs::write("other", "new").is_ok(),
                File::options().append(true).open(name).is_ok(),
                File::open(name)?.set_len(0).is_ok(),
                fs::remove_file(name).is_ok(),
                fs::rename(name, "other").is_ok(),
                fs::hard_link(name, "other").is_ok(),
                fs::create_dir("folder").is_ok(),
            ])?;
            let mut file = File::open(name)?;
            file.seek(SeekFrom::Start(1))?;
            sc.emit(&(file.metadata()?.len(), io::read_to_string(file)?))?;
        }
        "hoard" => {
            let open: Vec<_> =
                std::iter::from_fn(|| File::open(&args[1]).ok()).take(9999).collect();
            sc.emit(&open.len())?;
            drop(open);
            sc.emit(&File::open(&args[1]).is_ok())?;
        }
        "capture" => {
            let (captured, other) = (File::open(&args[1])?, args[2].clone());
            let read = sc.range(0, 1, 1, 1).try_map(move |_| {
                let own = File::open(&other)?;
                let is_read = (&captured).read(&mut [0]).is_ok();
                Ok((is_read, io::read_to_string(own)?))
            });
            sc.emit(&read.first()?)?;
        }
        other => panic!("no case {other}"),
    }
    Ok(())
}

type Inputs = (Vec<(String, String)>, Vec<(String, Vec<u8>)>);

fn inputs() -> Result<Inputs> {
    let mut files = Vec::new();
    for entry in fs::read_dir(".").into_iter().flatten() {
        let name = entry?.file_name().to_string_lossy().into_owned();
        files.push((name.clone(), fs::read(name)?));
    }
    files.sort();
    Ok((std::env::vars().collect(), files))
}
