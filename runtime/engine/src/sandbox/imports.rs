//! Every function that a module may import.
//!
//! In a signature, `i` is a 32-bit integer and `l` a 64-bit one; results follow the `>`.

use wasmtime::{Engine, FuncType, Linker, Val, ValType};
use wisk_abi::IMPORT_MODULE;

use super::wasi::WASI_MODULE;
use super::{HostState, abi, sample_import, wasi};

const WISK: &[(&str, &str)] =
    &[("call", "iiii>l"), ("reply", "ii>"), ("read", "iii>l"), ("write", "iiii>l")];

/// What [`wasi`] links.
const WASI_GRANTED: &[(&str, &str)] = &[
    ("args_get", "ii>i"),
    ("args_sizes_get", "ii>i"),
    ("clock_res_get", "ii>i"),
    ("clock_time_get", "ili>i"),
    ("environ_get", "ii>i"),
    ("environ_sizes_get", "ii>i"),
    ("fd_close", "i>i"),
    ("fd_fdstat_get", "ii>i"),
    ("fd_filestat_get", "ii>i"),
    ("fd_pread", "iiili>i"),
    ("fd_prestat_dir_name", "iii>i"),
    ("fd_prestat_get", "ii>i"),
    ("fd_read", "iiii>i"),
    ("fd_readdir", "iiili>i"),
    ("fd_seek", "ilii>i"),
    ("fd_tell", "ii>i"),
    ("fd_write", "iiii>i"),
    ("path_filestat_get", "iiiii>i"),
    ("path_open", "iiiiillii>i"),
    ("path_readlink", "iiiiii>i"),
    ("poll_oneoff", "iiii>i"),
    ("proc_exit", "i>"),
    ("random_get", "ii>i"),
    ("sched_yield", ">i"),
];

/// The rest of WASI preview 1. A sandbox has no socket and writes no file, so each gives an error.
const WASI_REFUSED: &[(&str, &str)] = &[
    ("fd_advise", "illi>i"),
    ("fd_allocate", "ill>i"),
    ("fd_datasync", "i>i"),
    ("fd_fdstat_set_flags", "ii>i"),
    ("fd_fdstat_set_rights", "ill>i"),
    ("fd_filestat_set_size", "il>i"),
    ("fd_filestat_set_times", "illi>i"),
    ("fd_pwrite", "iiili>i"),
    ("fd_renumber", "ii>i"),
    ("fd_sync", "i>i"),
    ("path_create_directory", "iii>i"),
    ("path_filestat_set_times", "iiiilli>i"),
    ("path_link", "iiiiiii>i"),
    ("path_remove_directory", "iii>i"),
    ("path_rename", "iiiiii>i"),
    ("path_symlink", "iiiii>i"),
    ("path_unlink_file", "iii>i"),
    ("proc_raise", "i>i"),
    ("sock_accept", "iii>i"),
    ("sock_recv", "iiiiii>i"),
    ("sock_send", "iiiii>i"),
    ("sock_shutdown", "ii>i"),
];

pub(crate) fn signature(module: &str, name: &str) -> Option<&'static str> {
    let tables: &[_] = match module {
        IMPORT_MODULE => &[WISK],
        WASI_MODULE => &[WASI_GRANTED, WASI_REFUSED],
        _ => &[],
    };
    tables.iter().copied().flatten().find(|(known, _)| *known == name).map(|(_, found)| *found)
}

pub(super) fn linker(engine: &Engine) -> wasmtime::Result<Linker<HostState>> {
    let mut linker = Linker::new(engine);
    abi::link(&mut linker)?;
    wasi::link(&mut linker)?;
    sample_import::link(&mut linker)?;
    for (name, signature) in WASI_REFUSED {
        let parameters = signature.chars().take_while(|letter| *letter != '>');
        let parameters =
            parameters.map(|letter| if letter == 'l' { ValType::I64 } else { ValType::I32 });
        let ty = FuncType::new(engine, parameters, [ValType::I32]);
        linker.func_new(WASI_MODULE, name, ty, |caller, _, results| {
            results.fill(Val::I32(wasi::unsupported_errno(caller.data())));
            Ok(())
        })?;
    }
    Ok(linker)
}
