#![no_main]

libfuzzer_sys::fuzz_target!(|case: &[u8]| {
    let _ = wisk_properties::paths(case);
});
