//! From a file, a folder, a glob or a list to the files that it names.

mod table_log;

use std::collections::HashSet;
use std::sync::Arc;

use globset::{GlobBuilder, GlobMatcher};
use wisk_abi::data::{FolderFilter, Found, InputFile, find_column, hive};
use wisk_abi::{Fault, FaultCode};

use crate::error::Result;
use crate::memory::Reservation;
use crate::roots::Place;
use crate::store::{Kind, Stat};
use crate::{Meter, Roots, path};

/// The most files in one input or one output.
pub(crate) const MAX_FILES: usize = 1_000_000;
const MAX_ALTERNATIVES: usize = 10_000;
/// About what a file costs as an [`InputFile`] and then as JSON, beside its path.
const BYTES_PER_FILE: u64 = 512;

pub(crate) fn too_many_files(path: &str) -> Fault {
    Fault::new(FaultCode::FileCountLimit, format!("`{path}` has more than {MAX_FILES} files"))
}

/// `refuses_table_logs` is about tables whose log decides which of their files count.
pub(crate) fn find(
    roots: &Roots,
    meter: &Arc<dyn Meter>,
    pattern: &str,
    filter: &FolderFilter,
    refuses_table_logs: bool,
) -> Result<Found> {
    let (memory, found) = (Reservation::new(meter, 0)?, Found::default());
    let without_log = refuses_table_logs.then(HashSet::new);
    let mut finder = Finder { roots, meter, filter, memory, found, left_out: 0, without_log };
    finder.run(pattern).map(|()| finder.found)
}

struct Finder<'a> {
    roots: &'a Roots,
    meter: &'a Arc<dyn Meter>,
    memory: Reservation,
    filter: &'a FolderFilter,
    found: Found,
    /// How many folders were skipped or undecided.
    left_out: u64,
    /// If tables with a log are refused: the folders that are known to have none.
    without_log: Option<HashSet<String>>,
}

impl Finder<'_> {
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

    /// Whether the filter lets a folder's child be looked at.
    fn admits(&mut self, name: &str, stat: &Stat) -> Result<bool> {
        if self.filter.keys.is_empty() || stat.kind != Kind::Folder {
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
        self.left_out += 1;
        Ok(false)
    }

    /// Makes the folders at a pattern's start literal if they exist, as `a, b` may in `a, b/*.csv`.
    fn escape_existing_folders(&self, pattern: &str) -> String {
        let is_special = |c: char| "*?[]{}\\,".contains(c);
        let exists = |end: &usize| {
            let place = self.roots.place(&pattern[..*end]);
            matches!(place.and_then(|place| place.stat()), Ok(Some(_)))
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
    fn check_parents(&mut self, mut path: &str) -> Result<()> {
        let Some(without_log) = &mut self.without_log else { return Ok(()) };
        while !path.is_empty() {
            path = path::split(path).0;
            // A table may have thousands of `key=value` folders, and its log is above them.
            if !path::split(path).1.contains('=') && without_log.insert(path.to_owned()) {
                self.meter.check()?;
                table_log::check(self.roots, path, |_| true)?;
            }
        }
        Ok(())
    }

    /// Says whether anything has this very name.
    fn add_literal(&mut self, path: &str) -> Result<bool> {
        self.meter.check()?;
        let place = match self.roots.place(path) {
            // A long list is no valid path, though each of its items may be.
            Err(fault) if fault.code == FaultCode::InvalidPath && path.contains(',') => {
                return Ok(false);
            }
            place => place?,
        };
        match place.stat()? {
            Some(stat) if !path.is_empty() => {
                // To name one file of a table is to ask for that file.
                if stat.kind == Kind::Folder {
                    self.check_parents(&place.path)?;
                }
                self.add(place, stat).map(|()| true)
            }
            _ => Ok(false),
        }
    }

    fn add(&mut self, place: Place, stat: Stat) -> Result<()> {
        // A loop of links ends here too, since its path grows too long.
        path::normalize(&place.path)?;
        if stat.kind == Kind::Folder {
            self.meter.check()?;
            let children = self.roots.children(&place)?;
            if self.without_log.is_some() {
                let has = |wanted: &str| children.iter().any(|(name, _)| name == wanted);
                table_log::check(self.roots, &place.path, has)?;
            }
            for (name, stat) in children {
                if !path::is_skipped(&name) && self.admits(&name, &stat)? {
                    let (child, stat) = self.roots.follow(&place, &name, stat)?;
                    self.add(child, stat)?;
                }
            }
        } else if self.found.files.len() == MAX_FILES {
            return Err(too_many_files(path::split(&place.path).0));
        } else {
            self.memory.grow(BYTES_PER_FILE + 2 * place.path.len() as u64)?;
            self.found.files.push(InputFile {
                path: place.path,
                size: stat.size,
                version: stat.version,
            });
        }
        Ok(())
    }

    /// Says whether anything matched. Matches are added in the order of their paths, each once.
    fn add_glob(&mut self, pattern: &str) -> Result<bool> {
        let (mut matches, left_out) = (Vec::new(), self.left_out);
        for alternative in expand_braces(pattern)? {
            let alternative = path::normalize(&alternative)?;
            let names: Vec<&str> = alternative.split('/').filter(|name| !name.is_empty()).collect();
            if !names.is_empty() {
                self.descend(&self.roots.place("")?, &names, &mut matches)?;
            }
        }
        matches.sort_by(|left, right| left.0.path.split('/').cmp(right.0.path.split('/')));
        matches.dedup_by(|inner, outer| path::below(&inner.0.path, &outer.0.path).is_some());
        let found = !matches.is_empty() || self.left_out > left_out;
        for (place, stat) in matches {
            self.check_parents(&place.path)?;
            self.add(place, stat)?;
        }
        Ok(found)
    }

    fn descend(
        &mut self,
        folder: &Place,
        names: &[&str],
        matches: &mut Vec<(Place, Stat)>,
    ) -> Result<()> {
        self.meter.check()?;
        let Some((&name, rest)) = names.split_first() else { return Ok(()) };
        let mut found = Vec::new();
        // A folder such as `run [1]` is taken literally if it exists.
        if !name.contains(['*', '?']) {
            let place = self.roots.place(&path::join(&folder.path, name))?;
            found.extend(place.stat()?.map(|stat| (place, stat)));
        }
        if found.is_empty() && is_glob(name) {
            let glob = compile(name)?;
            for (child, stat) in self.roots.children(folder)? {
                if !path::is_skipped(&child)
                    && glob.is_match(&child)
                    && self.admits(&child, &stat)?
                {
                    found.push(self.roots.follow(folder, &child, stat)?);
                }
            }
        }
        let any_depth = name == "**" && !rest.is_empty();
        if any_depth {
            self.descend(folder, rest, matches)?;
        }
        for (place, stat) in found {
            path::normalize(&place.path)?;
            if rest.is_empty() {
                self.memory.grow(BYTES_PER_FILE + 2 * place.path.len() as u64)?;
                matches.push((place, stat));
            } else if stat.kind == Kind::Folder {
                self.descend(&place, if any_depth { names } else { rest }, matches)?;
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

/// The bytes that are neither escaped nor in a `[…]` class, with how many braces are open around each.
fn structure(pattern: &str) -> impl Iterator<Item = (usize, u8, usize)> {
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

/// Cuts at the commas that are in no braces.
fn split_list(pattern: &str) -> Vec<&str> {
    let commas = structure(pattern).filter(|&(_, byte, depth)| byte == b',' && depth == 0);
    let ends = commas.map(|(index, ..)| index).chain([pattern.len()]);
    let mut start = 0;
    ends.take(MAX_FILES + 1)
        .map(|end| &pattern[std::mem::replace(&mut start, end + 1)..end])
        .collect()
}

/// Done before matching, because an alternative may span folders.
fn expand_braces(pattern: &str) -> Result<Vec<String>> {
    if pattern.len() > 16 << 10 {
        return Err(bad_glob("it is longer than 16 KiB"));
    }
    let (mut pending, mut done) = (vec![pattern.to_owned()], Vec::new());
    while let Some(pattern) = pending.pop() {
        let outer =
            |brace| structure(&pattern).find(|&(_, byte, depth)| byte == brace && depth == 0);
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
