#![no_main]

// libFuzzer's hook would abort at a panic in the Parquet library, which wisk catches and reports as
// a bad file. One that wisk does not catch is still a finding.
libfuzzer_sys::fuzz_target!(init: drop(std::panic::take_hook()), |case: &[u8]| {
    let _ = wisk_properties::readers(case);
});
