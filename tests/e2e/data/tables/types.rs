//! Values keep their every digit on the way out and back in.

use super::*;

const EVERY_TYPE: &str = r#"
    create type mood as enum ('calm', 'cross');
    create domain positive as int8 check (value > 0);
    create table original (
        id positive, flag bool, small int2, single float4, double float8, price numeric(30, 4),
        huge numeric, label varchar(20), bytes bytea, day date, naive_day date, clock time,
        local timestamp, instant timestamptz, stamp timestamptz(3), key uuid, mood mood, moods mood[],
        prices numeric[], grid int4[], blobs bytea[], document jsonb, documents jsonb[], address jsonb,
        json_text json, span interval, hosts inet[]);
    insert into original values (
        1, true, -32768, 0.1, 1e-300, -123456789012345678901234.5678,
        '123456789012345678901234567890123456789012345.000000000000000000001', 'naïve "x"', '\x00ff',
        '1999-12-31', '0001-01-01', '23:59:59.999999', '1969-12-31 23:59:59.000001',
        '2026-03-04 05:06:07.000008+02', '2026-03-04 05:06:07.123Z',
        '00112233-4455-6677-8899-aabbccddeeff', 'cross', '{calm,cross}', '{0.10,null,-10000,0.00}',
        '{{1,2},{3,4},{5,6}}', array['\x01', '\x']::bytea[], '{"a": [1, 2.5, "x", null]}',
        array['[1]', '"s"']::jsonb[], '{"city": "Lyon", "floor": null}', '{"kept":  1.10}',
        '1 month 2 days 00:00:03.5', '{10.0.0.0/8}');
    insert into original (id, single, double, huge, label, moods, grid, document)
        values (2, 'NaN', '-Infinity', 'NaN', '', '{}', '{}', '"text"');
    insert into original (id) values (3);
    create table copied (like original)"#;

#[test]
fn every_type_becomes_its_field_and_is_saved_unchanged() {
    let database = Database::with(EVERY_TYPE);
    let rows = database.run(&["types", "original", "copied"]).rows();
    let first = json!({
        "id": 1, "flag": true, "small": -32768, "single": 0.1, "double": 1e-300,
        "price": "-123456789012345678901234.5678",
        "huge": "123456789012345678901234567890123456789012345.000000000000000000001",
        "label": "naïve \"x\"", "bytes": [0, 255], "day": "1999-12-31", "naive_day": "0001-01-01",
        "clock": "23:59:59.999999", "local": "1969-12-31T23:59:59.000001",
        "instant": "2026-03-04T03:06:07.000008Z", "stamp": "2026-03-04T05:06:07.123Z",
        "key": "00112233-4455-6677-8899-aabbccddeeff", "mood": "cross", "moods": ["calm", "cross"],
        "prices": ["0.10", null, "-10000", "0.00"], "grid": [[1, 2], [3, 4], [5, 6]],
        "blobs": [[1], []], "document": {"a": [1, 2.5, "x", null]}, "documents": [[1], "s"],
        "address": {"city": "Lyon", "floor": null}, "json_text": "{\"kept\":  1.10}",
        "span": "1 mon 2 days 00:00:03.5", "hosts": ["10.0.0.0/8"],
    });
    assert_eq!(rows[0], first);
    assert_eq!(database.texts("copied"), database.texts("original"));
}

#[test]
fn copy_table_keeps_values_that_no_rust_type_holds() {
    let database = Database::with(EVERY_TYPE);
    database.sql.execute(
        "insert into original (id, huge, day, clock, local, instant, grid, document) values
            (4, 'Infinity', 'infinity', '24:00', '-infinity', '294276-01-01', '[0:1]={7,8}', 'null'),
            (5, 1e-16383, '4713-01-01 BC', null, null, null, null, '1e500');
        insert into copied (id) values (99);
        create type pair as (n int, words text[]);
        create table rare (pair pair, during tstzrange, place point, bits bit(3), cash money,
            letters char(4), letter \"char\", page xml, words tsvector, zoned timetz, rights aclitem,
            ids positive[], twice int generated always as ((pair).n * 2) stored,
            serial int generated always as identity);
        insert into rare values ((1, '{a b}'), '[2026-01-01,)', '(0.1,1e-7)', '101', 12.34, 'ab', 'x',
            '<a/>', 'fat cats', '01:02+03', 'wisk=r/wisk', '{1,2}');
        create table rare_copied (like rare including all)",
    );
    assert_eq!(database.copy("original", "copied").rows()[0]["records"], 5);
    assert_eq!(database.texts("copied"), database.texts("original"));
    database.copy("rare", "rare_copied").success();
    assert_eq!(database.texts("rare_copied"), database.texts("rare"));
}

#[test]
fn copy_table_matches_columns_by_name_and_converts_exactly() {
    let database = Database::with(
        "create table narrow (id int2, price numeric(6, 2), tags varchar[], day date);
        insert into narrow values (1, 2.50, '{a,null}', '2026-03-04');
        create table wide (extra text default 'x', day timestamp, tags text[], price numeric(9, 1), id int8);
        create table lacking (id int8)",
    );
    database.copy("narrow", "wide").success();
    let copied = [r#"(x,"2026-03-04 00:00:00","{a,NULL}",2.5,1)"#];
    assert_eq!(database.texts("wide"), copied);

    database.sql.execute("update narrow set price = 2.55");
    database.copy("narrow", "wide").failure(1, &["bad_record", "`price`", "2.55", "rounded"]);
    assert_eq!(database.texts("wide"), copied);
    database.copy("narrow", "lacking").failure(1, &["schema_conflict", "no column `price`"]);
}

#[test]
fn numerics_of_every_length_and_scale_pass_through_text_unchanged() {
    let database = Database::with(
        "create table numbers as select
            (sign || left('90000100203004000056789012345678901234567', length) || 'e' || exponent)::numeric as n
            from unnest(array['', '-']) sign, generate_series(1, 41) length, generate_series(-45, 9) exponent
            union all values (0), (0.00000);
        create table texts (n text);
        create table again (n numeric)",
    );
    database.copy("numbers", "texts").success();
    assert_eq!(database.texts("texts"), database.texts("numbers"));
    database.copy("texts", "again").success();
    assert_eq!(database.texts("again"), database.texts("numbers"));
}

#[test]
fn a_value_that_would_change_is_refused_with_its_column() {
    let database = Database::with(
        "create table t (small int2, price numeric(5, 2), day date, local timestamp(0), code varchar(2),
            grid int4[], span interval)",
    );
    for (row, cause) in [
        (json!({"small": 40000}), "`small`: 40000 is an integer, not a whole number that fits i16"),
        (json!({"price": 1.005}), "`price`: \"1.005\" would be rounded"),
        (json!({"price": "1000"}), "numeric field overflow"),
        (json!({"day": "2026-03-04T05:00:00Z"}), "has a time of day"),
        (json!({"local": "2026-03-04T05:00:00.5"}), "keeps 0 digits"),
        (json!({"local": "2026-03-04T05:00:00+01:00"}), "without an offset"),
        (json!({"code": "abc"}), "value too long"),
        (json!({"code": "abc", "span": "1 day"}), "value too long"),
        (json!({"grid": [[1, 2], [3]]}), "must all have one length"),
        (json!({"nope": 1}), "no column `nope`"),
    ] {
        database.save("append", "t", json!([row])).failure(1, &[cause]);
    }
    assert_eq!(database.texts("t"), [""; 0]);

    for (columns, cause) in [
        ("null::int8 as id, 1 as balance", "`id`: it is null, so the field must be an `Option`"),
        ("1.5 as id, 1 as balance", "`id`: 1.5 is a decimal, not a whole number"),
        ("1 as id, 1e-29 as balance", "fits `Decimal`"),
        ("1 as id", "there is no column `balance`; it has [\"id\"]"),
    ] {
        database.run(&["accounts", &format!("select {columns}")]).failure(1, &[cause]);
    }
}
