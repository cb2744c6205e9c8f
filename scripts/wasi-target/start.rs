//! A command's entry point, in place of the one in Debian's wasi-libc, with which constructors
//! run again at every exported call.
#![no_std]

unsafe extern "C" {
    fn malloc(size: usize) -> *mut u8;
    fn __wasm_call_ctors();
    fn __main_void() -> i32;
    fn __wasm_call_dtors();
    fn _Exit(status: i32) -> !;
}

#[unsafe(export_name = "_start")]
pub extern "C" fn start() {
    // SAFETY: these are libc's and the linker's start-up functions, called once and in their order.
    unsafe {
        // This libc's first `malloc` claims all the memory that exists by then, so it must come
        // before a custom allocator grows any. The write keeps the call from being optimised away.
        malloc(1).write_volatile(0);
        __wasm_call_ctors();
        let status = __main_void();
        __wasm_call_dtors();
        if status != 0 {
            _Exit(status);
        }
    }
}
