//! The files that `wisk new` starts from, embedded in the program.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::Context;
use include_dir::{Dir, DirEntry, include_dir};
use toml_edit::DocumentMut;

// Cargo leaves a folder with a `Cargo.toml` out of a package, so such files end in `.in` here.
pub static JOB: Dir = include_dir!("$CARGO_MANIFEST_DIR/template");
pub static LIBRARY: Dir = include_dir!("$CARGO_MANIFEST_DIR/template-library");
pub static WORKSPACE: Dir = include_dir!("$CARGO_MANIFEST_DIR/template-workspace");

/// Each file's text, by the path that it is written to.
pub fn files(dir: &'static Dir) -> Vec<(PathBuf, &'static str)> {
    let files_of = |entry: &'static DirEntry| match entry {
        DirEntry::Dir(dir) => files(dir),
        DirEntry::File(file) => {
            let mut path = file.path().to_owned();
            if path.extension().is_some_and(|extension| extension == "in") {
                path.set_extension("");
            }
            vec![(path, file.contents_utf8().expect("the embedded files are text"))]
        }
    };
    dir.entries().iter().flat_map(files_of).collect()
}

pub fn extract(
    template: &'static Dir,
    to: &Path,
    name: &str,
    is_wanted: impl Fn(&Path) -> bool,
) -> anyhow::Result<()> {
    let mut wanted = files(template).into_iter().filter(|(path, _)| is_wanted(path));
    wanted.try_for_each(|(path, text)| write(&to.join(path), &text.replace("{{name}}", name)))
}

/// Writes a file, and creates the folders above it.
pub fn write(path: &Path, text: &str) -> anyhow::Result<()> {
    path.parent()
        .map_or(Ok(()), fs::create_dir_all)
        .and_then(|()| fs::write(path, text))
        .with_context(|| format!("cannot write {}", path.display()))
}

pub fn job_file(path: &str) -> &'static str {
    JOB.get_file(path).and_then(|file| file.contents_utf8()).expect("the template has this file")
}

pub fn job_manifest(name: &str) -> anyhow::Result<DocumentMut> {
    Ok(job_file("Cargo.toml.in").replace("{{name}}", name).parse()?)
}

/// The job's README without its last paragraph, which describes the copy of the SDK.
pub fn job_readme_without_copy(name: &str) -> String {
    let readme = job_file("README.md");
    readme.split_once("\n`sdk/`").map_or(readme, |(start, _)| start).replace("{{name}}", name)
}
