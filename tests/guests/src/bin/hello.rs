//! The least that a job can be: it prints its arguments and runs no action.

fn main() {
    println!("hello {}", std::env::args().skip(1).collect::<Vec<_>>().join(" "));
}
