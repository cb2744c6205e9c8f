use proptest::prelude::*;

use super::*;
use crate::io::Reader;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct Sale {
    shop_name: String,
    price: f64,
    units: Option<u32>,
}

fn read<T: Data>(text: impl AsRef<[u8]>, options: impl Fn(Reader) -> Reader) -> Result<Vec<T>> {
    let (_root, sc) = root(&[("in", text.as_ref())]);
    options(sc.read("in")).csv().collect()
}

fn rows(text: &str) -> Result<Value> {
    read::<Value>(text, |reader| reader).map(Value::from)
}

proptest! {
    #![proptest_config(seeded_config(20))]

    #[test]
    fn what_the_csv_crate_writes_is_read_back_in_any_number_of_partitions(
        table in prop::collection::vec(("[aé😀\",;\r\n ]{0,5}", "x[\"\n,]{0,3}"), 0..5),
        delimiter in prop::sample::select(b",;\t".to_vec()),
        style in prop::sample::select(vec![::csv::QuoteStyle::Necessary, ::csv::QuoteStyle::Always]),
        is_crlf: bool,
        has_last_end: bool,
    ) {
        let end = if is_crlf { ::csv::Terminator::CRLF } else { ::csv::Terminator::Any(b'\n') };
        let mut writer = ::csv::WriterBuilder::new().delimiter(delimiter).quote_style(style).terminator(end).from_writer(Vec::new());
        writer.write_record(["left", "right"])?;
        table.iter().try_for_each(|row| writer.serialize(row))?;
        let text = writer.into_inner()?;
        let text = if has_last_end { &text[..] } else { text.trim_ascii_end() };
        let (_root, sc) = root(&[("in", text)]);
        for partitions in 1..=text.len() {
            let read = sc.read("in").min_partitions(partitions).csv::<(String, String)>().collect();
            prop_assert_eq!(&read.unwrap(), &table, "{} partitions", partitions);
        }
    }

    #[test]
    fn no_text_panics_the_reader(texts in prop::collection::vec("(sep=)?[a1é\",;\t\r\n .]{0,24}", 20), partitions in 1..5_usize) {
        for text in texts {
            let error = read::<Value>(&text, |reader| reader.min_partitions(partitions)).err();
            prop_assert!(error.as_ref().is_none_or(|error| error.code() != "panic"), "{text:?}: {error:?}");
        }
    }
}

#[test]
fn a_file_as_people_save_it_gives_the_clean_files_result() {
    let clean = "shop_name,price,units\n\"Lee, Jo\",1.5,2\nCafé,20,\n";
    let sales = [
        Sale { shop_name: "Lee, Jo".into(), price: 1.5, units: Some(2) },
        Sale { shop_name: "Café".into(), price: 20.0, units: None },
    ];
    let same_cells = [
        clean.into(),
        format!("\u{feff}{clean}").into(),
        utf16(&format!("\u{feff}{}", clean.replace('\n', "\r\n"))),
        clean.replace('\n', "\r").into(),
        format!("\n{}", clean.replace('\n', "\n\n,,\n")).into(),
        clean.replace('\n', ",,\n").into(),
        format!("Sales\n{clean}").into(),
        "shop_name, price, units\n\"Lee, Jo\", 1.5, 2\nCafé, 20, \n".into(),
        format!("Sales,,\nExported:,2026-01-02,\n,,\n{clean}").into(),
        format!("Sales, 5\" disks, Q3, final\n\n{clean}").into(),
        b"shop_name;price;units\nLee, Jo;1.5;2\nCaf\xc3\xa9;20;".to_vec(),
        b"sep=|\nshop_name|price|units\nLee, Jo|1.5|2\nCaf\xc3\xa9|20|".to_vec(),
        b" shop_name \tprice\tunits\nLee, Jo\t1.5\t2\nCaf\xc3\xa9\t20\t".to_vec(),
    ];
    for text in &same_cells {
        let shown = String::from_utf8_lossy(text);
        assert_eq!(
            read::<Sale>(text, |reader| reader.min_partitions(9)).expect(&shown),
            sales,
            "{shown}"
        );
        assert_eq!(
            Value::from(read::<Value>(text, |reader| reader).expect(&shown)),
            rows(clean).unwrap(),
            "{shown}"
        );
    }
    let reordered = "UNITS; note ;Shop Name;Price\n2.0;x; \"Lee, Jo\" ;1,5\n;y;Café; 20 \n";
    assert_eq!(read::<Sale>(reordered, |reader| reader).unwrap(), sales);
}

#[test]
fn each_file_has_its_own_header_and_its_folders_are_columns() {
    let (_root, sc) = root(&[
        ("in/a", b"price,shop_name\n1,a\n"),
        ("in/units=7/b", b"Shop_Name;PRICE\nb;2\n"),
        ("in/z", b"\n"),
    ]);
    let sales = sc.csv::<Sale>("in").map(|sale| (sale.shop_name, sale.price, sale.units));
    assert_eq!(sales.collect().unwrap(), [("a".into(), 1.0, None), ("b".into(), 2.0, Some(7))]);
}

#[test]
fn unusual_headers_keep_every_column() {
    assert_eq!(rows(",a\n0,x\n").unwrap(), json!([{"_c0": "0", "a": "x"}]));
    assert_eq!(rows("a,b,\n1,2,3\n").unwrap(), json!([{"a": "1", "b": "2", "_c2": "3"}]));
    assert_eq!(
        rows("land,2019,2020\nNZ,1,2\n").unwrap(),
        json!([{"land": "NZ", "2019": "1", "2020": "2"}])
    );
    assert_eq!(
        rows("name\n\"Lee, Jo\"\nAnn\n").unwrap(),
        json!([{"name": "Lee, Jo"}, {"name": "Ann"}])
    );
    assert_eq!(rows("a, b\n1, \" x\"\n").unwrap(), json!([{"a": "1", "b": " x"}]));
    assert_eq!(
        rows("a, b, c\n1, x,\"y\"\n2,, z\n").unwrap(),
        json!([{"a": "1", "b": "x", "c": "y"}, {"a": "2", "b": "", "c": "z"}])
    );
    assert_eq!(rows("a,b\n1, x\n").unwrap(), json!([{"a": "1", "b": " x"}]));
    assert_eq!(
        rows("# Source: us\nname,city\nAnn,Oslo\n").unwrap(),
        json!([{"name": "Ann", "city": "Oslo"}])
    );
    assert_eq!(rows("a,b\n").unwrap(), json!([]));
    assert_eq!(
        read::<Value>("1,2\n", Reader::no_header).unwrap(),
        [json!({"_c0": "1", "_c1": "2"})]
    );
    assert_eq!(
        read::<Value>("x,y\n\na,b\n1,2\n", |reader| reader.skip_rows(2)).unwrap(),
        [json!({"a": "1", "b": "2"})]
    );
}

#[test]
fn a_layout_that_could_be_read_in_two_ways_is_an_error_that_names_the_option() {
    assert_fails(rows("a,b;c\n1,2;3\n"), "ambiguous_input", "`delimiter`");
    assert_fails(rows("a,b\n1,2,3\n4,5,6\n"), "ambiguous_input", "`skip_rows`");
    assert_fails(rows("price\n1,5\n2,5\n"), "ambiguous_input", "`delimiter`");
    assert_fails(rows("name\nLee, Jo\nRoe, Al\n"), "ambiguous_input", "`skip_rows`");
    assert_fails(rows("a,b,c\nx,y\np,1\n"), "ambiguous_input", "`skip_rows`");
    assert_fails(rows("Sales, Q3\n\nshop,units\nx,1\n"), "ambiguous_input", "`skip_rows`");
    assert_fails(rows("a,a\n1,2\n"), "ambiguous_input", "two columns are named `a`");
    assert_fails(
        read::<Value>(b"caf\xe9,b\n1,2\n", |reader| reader),
        "ambiguous_input",
        "`encoding`",
    );
    assert_fails(read::<Value>(utf16("a,b\n1,2\n"), |reader| reader), "bad_file", "`encoding`");
}

#[test]
fn a_bad_record_is_named_by_file_line_and_column() {
    let fails = |last: &str, text| {
        let file = format!("shop_name,price,units\n\"two\nlines\",1,1\n{last}");
        assert_fails(read::<Sale>(file, |reader| reader.min_partitions(3)), "bad_record", text);
    };
    fails("a,x,1", "`in` line 4, column `price`: \"x\" is not a number");
    fails("a,,1", "line 4, column `price`: it is empty");
    fails("a,1,-1", "column `units`: \"-1\" is not a whole number that fits u32");
    fails("a,1", "line 4, column 3: the row has 2 fields, and the header 3");
    fails("a,1,1,1", "line 4, column 4: the row has 4 fields");
    fails("a,\"1,1\nb,2,2\n", "line 4, column 2: a quote is never closed");
    fails("\"a,1,1\n\"b\",2,2\n", "line 4, column 1: text follows a closing quote");
    assert_fails(rows("a,b\n1,\"open\n2,x\n"), "bad_record", "line 2, column 2: a quote is never");
    let lacking = read::<Sale>("shop_name,cost\na,1\n", |reader| reader.skip_bad(9));
    assert_fails(
        lacking,
        "bad_file",
        "there is no column `price`; the header has [\"shop_name\", \"cost\"]",
    );
}

#[test]
fn numbers_are_read_as_written_and_never_guessed() {
    let number = |delimiter, text: &str, options: fn(Reader) -> Reader| {
        read::<(f64, u8)>(format!("a{delimiter}b\n\"{text}\"{delimiter}1\n"), options)
            .map(|rows| rows[0].0)
    };
    let plain: fn(Reader) -> Reader = |reader| reader;
    for (delimiter, text, options, expected) in [
        (',', "1.234", plain, 1.234),
        (',', "-1,234.5", plain, -1234.5),
        (',', "1,234,567", plain, 1_234_567.0),
        (',', "1,234", Reader::decimal_point, 1234.0),
        (',', "1.234", Reader::decimal_comma, 1234.0),
        (';', "1,25", plain, 1.25),
        ('\t', "1,5", plain, 1.5),
        (';', "0.125", plain, 0.125),
        (';', "1.234,5", plain, 1234.5),
        (';', "−1\u{a0}234,5", plain, -1234.5),
        (';', "1,5E+03", plain, 1500.0),
        (';', "1,234", Reader::decimal_comma, 1.234),
    ] {
        assert_eq!(number(delimiter, text, options).unwrap(), expected, "{text}");
    }
    for (delimiter, text) in
        [(';', "1.234"), (';', "1,234"), (',', "1,234"), (',', "1,5"), ('\t', "1.234")]
    {
        assert_fails(
            number(delimiter, text, |reader| reader.skip_bad(9)),
            "ambiguous_input",
            "`decimal_comma` or `decimal_point`",
        );
    }
    for text in ["1.5", "1.23.4", "12 34"] {
        assert_fails(number(';', text, Reader::decimal_comma), "bad_record", "is not a number");
    }
    assert_fails(read::<(u32,)>("a\n1.000\n", plain), "ambiguous_input", "`decimal_comma`");
}

#[test]
fn dates_are_read_as_written_and_never_guessed() {
    let date = |text: &str| {
        read::<(Date, u8)>(format!("a;b\n{text};1\n"), |reader| reader)
            .map(|rows| rows[0].0.to_string())
    };
    for text in [
        "2026-04-03",
        "2026/4/3",
        "03.04.2026",
        "3 Apr 2026",
        "April 3, 2026",
        "03-Apr-2026",
        "20260403",
        "2026-04-03 00:00:00",
    ] {
        assert_eq!(date(text).expect(text), "2026-04-03");
    }
    for text in ["03/04/2026", "25/12/2026", "03/04/26", "03-04-26", "03.04.26"] {
        assert_fails(date(text), "ambiguous_input", "`date_format`");
    }
    assert_fails(date("2026-02-30"), "bad_record", "is not a date");
    assert_fails(date("2026-04-03 10:00"), "bad_record", "time of day");
    let times =
        read::<(Timestamp,)>("t\n03/04/2026 1:05 PM\n2026-04-03T15:05:00+02:00\n", |reader| {
            reader.date_format("%d/%m/%Y")
        });
    assert_eq!(times.unwrap(), [("2026-04-03T13:05:00Z".parse().unwrap(),); 2]);
}
