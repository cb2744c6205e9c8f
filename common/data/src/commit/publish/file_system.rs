//! Publishing in a directory, where names are reused.
//!
//! Each change is a rename into or out of a folder of the publisher's own, and a publisher first
//! removes every other's. So one that has been replaced can change nothing, whenever it wakes.
//! Renaming that folder would not do, since a rename in progress may have it open.

use std::collections::HashSet;
use std::io::{self, ErrorKind};

use super::give_up_or_fail;
use crate::commit::intent::Commit;
use crate::commit::plan::{Plan, SUCCESS};
use crate::store::{FileSystem, if_present};
use crate::{Meter, Roots, path};

const PUBLISHER: &str = "publisher-";
/// In a publisher's folder: a staged file on its way out, a new folder likewise, and what it removed.
const NEW_FILE: &str = "file-";
const NEW_FOLDER: &str = "folder-";
const OLD: &str = "old-";

struct Publisher<'a> {
    files: &'a dyn FileSystem,
    commit: &'a Commit,
    meter: &'a dyn Meter,
    folder: String,
    /// Numbers what passes through the folder.
    changes: u64,
}

pub(super) fn publish(
    roots: &Roots,
    files: &dyn FileSystem,
    commit: &Commit,
    plan: &Plan,
    meter: &dyn Meter,
) -> io::Result<()> {
    let folder = commit.own(&format!("{PUBLISHER}{:016x}", roots.clock.random()));
    if if_present(files.create_folder(&folder))?.is_none() {
        return Ok(());
    }
    let mut publisher = Publisher { files, commit, meter, folder, changes: 0 };
    let result = match publisher.run(plan) {
        // Either is the work of a successor.
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
        Err(_) if !commit.store.exists(&publisher.folder)? => Ok(()),
        result => result,
    };
    // What this leaves goes with the next publisher, or with the attempt's staging folder.
    let _ = publisher.remove_publisher(&publisher.folder);
    result
}

impl Publisher<'_> {
    fn run(&mut self, plan: &Plan) -> io::Result<()> {
        let (commit, store) = (self.commit, &*self.commit.store);
        for (name, _) in store.list(&commit.own(""))? {
            if name.starts_with(PUBLISHER) && commit.own(&name) != self.folder {
                self.remove_publisher(&commit.own(&name))?;
            }
        }
        // Only now is this sure to stay true for as long as the publisher's folder exists.
        if !commit.is_announced()? {
            return Ok(());
        }
        let staged: HashSet<String> =
            store.list(&commit.staged(""))?.into_iter().map(|(name, _)| name).collect();
        if staged.contains(&plan.marker) {
            self.replace_files(plan, &staged)?;
        }
        self.remove(&commit.intent_key())
    }

    fn replace_files(&mut self, plan: &Plan, staged: &HashSet<String>) -> io::Result<()> {
        let (store, target) = (&*self.commit.store, &self.commit.intent.key);
        let at = |inner: &str| path::join(target, inner);
        let (unmoved, moved): (Vec<_>, Vec<_>) =
            plan.moves.iter().partition(|(name, _)| staged.contains(name));
        for (_, file) in &moved {
            if !store.exists(&at(file))? {
                return give_up_or_fail(self.commit, file);
            }
        }

        self.remove(&at(SUCCESS))?;
        // Later, these names are the new output's.
        if moved.is_empty() {
            plan.obstacles.iter().try_for_each(|inner| self.remove(&at(inner)))?;
        }
        let outer = path::ancestors(target).chain([&**target]).map(str::to_owned);
        let folders: Vec<String> = outer.chain(plan.folders().into_iter().map(at)).collect();
        folders.iter().try_for_each(|folder| self.create_folder(folder))?;
        unmoved.iter().try_for_each(|(name, file)| self.move_in(name, &at(file)))?;
        plan.obsolete.iter().try_for_each(|inner| self.remove(&at(inner)))?;

        if plan.durable {
            let emptied = plan.obsolete.iter().map(|inner| at(path::split(inner).0));
            let changed: HashSet<String> = folders.into_iter().chain(emptied).collect();
            for folder in changed.iter().map(String::as_str).chain([""]) {
                self.check()?;
                store.sync(folder)?;
            }
        }
        self.move_in(&plan.marker, &at(SUCCESS))?;
        if plan.durable { store.sync(target) } else { Ok(()) }
    }

    fn check(&self) -> io::Result<()> {
        self.meter.check().map_err(io::Error::other)
    }

    fn next_name(&mut self, prefix: &str) -> io::Result<String> {
        self.check()?;
        self.changes += 1;
        Ok(format!("{}/{prefix}{}", self.folder, self.changes))
    }

    /// If it is the publisher's folder that is missing, every later change fails too.
    fn remove(&mut self, key: &str) -> io::Result<()> {
        let old = self.next_name(OLD)?;
        if_present(self.files.rename(key, &old)).map(drop)
    }

    fn create_folder(&mut self, key: &str) -> io::Result<()> {
        let new = self.next_name(NEW_FOLDER)?;
        if self.commit.store.exists(key)? {
            return Ok(());
        }
        self.files.create_folder(&new)?;
        match self.files.rename(&new, key) {
            // A save to a folder beside this one was first.
            Err(error) if is_not_empty(&error) => Ok(()),
            result => result,
        }
    }

    fn move_in(&mut self, name: &str, key: &str) -> io::Result<()> {
        self.check()?;
        let held = format!("{}/{NEW_FILE}{name}", self.folder);
        self.files.rename(&self.commit.staged(name), &held)?;
        self.files.rename(&held, key)
    }

    /// Removes a publisher's folder, and puts back the staged files that it holds.
    fn remove_publisher(&self, folder: &str) -> io::Result<()> {
        loop {
            for (name, _) in self.commit.store.list(folder)? {
                self.check()?;
                let key = path::join(folder, &name);
                let removed = match name.strip_prefix(NEW_FILE) {
                    Some(staged) => self.files.rename(&key, &self.commit.staged(staged)),
                    // Not with what it holds: it may be renamed into the output meanwhile.
                    None if name.starts_with(NEW_FOLDER) => self.files.remove_folder(&key),
                    None => self.commit.store.remove(&key),
                };
                if_present(removed)?;
            }
            match if_present(self.files.remove_folder(folder)) {
                // Its publisher is still at work.
                Err(error) if is_not_empty(&error) => {}
                result => return result.map(drop),
            }
        }
    }
}

/// POSIX allows either.
fn is_not_empty(error: &io::Error) -> bool {
    matches!(error.kind(), ErrorKind::DirectoryNotEmpty | ErrorKind::AlreadyExists)
}
