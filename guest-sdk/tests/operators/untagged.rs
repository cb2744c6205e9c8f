//! A variant is never read back as another that writes the same value.

use std::collections::BTreeMap;
use std::fmt::Debug;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use wisk_sdk::prelude::*;

use crate::assert_fails;

macro_rules! records {
    ($($item:item)*) => {$(
        #[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
        $item
    )*};
}

records! {
    #[serde(untagged)]
    enum Id { Number(u64), User(String), Org(String) }
    #[serde(untagged)]
    enum Event { Created { id: u64, tags: Vec<Text> }, Deleted { id: u64, tags: Vec<Text> } }
    #[serde(untagged)]
    enum Status { Unknown, Withheld }
    struct Cents(i64);
    struct Pence(i64);
    #[serde(untagged)]
    enum Money { Euro(Cents), Pound(Pence) }
    struct Holder<T> { count: u8, held: T }
    struct Flattened<T> { count: u8, #[serde(flatten)] held: T }
    #[serde(tag = "type")]
    enum Tagged<T> { Only(T) }
}

trait Sample: Data + Clone + Debug + PartialEq + Send + Sync {}
impl<T: Data + Clone + Debug + PartialEq + Send + Sync> Sample for T {}

fn collect<T: Sample>(record: &T) -> Result<T> {
    Context::new().parallelize([record.clone()], 1).repartition(1).cache().first()
}

#[track_caller]
fn assert_refused<T: Sample>(record: T) {
    let outcome = collect(&record);
    assert!(outcome.is_err(), "{record:?} came back as {outcome:?}");
    assert_fails(outcome, "codec", &["untagged"]);
}

#[track_caller]
fn assert_exact<T: Sample>(record: T) {
    assert_eq!(collect(&record).unwrap(), record);
}

/// Calls the function with the value in each kind of place.
macro_rules! anywhere {
    ($check:ident($value:expr)) => {{
        let value = $value;
        $check(value.clone());
        $check((value.clone(), 1u64));
        $check(Some(Box::new(value.clone())));
        $check(vec![value.clone(); 3]);
        $check(BTreeMap::from([(value.clone(), 1)]));
        $check(Holder { count: 1, held: value.clone() });
        $check(Flattened { count: 1, held: BTreeMap::from([("key".to_owned(), value.clone())]) });
        $check(Tagged::Only(Holder { count: 1, held: value }));
    }};
}

#[test]
fn a_variant_that_holds_the_same_types_as_an_earlier_one_is_refused_anywhere() {
    anywhere!(assert_refused(Id::Org("acme".into())));
    anywhere!(assert_refused(Event::Deleted { id: 1, tags: vec!["a".into()] }));
    anywhere!(assert_refused(Status::Withheld));
    anywhere!(assert_refused(Money::Pound(Pence(5))));
    assert_refused(vec![Id::Number(1), Id::Org("acme".into()), Id::Number(2)]);
}

#[test]
fn the_other_variants_of_such_an_enum_arrive() {
    assert_exact(Id::User("ann".into()));
    assert_exact(Status::Unknown);
    anywhere!(assert_exact(Id::Number(7)));
}

#[test]
fn a_record_that_is_an_enum_keeps_its_variant_or_is_refused() {
    #[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
    #[serde(untagged)]
    enum Overlapping {
        Numbers(Vec<u8>),
        Texts(Vec<String>),
        Text(String),
        Any(Value),
    }
    records! {
        enum Lossy { #[serde(skip_deserializing)] Retired, #[serde(other)] Other }
    }
    assert_refused(Overlapping::Texts(Vec::new()));
    assert_refused(Overlapping::Any(json!("text")));
    assert_exact(Overlapping::Any(json!({"a": 1})));
    assert_refused(Lossy::Retired);
    assert_exact(std::borrow::Cow::<'static, str>::Borrowed("comes back owned"));
}

#[test]
fn variants_that_are_only_alike_arrive() {
    records! {
        #[serde(try_from = "String")]
        struct Email(String);
        #[serde(untagged)]
        enum Contact { Email(Email), Other(String) }
        #[serde(untagged)]
        enum Position { Flat(u8, u8), Raised(u8, u8, u8), Many(Vec<u8>), Words(Vec<String>) }
        #[serde(untagged)]
        enum Shared { A { id: u8, a: u8 }, B { id: u8, b: u8 }, Both { a: u8, b: u8 }, Bare { id: u8 } }
        #[serde(untagged, deny_unknown_fields)]
        enum Strict { Short { x: u8 }, Long { x: u8, y: u8 } }
        #[serde(untagged)]
        enum Noted { A { note: Option<String>, a: u8 }, B { note: Option<String>, b: u8 } }
        #[serde(untagged)]
        enum Name { Given(String), Maybe(Option<String>) }
        enum Cat { Cat }
        enum Dog { Dog }
        #[serde(untagged)]
        enum Pet { Cat { kind: Cat, age: u8 }, Dog { kind: Dog, age: u8 } }
    }
    impl TryFrom<String> for Email {
        type Error = &'static str;

        fn try_from(text: String) -> Result<Self, Self::Error> {
            if text.contains('@') { Ok(Self(text)) } else { Err("no address") }
        }
    }
    for contact in [Contact::Email(Email("a@b".into())), Contact::Other("none".into())] {
        anywhere!(assert_exact(contact));
    }
    for position in [Position::Flat(1, 2), Position::Raised(1, 2, 3), Position::Many(vec![])] {
        anywhere!(assert_exact(position));
    }
    let shared =
        [Shared::A { id: 1, a: 2 }, Shared::B { id: 1, b: 2 }, Shared::Both { a: 1, b: 2 }];
    for held in shared.into_iter().chain([Shared::Bare { id: 1 }]) {
        anywhere!(assert_exact(held.clone()));
        assert_exact(Flattened { count: 1, held: held.clone() });
        assert_exact(Tagged::Only(held));
    }
    anywhere!(assert_exact(Strict::Short { x: 1 }));
    anywhere!(assert_exact(Name::Given("ann".into())));
    anywhere!(assert_exact(Pet::Cat { kind: Cat::Cat, age: 1 }));
    assert_exact(Flattened { count: 1, held: Noted::A { note: Some("n".into()), a: 1 } });
}
