//! Scripts of WASI's file calls, played in a job that has attached files.

use std::fmt::Write;

use arbitrary::{Result, Unstructured};

use wisk_abi::FaultCode;

use crate::jobs::{FIXTURE, OUTSIDE};
use crate::requests::{action, bytes, encode, list, one_in, or_wild, small};
use crate::script::{Function, SPARE, Script, Step};

pub(crate) const FILES: [&str; 2] = ["a", "b.txt"];

/// Each with a letter for each parameter: a descriptor, a path and its length, a list of vectors and
/// its length, a buffer, flags, a number, or a 64-bit number.
const READS: &[(&str, &str)] = &[
    ("path_open", "dfpLfllfb"),
    ("fd_read", "dvLb"),
    ("fd_pread", "dvLlb"),
    ("fd_readdir", "dbnlb"),
    ("fd_seek", "dlnb"),
    ("fd_tell", "db"),
    ("fd_close", "d"),
    ("fd_fdstat_get", "db"),
    ("fd_filestat_get", "db"),
    ("fd_prestat_get", "db"),
    ("fd_prestat_dir_name", "dbn"),
    ("path_filestat_get", "dnpLb"),
    ("path_readlink", "dpLbnb"),
];
/// The player traps if one of these succeeds.
const CHANGES: &[(&str, &str)] = &[
    ("fd_pwrite", "dvLlb"),
    ("fd_allocate", "dll"),
    ("fd_filestat_set_size", "dl"),
    ("fd_renumber", "dd"),
    ("path_create_directory", "dpL"),
    ("path_link", "dnpLdpL"),
    ("path_rename", "dpLdpL"),
    ("path_symlink", "pLdpL"),
    ("path_unlink_file", "dpL"),
];

/// No file calls show what lies outside the attached files, or change them. Says how the job ended.
pub fn attached(case: &[u8]) -> Result<String> {
    let (u, mut script) = (&mut Unstructured::new(case), Script::new());
    let mut driver = steps(u, &mut script)?;
    let task = steps(u, &mut script)?;
    let action = action(u)?;
    driver.insert(driver.len() / 2, script.call(&encode(u, &action)?, &[]));
    let (ending, log) = FIXTURE.play(script.into_argument(&driver, &task), &FILES);
    assert_ne!(ending, FaultCode::Trap.as_str(), "a call that changes a file succeeded");
    // A script can print its own bytes.
    let is_in_case = case.windows(OUTSIDE.len()).any(|window| window == OUTSIDE.as_bytes());
    assert!(is_in_case || !log.contains(OUTSIDE), "{log:?}");
    Ok(if log.contains("content of") { "read".to_owned() } else { ending })
}

/// The imports and the table of functions that `player.wat` leaves room for. Each function takes the
/// address of its call's arguments.
pub(crate) fn file_calls() -> (String, String) {
    let (mut imports, mut functions, mut table) = (String::new(), String::new(), String::new());
    for (index, (name, parameters)) in READS.iter().chain(CHANGES).enumerate() {
        let is_wide = |letter| letter == 'l';
        let types: String =
            parameters.chars().map(|it| if is_wide(it) { " i64" } else { " i32" }).collect();
        let load = |(at, letter)| {
            let load = if is_wide(letter) { "i64.load32_s" } else { "i32.load" };
            format!("({load} offset={} (local.get 0))", at * 4)
        };
        let call = format!(
            "(call ${name} {})",
            parameters.chars().enumerate().map(load).collect::<String>()
        );
        let body = if index < READS.len() {
            format!("(drop {call})")
        } else {
            format!("(if (i32.eqz {call}) (then unreachable))")
        };
        let import = format!(r#"(import "wasi_snapshot_preview1" "{name}""#);
        writeln!(imports, "{import} (func ${name} (param{types}) (result i32)))").unwrap();
        writeln!(functions, "(func $play_{name} (param i32) {body})").unwrap();
        write!(table, " $play_{name}").unwrap();
    }
    (imports, format!("{functions} (table funcref (elem{table}))"))
}

/// After each call, what it may have written is printed.
fn steps(u: &mut Unstructured, script: &mut Script) -> Result<Vec<Step>> {
    let vector = script.place([SPARE, 200].map(u32::to_le_bytes).as_flattened())[0];
    let print = (Function::FdWrite, [1, vector, 1, SPARE + 0x8000]);
    let calls = list(u, 8, |u| {
        let any = u.choose_index(READS.len() + CHANGES.len())?;
        let index = *u.choose(&[0, 1, 3, any, any])?;
        let (_, parameters) = READS.iter().chain(CHANGES).nth(index).unwrap();
        let mut arguments = Vec::new();
        for letter in parameters.chars() {
            match letter {
                'd' if one_in(u, 3)? => arguments.push(small(u, 5)?),
                // The folder for a call that opens, and otherwise the first file that was opened.
                'd' => arguments.push(if index == 0 { 3 } else { 4 }),
                'p' => arguments.extend(script.place(&path(u)?)),
                'v' => arguments.extend([vector, 1]),
                'b' => arguments.push(SPARE + 8 * u.int_in_range(0..=24)?),
                'f' => arguments.push(if one_in(u, 6)? { small(u, 15)? } else { 0 }),
                // As rights, 2 is to read and 64 to write.
                'n' | 'l' => arguments.push(*u.choose(&[2, 2, 2, 0, 1, 64, 200, u32::MAX])?),
                _ => {}
            }
        }
        let arguments = arguments.into_iter().map(|usual| or_wild(u, usual).map(u32::to_le_bytes));
        let arguments = script.place(arguments.collect::<Result<Vec<_>>>()?.as_flattened())[0];
        Ok([(Function::FileCall, [index as u32, arguments, 0, 0]), print])
    })?;
    Ok(calls.concat())
}

fn path(u: &mut Unstructured) -> Result<Vec<u8>> {
    const PIECES: [&str; 9] = ["a", "b.txt", ".", "..", "/", "../", "./", "attached", "secret"];
    if !one_in(u, 2)? {
        return Ok(u.choose(&FILES)?.as_bytes().to_vec());
    }
    let piece = |u: &mut Unstructured| {
        if one_in(u, 20)? { bytes(u) } else { Ok(u.choose(&PIECES)?.as_bytes().to_vec()) }
    };
    Ok(list(u, 6, piece)?.concat())
}
