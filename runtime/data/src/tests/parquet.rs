use proptest::prelude::*;
use wisk_abi::data::{Column, DataType, Split};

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

fn read(bytes: &[u8]) -> Result<Vec<Vec<u8>>> {
    let data = Data::with(&[("in", bytes)]);
    let mut sandbox = data.sandbox();
    let split = Split { file: sandbox.find("in")?.remove(0), start: 0, end: u64::MAX };
    let frames = sandbox.frames(DataRequest::ReadParquet { split, wanted: DataType::Any }, 99);
    assert_eq!(sandbox.meter.reserved.load(SeqCst), 0);
    frames
}

static FILE: std::sync::LazyLock<Vec<u8>> = std::sync::LazyLock::new(|| {
    let data = Data::with(&[]);
    data.sandbox().save(&output(nested()), &[&[("", ROW)]]).unwrap();
    std::fs::read(data.folder.path().join("out/part-00000.parquet")).unwrap()
});

proptest! {
    #![proptest_config(seeded(1500))]

    #[test]
    fn a_damaged_file_is_refused_or_read_and_never_retried(changes in prop::collection::vec((any::<prop::sample::Index>(), any::<u8>()), 1..4)) {
        let mut bytes = FILE.clone();
        changes.iter().for_each(|(index, byte)| *index.get_mut(&mut bytes) = *byte);
        let outcome = code(read(&bytes));
        prop_assert!(["ok", "bad_file", "out_of_memory"].contains(&&*outcome), "{outcome}");
    }

    #[test]
    fn no_row_from_a_guest_panics_a_writer(
        changes in prop::collection::vec((any::<prop::sample::Index>(), any::<u8>()), 1..4), is_csv: bool,
    ) {
        let mut row = ROW.to_vec();
        changes.iter().for_each(|(index, byte)| *index.get_mut(&mut row) = *byte);
        let csv = Format::Csv { columns: vec!["a".into(), "b".into()], delimiter: b',', header: true, for_spreadsheet: false };
        let outcome = code(Data::with(&[]).sandbox().save(&output(if is_csv { csv } else { nested() }), &[&[("", &row)]]));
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
    assert_eq!(code(Data::with(&[]).sandbox().stage(&save, &[("", &row)])), "out_of_memory");
}
