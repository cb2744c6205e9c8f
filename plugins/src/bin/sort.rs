//! Sorts lines by their first ten bytes. Lines that tie keep their order.

use wisk_sdk::prelude::*;

/// The first ten bytes and how many there are, as a number that sorts as they do.
fn key(line: &Text) -> u128 {
    let mut key = [0; 16];
    for (slot, &byte) in key[..10].iter_mut().zip(line.as_bytes()) {
        *slot = byte;
    }
    key[10] = line.len().min(10) as u8;
    u128::from_be_bytes(key)
}

fn main() -> Result<()> {
    let sc = Context::new();
    let args: Vec<String> = std::env::args().skip(1).collect();
    let [input, output] = args.as_slice() else { return Err("usage: sort IN OUT".into()) };
    sc.text_file(input).sort_by(key).save_as_text_file(output)
}

#[test]
fn keys_order_as_the_first_ten_bytes_do() {
    let keys = ["", "a", "a\0", "abcdefghij", "abcdefghiñ"].map(|line| key(&line.into()));
    assert!(keys.is_sorted_by(|a, b| a < b));
    assert_eq!(key(&"abcdefghij and more".into()), keys[3]);
}
