//! Any serde type crosses a shuffle, a cache and an action whole, or gives an error.

use std::collections::{BTreeMap, HashMap};
use std::fmt::Debug;
use std::net::IpAddr;

use serde::de::value::{MapAccessDeserializer, SeqAccessDeserializer};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use wisk_sdk::prelude::*;

use crate::assert_fails;

/// Enough copies to fill several frames, each of which spells its names afresh.
#[track_caller]
fn assert_survives<T: Data + Clone + Debug + PartialEq + Send + Sync>(samples: &[T]) {
    let records: Vec<T> = samples.iter().cycle().take(3000).cloned().collect();
    let numbered = Context::new().parallelize((0..).zip(records.clone()), 2);
    let found = numbered.repartition(3).cache().sort_by(|(n, _): &(u32, T)| *n).values().collect();
    assert!(found.unwrap() == records, "{samples:?}");
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct Unit;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct Meters(f32);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
enum Shape {
    #[serde(skip)]
    _ShiftsTheIndexes,
    Dot,
    Circle(Meters),
    Line(u8, i8),
    Box {
        width: u16,
        inner: Option<Box<Shape>>,
    },
    Nothing(Unit),
}

fn shapes() -> [Shape; 5] {
    let nested = Shape::Box { width: 1, inner: Some(Box::new(Shape::Dot)) };
    [Shape::Dot, Shape::Circle(Meters(0.5)), Shape::Line(1, -1), nested, Shape::Nothing(Unit)]
}

#[test]
fn plain_types_survive() {
    assert_survives(&[(u128::MAX, i128::MIN, u64::MAX, i64::MIN, -1i16, 'é', true, f64::MIN, ())]);
    assert_survives(&[None, Some(None), Some(Some(()))]);
    assert_survives(&[Unit]);
    assert_survives(&[0, 255, 256, 300].map(|len| "x".repeat(len)));
    assert_survives(&[BTreeMap::from([((1, 'a'), vec![[1u8; 32]]), ((2, 'b'), vec![])])]);
    assert_survives(&[std::ffi::CString::new("bytes").unwrap()]);
    assert_survives(&shapes());
}

#[test]
fn vectors_of_numbers_and_texts_of_each_length_survive() {
    assert_survives(&[(vec![1.5, f64::MAX], vec![-1i32], vec![0u8, 255], Vec::<u64>::new())]);
    assert_survives(&[std::collections::VecDeque::from([1u32, 2])]);
    let texts =
        (0..20).flat_map(|len| ["", "é", "\0"].map(|end| Text::from("x".repeat(len) + end)));
    assert_survives(&texts.collect::<Vec<_>>());
}

#[test]
fn a_fields_own_visitor_reads_its_numbers() {
    struct Halves;
    impl<'de> serde::de::Visitor<'de> for Halves {
        type Value = Vec<u64>;

        fn expecting(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
            formatter.write_str("even numbers")
        }

        fn visit_seq<A: serde::de::SeqAccess<'de>>(self, mut seq: A) -> Result<Vec<u64>, A::Error> {
            let doubled = std::iter::from_fn(|| seq.next_element::<u64>().transpose());
            doubled.map(|number| Ok(number? / 2)).collect()
        }
    }
    fn double<S: serde::Serializer>(numbers: &[u64], to: S) -> Result<S::Ok, S::Error> {
        to.collect_seq(numbers.iter().map(|number| number * 2))
    }
    fn halve<'de, D: serde::Deserializer<'de>>(from: D) -> Result<Vec<u64>, D::Error> {
        from.deserialize_seq(Halves)
    }
    #[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
    struct Scaled(#[serde(serialize_with = "double", deserialize_with = "halve")] Vec<u64>);
    assert_survives(&[Scaled(vec![1, 2, 3])]);
}

#[test]
fn fields_are_matched_by_name_whatever_their_order() {
    #[derive(Serialize)]
    struct Written {
        y: u8,
        x: u8,
    }
    impl From<Point> for Written {
        fn from(Point { x, y }: Point) -> Self {
            Self { y, x }
        }
    }
    #[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
    #[serde(into = "Written")]
    struct Point {
        x: u8,
        y: u8,
    }
    fn or_none<'de, D: serde::Deserializer<'de>>(from: D) -> Result<Option<Point>, D::Error> {
        Ok(Option::deserialize(from).unwrap_or(None))
    }
    #[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
    struct Lenient {
        id: u8,
        #[serde(deserialize_with = "or_none")]
        point: Option<Point>,
    }
    assert_survives(&[Point { x: 1, y: 2 }]);
    assert_survives(
        &[None, None, Some(Point { x: 1, y: 2 })].map(|point| Lenient { id: 3, point }),
    );
}

#[test]
fn a_structs_own_visitor_is_given_its_fields_names() {
    #[derive(Clone, Debug, PartialEq, Serialize)]
    struct Place {
        lat: i8,
        lon: i8,
    }
    struct EitherForm;
    impl<'de> serde::de::Visitor<'de> for EitherForm {
        type Value = Place;

        fn expecting(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
            formatter.write_str("{lat, lon} or [lon, lat]")
        }

        fn visit_seq<A: serde::de::SeqAccess<'de>>(self, seq: A) -> Result<Place, A::Error> {
            let (lon, lat) = Deserialize::deserialize(SeqAccessDeserializer::new(seq))?;
            Ok(Place { lat, lon })
        }

        fn visit_map<A: serde::de::MapAccess<'de>>(self, map: A) -> Result<Place, A::Error> {
            let fields = HashMap::<String, i8>::deserialize(MapAccessDeserializer::new(map))?;
            Ok(Place { lat: fields["lat"], lon: fields["lon"] })
        }
    }
    impl<'de> Deserialize<'de> for Place {
        fn deserialize<D: serde::Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
            from.deserialize_struct("Place", &["lat", "lon"], EitherForm)
        }
    }
    assert_survives(&[Place { lat: 1, lon: 2 }]);
}

#[test]
fn json_values_survive() {
    let nested = json!({"a": [1, -2, 0.5, null, {"b": u64::MAX}], "": "text", "c": {}});
    assert_survives::<Value>(&[nested, json!(null), json!(1.0), json!([])]);
}

#[test]
fn flattened_and_skipped_fields_survive() {
    #[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
    struct Sparse {
        #[serde(skip_serializing_if = "Option::is_none")]
        first: Option<u8>,
        #[serde(default, skip_serializing_if = "Vec::is_empty", rename = "2nd")]
        second: Vec<u8>,
        shape: Shape,
        address: IpAddr,
    }
    #[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
    struct Event {
        id: u32,
        #[serde(flatten)]
        sparse: Sparse,
        #[serde(flatten)]
        rest: HashMap<String, Value>,
    }
    let sparse = shapes().map(|shape| Sparse {
        first: (shape == Shape::Dot).then_some(1),
        second: if matches!(shape, Shape::Line(..)) { vec![2] } else { vec![] },
        shape,
        address: [10, 0, 0, 1].into(),
    });
    assert_survives(&sparse);
    let rest: HashMap<_, _> = (0..5).map(|n| (format!("extra{n}"), json!([n]))).collect();
    assert_survives(&sparse.map(|sparse| Event { id: 7, sparse, rest: rest.clone() }));
}

#[test]
fn tagged_and_untagged_enums_survive() {
    #[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
    #[serde(tag = "type")]
    enum Internal {
        Empty,
        Full { shape: Shape, note: Option<Text> },
    }
    #[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
    #[serde(tag = "t", content = "c")]
    enum Adjacent {
        Empty,
        Pair(u8, u8),
        Named { inner: Internal },
    }
    #[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
    #[serde(untagged)]
    enum Untagged {
        Number(i64),
        Text(String),
        Nested(Adjacent),
        List(Vec<Untagged>),
    }
    let internal = shapes().map(|shape| Internal::Full { shape, note: Some("note".into()) });
    assert_survives(&[&internal[..], &[Internal::Empty]].concat());
    let adjacent =
        [Adjacent::Empty, Adjacent::Pair(1, 2), Adjacent::Named { inner: Internal::Empty }];
    assert_survives(&adjacent);
    assert_survives(&adjacent.map(Untagged::Nested));
    assert_survives(&[Untagged::List(vec![Untagged::Number(-1), Untagged::Text("a".into())])]);
}

#[test]
fn a_value_that_would_come_back_changed_is_an_error_that_names_its_type() {
    #[derive(Clone, Serialize, Deserialize)]
    #[serde(untagged)]
    enum Ambiguous {
        Short { x: u8 },
        Long { x: u8, y: u8 },
        Narrow(u8),
        Wide(u64),
    }
    #[derive(Clone, Serialize, Deserialize)]
    struct WriteOnly {
        #[serde(skip_deserializing)]
        lost: u8,
    }
    #[derive(Clone, Serialize, Deserialize)]
    struct Lopsided(#[serde(skip_serializing_if = "Option::is_none")] Option<u8>, u8);

    let sc = Context::new();
    for value in [Ambiguous::Long { x: 1, y: 2 }, Ambiguous::Wide(1)] {
        assert_fails(sc.parallelize([value], 1).collect(), "codec", &["Ambiguous", "untagged"]);
    }
    assert_fails(sc.parallelize([WriteOnly { lost: 1 }], 1).collect(), "codec", &["WriteOnly"]);
    assert_fails(
        sc.parallelize([Lopsided(None, 1)], 1).repartition(2).count(),
        "codec",
        &["Lopsided"],
    );
}
