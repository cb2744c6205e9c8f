//! The thread functions that `std` links and Debian's wasi-libc lacks. Left undefined, they would
//! become imports from `env`.
#![no_std]

const ENOTSUP: i32 = 58;

macro_rules! answer {
    ($status:expr => $($name:ident($($argument:ty),+)),+) => {$(
        #[unsafe(no_mangle)]
        pub extern "C" fn $name($(_: $argument),+) -> i32 {
            $status
        }
    )+};
}

answer!(0 => pthread_attr_init(usize), pthread_attr_destroy(usize), pthread_attr_setstacksize(usize, usize));
answer!(ENOTSUP => pthread_create(usize, usize, usize, usize), pthread_join(usize, usize), pthread_detach(usize));
