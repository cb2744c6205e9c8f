use proptest::prelude::*;
use wisk_abi::data::buffers::{BATCH_MARK, Buffers};
use wisk_abi::data::{Annotation, Column, DataType, Split, TimeUnit};

use wisk_abi::data::Selection;

use super::*;

fn column(name: &str, data_type: DataType) -> Column {
    Column { name: name.to_owned(), data_type }
}

fn output(format: Format) -> Save {
    Save { format, ..text_output("out", SaveMode::Overwrite, &[]) }
}

fn nested() -> Format {
    let pair = DataType::Struct(vec![column("n", DataType::Int64)]);
    let columns = vec![column("a", DataType::Text), column("b", DataType::List(Box::new(pair)))];
    Format::Parquet { columns }
}

/// `["hi", [{"n": 1}, null]]`
const ROW: &[u8] = b"\x92\xa2hi\x92\x81\xa1n\x01\xc0";

/// A batch of one row, with a null list.
fn batch() -> Vec<u8> {
    let mut batch = vec![BATCH_MARK, 1, 0, 0, 0];
    Buffers { validity: &[1], ends: &[[2, 0, 0, 0]], values: "é".as_bytes() }.append_to(&mut batch);
    Buffers { validity: &[], ends: &[[1, 0, 0, 0]], values: &[0xc0] }.append_to(&mut batch);
    batch
}

fn read_with(bytes: &[u8], request: impl Fn(Split) -> DataRequest) -> Result<Vec<Vec<u8>>> {
    let data = TestRoot::with(&[("in", bytes)]);
    let mut sandbox = data.sandbox();
    let split = Split { file: sandbox.find("in")?.remove(0), start: 0, end: u64::MAX };
    let frames = sandbox.frames(request(split), 99);
    assert_eq!(sandbox.meter.reserved.load(SeqCst), 0);
    frames
}

/// As a module of release 0.1.0 does.
fn read(bytes: &[u8]) -> Result<Vec<Vec<u8>>> {
    read_with(bytes, |split| DataRequest::ReadParquet { split, wanted: DataType::Any })
}

fn read_columns(bytes: &[u8]) -> Result<Vec<Vec<u8>>> {
    read_with(bytes, |split| DataRequest::ReadParquetColumns {
        split,
        selection: Default::default(),
    })
}

/// Some of a nested column and of the rows.
fn read_selection(bytes: &[u8]) -> Result<Vec<Vec<u8>>> {
    let Format::Parquet { mut columns } = nested() else { unreachable!() };
    columns.truncate(1);
    let rows = Some([0..1, 5..u64::MAX].into());
    let selection = Selection { columns: Some(columns), rows, all_as_message_pack: false };
    read_with(bytes, |split| DataRequest::ReadParquetColumns {
        split,
        selection: selection.clone(),
    })
}

fn read_statistics(bytes: &[u8], pages_in: Option<Vec<u64>>) -> Result<()> {
    let data = TestRoot::with(&[("in", bytes)]);
    let mut sandbox = data.sandbox();
    let split = Split { file: sandbox.find("in")?.remove(0), start: 0, end: u64::MAX };
    let Format::Parquet { columns } = nested() else { unreachable!() };
    let names = columns.into_iter().map(|column| column.name).collect();
    sandbox.access.handle(DataRequest::ParquetStatistics { split, names, pages_in }, &[]).map(drop)
}

static FILE: std::sync::LazyLock<Vec<u8>> = std::sync::LazyLock::new(|| {
    let data = TestRoot::with(&[]);
    data.sandbox().save(&output(nested()), &[&[("", ROW)]]).unwrap();
    std::fs::read(data.folder.path().join("out/part-00000.parquet")).unwrap()
});

/// Any type, sensible or not, with a value in MessagePack that usually fits it.
fn typed_value() -> impl Strategy<Value = (DataType, Vec<u8>)> {
    use DataType::*;
    let bytes = |length: u8| [vec![0xc4, length], vec![1; length.into()]].concat();
    let leaves = vec![
        (Any, vec![0xc0]),
        (Bool, vec![0xc3]),
        (UInt8, vec![1]),
        (Float32, vec![1]),
        (Text, bytes(1)),
        (Bytes, bytes(1)),
        (FixedBytes(2), bytes(2)),
        (FixedBytes(12), bytes(12)),
        (Int96, bytes(12)),
        (Uuid, bytes(16)),
        (Time { unit: TimeUnit::Millis, is_utc: true }, vec![1]),
        (Decimal { precision: 9, scale: 2 }, bytes(1)),
        (Decimal { precision: 76, scale: 0 }, bytes(20)),
    ];
    let annotations = {
        use Annotation::*;
        vec![Enum, Json, Bson, Float16, Interval, Null, Variant, Geometry(None)]
    };
    prop::sample::select(leaves).prop_recursive(4, 8, 2, move |inner| {
        let parts = (inner.clone(), inner, prop::sample::select(annotations.clone()), 0..6);
        parts.prop_map(|((first, value), (second, other), annotation, shape)| match shape {
            0 => (List(first.into()), [&[0x91], &value[..]].concat()),
            1 => (Map(first.into(), second.into()), [&[0x81], &value[..], &other].concat()),
            2 => (Struct(vec![column("a", first)]), [&[0x91], &value[..]].concat()),
            3 => (Annotated(annotation, first.into()), value),
            4 => (Required(first.into()), value),
            _ => (first, vec![0xc0]),
        })
    })
}

proptest! {
    #![proptest_config(seeded(1500))]

    #[test]
    fn no_type_from_a_guest_panics_the_writer((data_type, value) in typed_value()) {
        let save = output(Format::Parquet { columns: vec![column("a", data_type)] });
        let row = [&[0x91], &value[..]].concat();
        let outcome = code(TestRoot::with(&[]).sandbox().save(&save, &[&[("", &row)]]));
        // The commit reads a sample back, which a senseless type can fail.
        prop_assert!(["ok", "bad_record", "invalid_option", "bad_file"].contains(&&*outcome), "{outcome}");
    }

    #[test]
    fn a_damaged_file_is_refused_or_read_and_never_retried(changes in prop::collection::vec((any::<prop::sample::Index>(), any::<u8>()), 1..4)) {
        let mut bytes = FILE.clone();
        changes.iter().for_each(|(index, byte)| *index.get_mut(&mut bytes) = *byte);
        let reads = [read, read_columns, read_selection].map(|read| code(read(&bytes)));
        let statistics = [None, Some(vec![0])].map(|pages_in| code(read_statistics(&bytes, pages_in)));
        for outcome in reads.into_iter().chain(statistics) {
            prop_assert!(["ok", "bad_file", "out_of_memory"].contains(&&*outcome), "{outcome}");
        }
    }

    #[test]
    fn no_batch_from_a_guest_panics_the_writer(changes in prop::collection::vec((any::<prop::sample::Index>(), 0..4_u8), 1..4)) {
        let mut frame = [&batch(), ROW].concat();
        changes.iter().for_each(|(index, byte)| *index.get_mut(&mut frame) = *byte);
        let outcome = code(TestRoot::with(&[]).sandbox().stage(&output(nested()), &[("", &frame)]));
        prop_assert!(["ok", "bad_record", "abi_misuse"].contains(&&*outcome), "{outcome}");
    }

    #[test]
    fn no_row_from_a_guest_panics_a_writer(
        changes in prop::collection::vec((any::<prop::sample::Index>(), any::<u8>()), 1..4), is_csv: bool,
    ) {
        let mut row = ROW.to_vec();
        changes.iter().for_each(|(index, byte)| *index.get_mut(&mut row) = *byte);
        let csv = Format::Csv { columns: vec!["a".into(), "b".into()], delimiter: b',', header: true, for_spreadsheet: false };
        let outcome = code(TestRoot::with(&[]).sandbox().save(&output(if is_csv { csv } else { nested() }), &[&[("", &row)]]));
        prop_assert!(["ok", "bad_record", "abi_misuse"].contains(&&*outcome), "{outcome}");
    }
}

#[test]
fn a_schema_that_would_overflow_the_stack_is_refused() {
    // Version 1, then a list of 200,000 optional groups, each named `g` and with one child.
    let mut footer = b"\x15\x02\x19\xfc\xc0\x9a\x0c".to_vec();
    footer.extend(b"\x35\x02\x18\x01g\x15\x02\x00".repeat(200_000));
    let file = [b"PAR1", &footer[..], &(footer.len() as u32).to_le_bytes(), b"PAR1"].concat();
    assert!(read(&file).unwrap_err().message.contains("nested too deeply"));
}

#[test]
fn a_page_that_claims_two_gigabytes_is_refused_before_it_is_allocated() {
    let mut file = FILE.clone();
    assert_eq!(read(&file).unwrap().len(), 1);
    // The first page: a dictionary, its size, its compressed size, and one value.
    let header = b"\x15\x04\x15\xfe\xff\xff\xff\x0f\x15\x02\x4c\x15\x02";
    file[4..4 + header.len()].copy_from_slice(header);
    assert_eq!(code(read(&file)), "out_of_memory");
}

#[test]
fn a_small_row_that_stands_for_many_nulls_is_refused() {
    let wide = DataType::Struct(
        (0..500).map(|index| column(&index.to_string(), DataType::Int64)).collect(),
    );
    let save =
        output(Format::Parquet { columns: vec![column("a", DataType::List(Box::new(wide)))] });
    let row = [&b"\x91\xdd\x00\x10\x00\x00"[..], &[0xc0; 1 << 20]].concat();
    assert_eq!(code(TestRoot::with(&[]).sandbox().stage(&save, &[("", &row)])), "out_of_memory");
}

/// The rows of an output as JSON, the way that a module of release 0.1.0 gets them.
fn save_and_read(format: Format, frame: &[u8]) -> Vec<String> {
    let data = TestRoot::with(&[]);
    data.sandbox().save(&output(format), &[&[("", frame)]]).unwrap();
    let frames = read(&std::fs::read(data.folder.path().join("out/part-00000.parquet")).unwrap());
    let json = |row| {
        let (mut tokens, mut json) = (crate::message_pack::MessagePackReader(row), String::new());
        let token = tokens.next().unwrap();
        crate::message_pack::write_json(&mut tokens, token, &mut json, 0).map(|()| json).unwrap()
    };
    wisk_abi::data::rows(&frames.unwrap()[0][8..]).map(json).collect()
}

#[test]
fn a_frames_batch_comes_before_its_rows() {
    let rows = save_and_read(nested(), &[&batch(), ROW].concat());
    assert_eq!(rows, [r#"{"a":"é","b":null}"#, r#"{"a":"hi","b":[{"n":1},null]}"#]);
}

#[test]
fn a_released_module_gets_the_newer_types_as_the_text_that_it_saved() {
    let unit = TimeUnit::Micros;
    let values = [
        (DataType::Decimal { precision: 18, scale: 2 }, "-1234567890123456.78"),
        (DataType::Date, "2026-03-04"),
        (DataType::Time { unit, is_utc: false }, "05:06:07.000008"),
        (DataType::DateTime { unit, is_utc: false }, "2026-03-04T05:06:07"),
        (DataType::DateTime { unit, is_utc: true }, "2026-03-04T05:06:07Z"),
        (DataType::Uuid, "00112233-4455-6677-8899-aabbccddeeff"),
    ];
    for (data_type, text) in values {
        let row = [&[0x91, 0xd9, text.len() as u8], text.as_bytes()].concat();
        let rows = save_and_read(Format::Parquet { columns: vec![column("a", data_type)] }, &row);
        assert_eq!(rows, [format!(r#"{{"a":"{text}"}}"#)]);
    }
}
