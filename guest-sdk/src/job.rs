//! The job's settings, which are fetched from the host once.

use std::cell::OnceCell;

use wisk_abi::{JobInfo, Request};

use crate::host;

thread_local! {
    static INFO: OnceCell<JobInfo> = const { OnceCell::new() };
}

pub(crate) fn info() -> JobInfo {
    let fetch = || {
        host::install_panic_hook();
        host::call(&Request::JobInfo, &[]).expect("every host answers this")
    };
    INFO.with(|info| info.get_or_init(fetch).clone())
}
