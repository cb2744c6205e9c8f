//! Expands an input pattern (a file, a folder, a glob or a list of those) into the files that it
//! names.

mod table_log;

use std::collections::HashSet;
use std::sync::Arc;

use globset::{GlobBuilder, GlobMatcher};
use wisk_abi::data::{FolderFilter, FoundFiles, InputFile, find_column, hive};
use wisk_abi::{Fault, FaultCode};

use crate::error::Result;
use crate::meter::Reservation;
use crate::roots::ResolvedPath;
use crate::store::{FileStat, FileType};
use crate::{ResourceMeter, Roots, path};

/// The most files in one input or one output.
pub(crate) const MAX_FILES: usize = 1_000_000;
const MAX_ALTERNATIVES: usize = 10_000;
/// Roughly the memory that a file takes as an [`InputFile`] and as JSON, without its path.
const BYTES_PER_FILE: u64 = 512;

pub(crate) fn too_many_files(path: &str) -> Fault {
    Fault::new(FaultCode::FileCountLimit, format!("`{path}` has more than {MAX_FILES} files"))
}

/// With `refuses_table_logs`, a Delta, Iceberg or Hudi table is an error.
pub(crate) fn find(
    roots: &Roots,
    meter: &Arc<dyn ResourceMeter>,
    pattern: &str,
    filter: &FolderFilter,
    refuses_table_logs: bool,
) -> Result<FoundFiles> {
    let (memory, found) = (Reservation::new(meter, 0)?, FoundFiles::default());
    let folders_without_log = refuses_table_logs.then(HashSet::new);
    let mut finder = FileFinder {
        roots,
        meter,
        filter,
        memory,
        found,
        excluded_folders: 0,
        folders_without_log,
    };
    finder.run(pattern).map(|()| finder.found)
}

struct FileFinder<'a> {
    roots: &'a Roots,
    meter: &'a Arc<dyn ResourceMeter>,
    memory: Reservation,
    filter: &'a FolderFilter,
    found: FoundFiles,
    /// How many folders were skipped or undecided.
    excluded_folders: u64,
    /// The folders that are known to have no table log. `None` if such tables are allowed.
    folders_without_log: Option<HashSet<String>>,
}

impl FileFinder<'_> {
    fn run(&mut self, pattern: &str) -> Result<()> {
        if self.add_literal(pattern)? {
            return Ok(());
        }
        let escaped = self.escape_existing_folders(pattern);
        let items = split_list(&escaped);
        for (index, item) in items.iter().enumerate() {
            // People put a space after a comma; a name that really has one is found first.
            let found = match (index, items.len()) {
                (_, 1) => self.add_glob(item)?,
                _ if self.add_literal(item)? => true,
                _ => self.add_glob(&self.escape_existing_folders(item.trim()))?,
            };
            if !found {
                let item = if items.len() > 1 { item } else { pattern };
                let what = if is_glob(item) { "matches nothing" } else { "does not exist" };
                let list = if items.len() > 1 {
                    format!(", and neither does `{pattern}`")
                } else {
                    String::new()
                };
                return Err(Fault::new(
                    FaultCode::NotFound,
                    format!("`{item}` {what} in the data root{list}"),
                ));
            }
        }
        Ok(())
    }

    /// Whether the partition filter allows reading this child of a folder.
    fn passes_filter(&mut self, name: &str, stat: &FileStat) -> Result<bool> {
        if self.filter.keys.is_empty() || stat.kind != FileType::Folder {
            return Ok(true);
        }
        self.meter.check()?;
        let is_filtered = hive::folder_values(&format!("{name}/")).pop().is_some_and(|(key, _)| {
            self.filter.keys.iter().any(|wanted| find_column(wanted, &[&key]) != Ok(None))
        });
        match self.filter.is_wanted.get(name) {
            _ if !is_filtered => return Ok(true),
            Some(true) => return Ok(true),
            Some(false) => self.found.skipped_folders += 1,
            None => {
                if self.found.undecided.insert(name.to_owned()) {
                    self.memory.grow(BYTES_PER_FILE + 2 * name.len() as u64)?;
                }
            }
        }
        self.excluded_folders += 1;
        Ok(false)
    }

    /// Escapes the leading folders of a pattern if they exist under those very names. In `a,
    /// b/*.csv`, the folder may be named `a, b`.
    fn escape_existing_folders(&self, pattern: &str) -> String {
        let is_special = |c: char| "*?[]{}\\,".contains(c);
        let exists = |end: &usize| {
            let resolved = self.roots.resolve_path(&pattern[..*end]);
            matches!(resolved.and_then(|resolved| resolved.stat()), Ok(Some(_)))
        };
        let ends = pattern.match_indices('/').map(|(end, _)| end);
        let first_special = pattern.find(is_special).unwrap_or(pattern.len());
        let end = ends.filter(|&end| end > first_special).take_while(exists).last().unwrap_or(0);
        let (folders, rest) = pattern.split_at(end);
        let escaped =
            folders.chars().flat_map(|c| is_special(c).then_some('\\').into_iter().chain([c]));
        escaped.chain(rest.chars()).collect()
    }

    /// Refuses a path that lies inside a table with a log.
    fn check_not_inside_table(&mut self, mut path: &str) -> Result<()> {
        let Some(folders_without_log) = &mut self.folders_without_log else { return Ok(()) };
        while !path.is_empty() {
            path = path::split(path).0;
            // A table may have thousands of `key=value` folders, and its log is above them.
            if !path::split(path).1.contains('=') && folders_without_log.insert(path.to_owned()) {
                self.meter.check()?;
                table_log::check(self.roots, path, |_| true)?;
            }
        }
        Ok(())
    }

    /// Adds the file or folder with exactly this path, and returns whether it exists.
    fn add_literal(&mut self, path: &str) -> Result<bool> {
        self.meter.check()?;
        let resolved = match self.roots.resolve_path(path) {
            // A long list is no valid path, though each of its items may be.
            Err(fault) if fault.code == FaultCode::InvalidPath && path.contains(',') => {
                return Ok(false);
            }
            resolved => resolved?,
        };
        match resolved.stat()? {
            Some(stat) if !path.is_empty() => {
                // A single file of a table with a log may be read, since the user named it.
                if stat.kind == FileType::Folder {
                    self.check_not_inside_table(&resolved.path)?;
                }
                self.add(resolved, stat).map(|()| true)
            }
            _ => Ok(false),
        }
    }

    fn add(&mut self, resolved: ResolvedPath, stat: FileStat) -> Result<()> {
        // This also stops a loop of links, whose path grows too long.
        path::normalize(&resolved.path)?;
        if stat.kind == FileType::Folder {
            self.meter.check()?;
            let children = self.roots.children(&resolved)?;
            if self.folders_without_log.is_some() {
                let has = |wanted: &str| children.iter().any(|(name, _)| name == wanted);
                table_log::check(self.roots, &resolved.path, has)?;
            }
            for (name, stat) in children {
                if !path::is_ignored_name(&name) && self.passes_filter(&name, &stat)? {
                    let (child, stat) = self.roots.resolve_child(&resolved, &name, stat)?;
                    self.add(child, stat)?;
                }
            }
        } else if self.found.files.len() == MAX_FILES {
            return Err(too_many_files(path::split(&resolved.path).0));
        } else {
            self.memory.grow(BYTES_PER_FILE + 2 * resolved.path.len() as u64)?;
            self.found.files.push(InputFile {
                path: resolved.path,
                size: stat.size,
                version: stat.version,
            });
        }
        Ok(())
    }

    /// Adds each match once, in the order of their paths, and returns whether anything matched.
    fn add_glob(&mut self, pattern: &str) -> Result<bool> {
        let (mut matches, excluded_folders) = (Vec::new(), self.excluded_folders);
        for alternative in expand_braces(pattern)? {
            let alternative = path::normalize(&alternative)?;
            let names: Vec<&str> = alternative.split('/').filter(|name| !name.is_empty()).collect();
            if !names.is_empty() {
                self.match_segments(&self.roots.resolve_path("")?, &names, &mut matches)?;
            }
        }
        matches.sort_by(|left, right| left.0.path.split('/').cmp(right.0.path.split('/')));
        matches.dedup_by(|inner, outer| path::strip_folder(&inner.0.path, &outer.0.path).is_some());
        let found = !matches.is_empty() || self.excluded_folders > excluded_folders;
        for (resolved, stat) in matches {
            self.check_not_inside_table(&resolved.path)?;
            self.add(resolved, stat)?;
        }
        Ok(found)
    }

    fn match_segments(
        &mut self,
        folder: &ResolvedPath,
        names: &[&str],
        matches: &mut Vec<(ResolvedPath, FileStat)>,
    ) -> Result<()> {
        self.meter.check()?;
        let Some((&name, rest)) = names.split_first() else { return Ok(()) };
        let mut found = Vec::new();
        // A folder such as `run [1]` is taken literally if it exists.
        if !name.contains(['*', '?']) {
            let resolved = self.roots.resolve_path(&path::join(&folder.path, name))?;
            found.extend(resolved.stat()?.map(|stat| (resolved, stat)));
        }
        if found.is_empty() && is_glob(name) {
            let glob = compile(name)?;
            for (child, stat) in self.roots.children(folder)? {
                if !path::is_ignored_name(&child)
                    && glob.is_match(&child)
                    && self.passes_filter(&child, &stat)?
                {
                    found.push(self.roots.resolve_child(folder, &child, stat)?);
                }
            }
        }
        let any_depth = name == "**" && !rest.is_empty();
        if any_depth {
            self.match_segments(folder, rest, matches)?;
        }
        for (resolved, stat) in found {
            path::normalize(&resolved.path)?;
            if rest.is_empty() {
                self.memory.grow(BYTES_PER_FILE + 2 * resolved.path.len() as u64)?;
                matches.push((resolved, stat));
            } else if stat.kind == FileType::Folder {
                self.match_segments(&resolved, if any_depth { names } else { rest }, matches)?;
            }
        }
        Ok(())
    }
}

fn is_glob(text: &str) -> bool {
    text.contains(['*', '?', '[', '{', '\\'])
}

fn bad_glob(reason: impl std::fmt::Display) -> Fault {
    Fault::new(
        FaultCode::InvalidPath,
        format!("no file has this name, and it is no glob: {reason}"),
    )
}

fn compile(name: &str) -> Result<GlobMatcher> {
    let glob = GlobBuilder::new(name).backslash_escape(true).build().map_err(bad_glob)?;
    Ok(glob.compile_matcher())
}

/// The bytes that are neither escaped nor in a `[…]` class, with how many braces are open around
/// each.
fn syntax_bytes(pattern: &str) -> impl Iterator<Item = (usize, u8, usize)> {
    let (mut depth, mut escaped, mut in_class) = (0_usize, false, false);
    pattern.bytes().enumerate().filter_map(move |(index, byte)| {
        if std::mem::take(&mut escaped) {
            return None;
        }
        match byte {
            b'\\' => escaped = true,
            b'[' | b']' => in_class = byte == b'[',
            _ if in_class => {}
            b'{' => {
                depth += 1;
                return Some((index, byte, depth - 1));
            }
            _ => {
                depth = depth.saturating_sub(usize::from(byte == b'}'));
                return Some((index, byte, depth));
            }
        }
        None
    })
}

/// Splits a list at the commas that are outside braces.
fn split_list(pattern: &str) -> Vec<&str> {
    let commas = syntax_bytes(pattern).filter(|&(_, byte, depth)| byte == b',' && depth == 0);
    let ends = commas.map(|(index, ..)| index).chain([pattern.len()]);
    let mut start = 0;
    ends.take(MAX_FILES + 1)
        .map(|end| &pattern[std::mem::replace(&mut start, end + 1)..end])
        .collect()
}

/// Expands `{a,b}` before matching, because an alternative may span folders.
fn expand_braces(pattern: &str) -> Result<Vec<String>> {
    if pattern.len() > 16 << 10 {
        return Err(bad_glob("it is longer than 16 KiB"));
    }
    let (mut pending, mut done) = (vec![pattern.to_owned()], Vec::new());
    while let Some(pattern) = pending.pop() {
        let outer =
            |brace| syntax_bytes(&pattern).find(|&(_, byte, depth)| byte == brace && depth == 0);
        match (outer(b'{'), outer(b'}')) {
            (Some((open, ..)), Some((close, ..))) if open < close => {
                for choice in
                    split_list(&pattern[open + 1..close]).into_iter().take(MAX_ALTERNATIVES + 1)
                {
                    pending.push(format!("{}{choice}{}", &pattern[..open], &pattern[close + 1..]));
                }
            }
            _ => done.push(pattern.clone()),
        }
        if pending.len() + done.len() > MAX_ALTERNATIVES {
            return Err(bad_glob(format!("it has more than {MAX_ALTERNATIVES} alternatives")));
        }
    }
    Ok(done)
}
