#![no_main]

libfuzzer_sys::fuzz_target!(init: wisk_properties::be_the_compiler_if_asked(), |case: &[u8]| {
    let _ = wisk_properties::attached(case);
});
