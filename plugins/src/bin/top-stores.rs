//! `top-stores SALES STORES`: the twenty stores with the highest average sale, as `[name, average]`.
//!
//! SALES is a German spreadsheet's export with the columns `Filiale` and `Betrag`. Its title and its
//! semicolons need no options. STORES is a plain CSV file with `id` and `name`.

use serde::Deserialize;
use wisk_sdk::prelude::*;

#[derive(Deserialize)]
struct Sale {
    #[serde(rename = "Filiale")]
    store: u32,
    #[serde(rename = "Betrag")]
    amount: f64,
}

#[derive(Deserialize)]
struct Store {
    id: u32,
    name: String,
}

fn main() -> Result<()> {
    let [_, sales, stores] = &std::env::args().collect::<Vec<_>>()[..] else {
        return Err("usage: top-stores SALES STORES".into());
    };
    let sc = Context::new();
    let sales = sc.read(sales).encoding("windows-1252").decimal_comma().csv::<Sale>();
    let averages = sales
        .map(|sale| (sale.store, (sale.amount, 1.0)))
        .reduce_by_key(|a, b| (a.0 + b.0, a.1 + b.1))
        .broadcast_join(&sc.csv::<Store>(stores).map(|store| (store.id, store.name)))
        .map(|(_, ((sum, count), name))| (name, sum / count));
    averages.top_by(20, |&(_, average)| average)?.iter().try_for_each(|row| sc.emit(row))
}
