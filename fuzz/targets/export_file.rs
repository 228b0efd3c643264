#![no_main]

libfuzzer_sys::fuzz_target!(|input: &[u8]| semel::fuzz::export_file(input));
