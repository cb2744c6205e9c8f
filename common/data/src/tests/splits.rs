use std::io::Write;

use proptest::prelude::*;
use wisk_abi::data::{Decoding, Framing, POSITION_BYTES, Split};

use super::*;

fn framing(delimiter: Option<u8>, max_record_bytes: u32) -> Framing {
    Framing { delimiter, origin: 0, max_record_bytes }
}

/// Each frame with its position, from splits of `size` bytes.
fn read_in_splits(
    data: &TestRoot,
    path: &str,
    size: u64,
    framing: Framing,
    buffer_bytes: usize,
) -> Result<Vec<(u64, Vec<u8>)>> {
    let mut sandbox = data.sandbox();
    let file = sandbox.find(path)?.remove(0);
    let mut all = Vec::new();
    for start in (0..file.size).step_by(size as usize) {
        let split = Split { file: file.clone(), start, end: start + size };
        for frame in sandbox.frames(
            DataRequest::ReadText { split, decoding: Decoding::default(), framing },
            buffer_bytes,
        )? {
            let (position, records) = frame.split_first_chunk::<POSITION_BYTES>().unwrap();
            all.push((u64::from_le_bytes(*position), records.to_vec()));
        }
    }
    assert_eq!(sandbox.meter.reserved.load(SeqCst), 0);
    Ok(all)
}

/// Where each record ends, with its line end, found one byte at a time. Also the longest one.
fn record_ends(text: &[u8], has_quotes: bool) -> (Vec<usize>, usize) {
    let (mut ends, mut longest, mut quoted, mut may_open) = (vec![0], 0, false, true);
    for (index, &byte) in text.iter().enumerate() {
        match byte {
            b'"' if has_quotes && (quoted || may_open) => (quoted, may_open) = (!quoted, true),
            _ if quoted => {}
            b'\r' if text.get(index + 1) == Some(&b'\n') => continue,
            b'\r' | b'\n' => {
                ends.push(index + 1);
                may_open = true;
                continue;
            }
            b' ' => {}
            _ => may_open = byte == b',',
        }
        longest = longest.max(index + 1 - ends.last().unwrap());
    }
    ends.push(text.len());
    (ends, longest)
}

fn awkward_text() -> impl Strategy<Value = String> {
    let pieces = [
        "\n",
        "\r\n",
        "\r",
        "\"",
        "\"\"",
        ",",
        ",\"",
        "\"\n\"",
        " ",
        "é",
        "😀",
        "a",
        "a long stretch",
    ];
    prop::collection::vec(prop::sample::select(pieces.to_vec()), 1..24)
        .prop_map(|pieces| pieces.concat())
}

proptest! {
    #![proptest_config(seeded(250))]

    #[test]
    fn every_record_comes_once_whole_and_in_order_at_every_split_size(
        text in awkward_text(), is_csv: bool, has_mark: bool, buffer_bytes in 9..40_usize, slack in 0..3_u32,
    ) {
        let mark = if has_mark { "\u{feff}" } else { "" };
        let data = TestRoot::with(&[("in", format!("{mark}{text}").as_bytes())]);
        // A tight limit lets a split rule out states of the quotes without going back to the start.
        let (ends, longest) = record_ends(text.as_bytes(), is_csv);
        let framing = framing(is_csv.then_some(b','), longest as u32 + slack);
        for size in 1..=(mark.len() + text.len()) as u64 {
            let mut read = Vec::new();
            for (position, records) in read_in_splits(&data, "in", size, framing, buffer_bytes)? {
                prop_assert_eq!(position as usize, mark.len() + read.len());
                read.extend(records);
                prop_assert!(ends.contains(&read.len()), "splits of {size} cut a record at {}", read.len());
            }
            prop_assert_eq!(&read, text.as_bytes(), "splits of {}", size);
        }
    }

    #[test]
    fn a_record_over_the_limit_is_refused_at_every_split_size(text in awkward_text(), is_csv: bool) {
        let data = TestRoot::with(&[("in", format!("x{text}").as_bytes())]);
        let (_, longest) = record_ends(format!("x{text}").as_bytes(), is_csv);
        let framing = framing(is_csv.then_some(b','), longest as u32 - 1);
        for size in 1..=text.len() as u64 {
            prop_assert_eq!(code(read_in_splits(&data, "in", size, framing, 64)), "record_limit");
        }
    }

    #[test]
    fn no_request_to_read_panics(
        bytes in prop::collection::vec(any::<u8>(), 0..40),
        name in prop::sample::select(vec!["in", "in.gz", "in.zst"]),
        encoding in prop::option::of(prop::sample::select(vec!["utf-16le", "shift_jis", "latin1", "none"])),
        numbers in prop::array::uniform4(prop_oneof![0..50_u64, Just(u64::MAX)]),
        delimiter: Option<u8>,
        max_record_bytes in prop_oneof![0..50_u32, Just(u32::MAX)],
        buffer_bytes in 0..30_usize,
    ) {
        let data = TestRoot::with(&[(name, &bytes)]);
        let (mut sandbox, [start, end, origin, size]) = (data.sandbox(), numbers);
        let file = InputFile { size, ..sandbox.find(name)?.remove(0) };
        let decoding = Decoding { encoding: encoding.map(String::from), ..Decoding::default() };
        let split = Split { file: file.clone(), start, end };
        let framing = Framing { delimiter, origin, max_record_bytes };
        let read = sandbox.frames(DataRequest::ReadText { split, decoding: decoding.clone(), framing }, buffer_bytes);
        prop_assert_ne!(code(read), "io");
        prop_assert_ne!(code(sandbox.request::<u64>(DataRequest::LineAt { file, decoding, position: end }, &[])), "io");
    }
}

#[test]
fn a_quoted_field_much_longer_than_a_split_stays_whole() {
    let text = format!("a,\"{}\"\n{}", "1,2\n".repeat(100_000), "3,4\n".repeat(100_000));
    let data = TestRoot::with(&[("in", text.as_bytes())]);
    let frames =
        read_in_splits(&data, "in", 70_001, framing(Some(b','), 1 << 20), 1 << 17).unwrap();
    assert_eq!(frames[0].1.len(), 400_005);
    assert_eq!(
        frames.into_iter().flat_map(|(_, records)| records).collect::<Vec<_>>(),
        text.as_bytes()
    );
}

#[test]
fn a_file_that_expands_without_end_is_refused_in_little_memory() {
    let member = zstd::encode_all(&vec![b'\n'; 8 << 20][..], 1).unwrap();
    let data = TestRoot::with(&[("in.zst", &member.repeat(1000))]);
    let mut sandbox = data.sandbox();
    let file = sandbox.find("in.zst").unwrap().remove(0);
    let request = DataRequest::LineAt { file, decoding: Decoding::default(), position: u64::MAX };
    let fault = sandbox.request::<u64>(request, &[]).unwrap_err();
    assert_eq!(
        (fault.code.as_str(), fault.message.contains("max_expansion")),
        ("expansion_limit", true)
    );
    assert!(sandbox.meter.peak.load(SeqCst) < 16 << 20);
}

#[test]
fn a_truncated_compressed_file_is_an_error_that_is_not_retried() {
    let mut gzip = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    gzip.write_all(b"one\ntwo\n").unwrap();
    for (name, whole) in [
        ("in.gz", gzip.finish().unwrap()),
        ("in.zst", zstd::encode_all(&b"one\ntwo\n"[..], 1).unwrap()),
    ] {
        for length in 1..whole.len() {
            let data = TestRoot::with(&[(name, &whole[..length])]);
            assert_eq!(
                code(read_in_splits(&data, name, 99, framing(None, 99), 99)),
                "bad_file",
                "{name} cut at {length}"
            );
        }
    }
}

#[test]
fn reading_stops_for_a_file_that_changed_and_for_a_cancel() {
    let data = TestRoot::with(&[("in", b"old")]);
    let mut sandbox = data.sandbox();
    let old = sandbox.find("in").unwrap().remove(0);
    let open = |sandbox: &mut TestSandbox, file: &InputFile| match sandbox
        .access
        .handle(DataRequest::ReadBytes { file: file.clone() }, &[])?
    {
        DataResponse::Source(source) => Ok(source),
        _ => panic!("no source"),
    };
    let mut begun = open(&mut sandbox, &old).unwrap();
    data.write("in", b"newer");
    assert_eq!(code(begun.read(&mut [0; 9])), "input_changed");
    assert_eq!(code(open(&mut sandbox, &old)), "input_changed");

    let new = sandbox.find("in").unwrap().remove(0);
    let mut begun = open(&mut sandbox, &new).unwrap();
    sandbox.meter.stopped.store(true, SeqCst);
    assert_eq!(code(begun.read(&mut [0; 9])), "cancelled");
}
