//! Publishing in a directory, where names are reused.
//!
//! Each change is a rename into or out of the publisher's own folder, and a new publisher first
//! removes the folders of all others. That fences them: a stalled publisher can change nothing when
//! it wakes. Renaming its folder would not be enough, since a rename in progress may have it open.

use std::collections::HashSet;
use std::io::{self, ErrorKind};

use super::missing_part::abandon_or_fail;
use crate::commit::intent::CommitHandle;
use crate::commit::plan::{PublishPlan, SUCCESS_FILE};
use crate::store::{FileSystemOps, if_present};
use crate::{ResourceMeter, Roots, path};

const PUBLISHER_PREFIX: &str = "publisher-";
/// Prefixes of names in a publisher's folder: a staged file or a new folder on its way into the
/// output, and an entry that was removed from the output.
const NEW_FILE_PREFIX: &str = "file-";
const NEW_FOLDER_PREFIX: &str = "folder-";
const REMOVED_PREFIX: &str = "old-";

struct FileSystemPublisher<'a> {
    files: &'a dyn FileSystemOps,
    commit: &'a CommitHandle,
    meter: &'a dyn ResourceMeter,
    folder: String,
    /// Counts the entries that pass through the folder, to give each a new name.
    changes: u64,
}

pub(super) fn publish(
    roots: &Roots,
    files: &dyn FileSystemOps,
    commit: &CommitHandle,
    plan: &PublishPlan,
    meter: &dyn ResourceMeter,
) -> io::Result<()> {
    let folder =
        commit.commit_folder_key(&format!("{PUBLISHER_PREFIX}{:016x}", roots.clock.random()));
    if if_present(files.create_folder(&folder))?.is_none() {
        return Ok(());
    }
    let mut publisher = FileSystemPublisher { files, commit, meter, folder, changes: 0 };
    let result = match publisher.run(plan) {
        // Both errors mean that another publisher has taken over.
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
        Err(_) if !commit.store.exists(&publisher.folder)? => Ok(()),
        result => result,
    };
    // If this fails, the next publisher or the attempt's cleanup removes the folder.
    let _ = publisher.remove_publisher_folder(&publisher.folder);
    result
}

impl FileSystemPublisher<'_> {
    fn run(&mut self, plan: &PublishPlan) -> io::Result<()> {
        let (commit, store) = (self.commit, &*self.commit.store);
        for (name, _) in store.list(&commit.commit_folder_key(""))? {
            if name.starts_with(PUBLISHER_PREFIX) && commit.commit_folder_key(&name) != self.folder
            {
                self.remove_publisher_folder(&commit.commit_folder_key(&name))?;
            }
        }
        // Checked after the fencing: from now on, only a publisher that has fenced this one can
        // delete the intent.
        if !commit.intent_exists()? {
            return Ok(());
        }
        let staged: HashSet<String> =
            store.list(&commit.staged_key(""))?.into_iter().map(|(name, _)| name).collect();
        if staged.contains(&plan.marker) {
            self.replace_files(plan, &staged)?;
        }
        self.remove(&commit.intent_key())
    }

    fn replace_files(&mut self, plan: &PublishPlan, staged: &HashSet<String>) -> io::Result<()> {
        let (store, target) = (&*self.commit.store, &self.commit.intent.key);
        let output_key = |relative: &str| path::join(target, relative);
        let (unmoved, moved): (Vec<_>, Vec<_>) =
            plan.moves.iter().partition(|(name, _)| staged.contains(name));
        for (_, file) in &moved {
            if !store.exists(&output_key(file))? {
                return abandon_or_fail(self.commit, file);
            }
        }

        self.remove(&output_key(SUCCESS_FILE))?;
        // Once a part has moved, the obstacles' names may belong to the new output.
        if moved.is_empty() {
            plan.obstacles.iter().try_for_each(|relative| self.remove(&output_key(relative)))?;
        }
        let outer = path::ancestors(target).chain([&**target]).map(str::to_owned);
        let folders: Vec<String> =
            outer.chain(plan.folders().into_iter().map(output_key)).collect();
        folders.iter().try_for_each(|folder| self.create_folder(folder))?;
        unmoved.iter().try_for_each(|(name, file)| self.move_in(name, &output_key(file)))?;
        plan.obsolete.iter().try_for_each(|relative| self.remove(&output_key(relative)))?;

        if plan.durable {
            let emptied = plan.obsolete.iter().map(|relative| output_key(path::split(relative).0));
            let changed: HashSet<String> = folders.into_iter().chain(emptied).collect();
            for folder in changed.iter().map(String::as_str).chain([""]) {
                self.check()?;
                store.sync(folder)?;
            }
        }
        self.move_in(&plan.marker, &output_key(SUCCESS_FILE))?;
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

    /// Ignores `NotFound`. If the cause is that this publisher was fenced, its later changes fail
    /// too.
    fn remove(&mut self, key: &str) -> io::Result<()> {
        let old = self.next_name(REMOVED_PREFIX)?;
        if_present(self.files.rename(key, &old)).map(drop)
    }

    fn create_folder(&mut self, key: &str) -> io::Result<()> {
        let new = self.next_name(NEW_FOLDER_PREFIX)?;
        if self.commit.store.exists(key)? {
            return Ok(());
        }
        self.files.create_folder(&new)?;
        match self.files.rename(&new, key) {
            // A save to a sibling folder created this one first.
            Err(error) if is_not_empty(&error) => Ok(()),
            result => result,
        }
    }

    fn move_in(&mut self, name: &str, key: &str) -> io::Result<()> {
        self.check()?;
        let held = format!("{}/{NEW_FILE_PREFIX}{name}", self.folder);
        self.files.rename(&self.commit.staged_key(name), &held)?;
        self.files.rename(&held, key)
    }

    /// Removes a publisher's folder, and puts back the staged files that it holds.
    fn remove_publisher_folder(&self, folder: &str) -> io::Result<()> {
        loop {
            for (name, _) in self.commit.store.list(folder)? {
                self.check()?;
                let key = path::join(folder, &name);
                let removed = match name.strip_prefix(NEW_FILE_PREFIX) {
                    Some(staged) => self.files.rename(&key, &self.commit.staged_key(staged)),
                    // Not recursively, since the folder may be renamed into the output meanwhile.
                    None if name.starts_with(NEW_FOLDER_PREFIX) => self.files.remove_folder(&key),
                    None => self.commit.store.remove(&key),
                };
                if_present(removed)?;
            }
            match if_present(self.files.remove_folder(folder)) {
                // The folder's publisher is still running and has added an entry, so try again.
                Err(error) if is_not_empty(&error) => {}
                result => return result.map(drop),
            }
        }
    }
}

/// POSIX allows either error for a folder that is not empty.
fn is_not_empty(error: &io::Error) -> bool {
    matches!(error.kind(), ErrorKind::DirectoryNotEmpty | ErrorKind::AlreadyExists)
}
