//! The data root, its mounts, the connections, and what of them each tenant may reach.

use std::path::PathBuf;
use std::sync::Arc;

use wisk_abi::{Fault, FaultCode};

use crate::clock::{ClockAndRandom, SystemClock};
use crate::database::{self, Connection};
use crate::error::{AtPath, Result};
use crate::grant::{self, AccessGrant, DEFAULT_TENANT};
use crate::store::{self, FileStat, FileStore, FileType, STAGING_FOLDER};
use crate::{ResourceMeter, path};

/// The folder at the top of the data root that holds a folder for each tenant but the default one.
pub(crate) const TENANTS_FOLDER: &str = "_tenants";

/// Where data lives.
#[derive(Clone, Debug, Default)]
pub struct RootsConfig {
    /// A directory or a URL, such as `s3://BUCKET/PREFIX`.
    pub root: String,
    /// Further roots, each as given to `--mount`: `NAME=ROOT`, then optionally `:ro` and any number
    /// of `:tenant=NAME`.
    pub mounts: Vec<String>,
    /// wisk's own folders, which stay out of reach even where they lie under a root.
    pub private: Vec<PathBuf>,
}

/// The data root, its mounts and the connections. Cheap to clone.
#[derive(Clone)]
pub struct Roots {
    /// Every configured root, including those that this tenant may not use. The data root is first.
    pub(crate) all: Arc<[StorageRoot]>,
    /// The roots that this view may use. The data root is first.
    visible: Arc<[Arc<StorageRoot>]>,
    /// The connections that this view may use.
    connections: Arc<[Connection]>,
    /// The addresses of wisk's own folders.
    private: Arc<[String]>,
    /// Whether writes must survive a power cut, as they must once a database records them.
    pub(crate) durable: bool,
    pub(crate) clock: Arc<dyn ClockAndRandom>,
}

#[derive(Clone)]
pub(crate) struct StorageRoot {
    /// The mount's name, which is the first segment of its paths. Empty for the data root.
    pub name: String,
    pub store: Arc<dyn FileStore>,
    pub writable: bool,
    tenants: Vec<String>,
    /// The key of the folder that paths start from.
    base: String,
    /// Keys that are out of reach, in lower case, because some file systems ignore case.
    hidden: Vec<String>,
    /// Is told of every `stat` and listing through this view.
    observer: Option<Arc<dyn ListingObserver>>,
}

/// A user's path that has passed the access checks, with its key in a store. It need not exist.
#[derive(Clone)]
pub(crate) struct ResolvedPath {
    pub root: Arc<StorageRoot>,
    /// The path as the user wrote it, normalized.
    pub path: String,
    /// The key in the root's store, with every link followed.
    pub key: String,
}

/// Learns what a listing has read, so that it can be checked against the commits in progress.
pub(crate) trait ListingObserver: Send + Sync {
    fn on_stat(&self, resolved: &ResolvedPath, stat: Option<&FileStat>);
    fn on_listing(&self, folder: &ResolvedPath, children: &[(String, FileStat)]);
}

fn invalid_root(message: String) -> Fault {
    Fault::new(FaultCode::InvalidRoot, message)
}

impl StorageRoot {
    fn open(name: &str, location: &str) -> Result<Self> {
        let store = store::open(location).map_err(|reason| {
            invalid_root(format!("`{location}` cannot be a data root: {reason}"))
        })?;
        let (name, base) = (name.to_owned(), String::new());
        Ok(Self {
            name,
            store,
            writable: true,
            tenants: Vec::new(),
            base,
            hidden: Vec::new(),
            observer: None,
        })
    }

    fn from_mount_setting(setting: &str) -> Result<Self> {
        let (name, rest) = setting
            .split_once('=')
            .filter(|(name, rest)| path::is_plain_name(name) && !rest.is_empty())
            .ok_or_else(|| {
                invalid_root(format!("the mount `{setting}` is not NAME=ROOT[:ro][:tenant=NAME]"))
            })?;
        let (location, AccessGrant { writable, tenants }) = AccessGrant::split_off(rest);
        Ok(Self { writable, tenants, ..Self::open(name, location)? })
    }

    /// A view of this root that starts at `base` and hides the `forbidden` addresses.
    fn view(&self, base: String, forbidden: &[String]) -> Arc<Self> {
        let key = |address: &String| {
            let rest = address.strip_prefix(self.store.address())?.strip_prefix('/')?;
            path::strip_folder(rest, &base).map(|_| rest.to_lowercase())
        };
        let hidden = forbidden.iter().filter_map(key).collect();
        Arc::new(Self { base, hidden, ..self.clone() })
    }

    fn with_meter(&self, meter: &Arc<dyn ResourceMeter>) -> Self {
        Self { store: Arc::clone(&self.store).with_meter(meter), ..self.clone() }
    }

    fn is_hidden(&self, key: &str) -> bool {
        let key = key.to_lowercase();
        self.hidden.iter().any(|hidden| path::strip_folder(&key, hidden).is_some())
    }
}

impl Roots {
    /// Opens a view of everything but wisk's own folders.
    pub fn open(config: &RootsConfig) -> Result<Self, Fault> {
        let mut all = vec![StorageRoot::open("", &config.root)?];
        for setting in &config.mounts {
            let mount = StorageRoot::from_mount_setting(setting)?;
            if all.iter().any(|other| other.name == mount.name) {
                return Err(invalid_root(format!("two mounts are named `{}`", mount.name)));
            }
            all.push(mount);
        }
        let mut private = Vec::new();
        for folder in &config.private {
            let address = store::canonical_address(folder).at(&folder.to_string_lossy())?;
            if all.iter().any(|root| root.store.address() == address) {
                let message =
                    format!("`{address}` holds wisk's own state, so it cannot be a data root");
                return Err(invalid_root(message));
            }
            private.push(address);
        }
        private.extend(all.iter().map(|root| format!("{}/{STAGING_FOLDER}", root.store.address())));
        let visible = all.iter().map(|root| root.view(String::new(), &private)).collect();
        Ok(Self {
            all: all.into(),
            visible,
            connections: Arc::new([]),
            private: private.into(),
            durable: false,
            clock: Arc::new(SystemClock),
        })
    }

    pub fn with_connections(self, connections: Vec<Connection>) -> Result<Self, Fault> {
        for (index, Connection { name, .. }) in connections.iter().enumerate() {
            if connections[..index].iter().any(|other| other.name == *name) {
                return Err(database::invalid(format!("two connections are named `{name}`")));
            }
        }
        Ok(Self { connections: connections.into(), ..self })
    }

    /// Finds a connection by name. Another tenant's connection is reported as missing.
    pub(crate) fn connection(&self, name: &str) -> Result<&Connection> {
        self.connections.iter().find(|connection| connection.name == name).ok_or_else(|| {
            let names: Vec<_> = self.connections.iter().map(|it| &it.name).collect();
            database::invalid(format!(
                "there is no connection `{name}` among {names:?}; \
                 one is named with `--connection NAME=URL`, and granted with `:tenant=NAME`"
            ))
        })
    }

    /// What one tenant may reach: the mounts and connections that name it, and its own folder of
    /// the data root. For `default` that is the root itself, without the other tenants' folders.
    pub fn for_tenant(&self, tenant: &str) -> Result<Self, Fault> {
        if !path::is_plain_name(tenant) {
            return Err(invalid_root(format!("{tenant:?} cannot name a tenant's folder")));
        }
        let data = &self.all[0];
        let mut forbidden = self.private.to_vec();
        forbidden.push(format!("{}/{TENANTS_FOLDER}", data.store.address()));
        let base = if tenant == DEFAULT_TENANT {
            String::new()
        } else {
            path::join(TENANTS_FOLDER, tenant)
        };
        let mounts = self.all[1..]
            .iter()
            .filter(|mount| grant::includes_tenant(&mount.tenants, tenant))
            .map(|mount| mount.view(String::new(), &forbidden));
        let visible = std::iter::once(data.view(base, &forbidden)).chain(mounts).collect();
        let is_granted = |it: &&Connection| grant::includes_tenant(&it.grant.tenants, tenant);
        let connections = self.connections.iter().filter(is_granted).cloned().collect();
        Ok(Self { visible, connections, durable: true, ..self.clone() })
    }

    /// The same view, but its slow requests are abandoned once the sandbox must stop.
    pub(crate) fn with_meter(&self, meter: &Arc<dyn ResourceMeter>) -> Self {
        let visible = self.visible.iter().map(|root| Arc::new(root.with_meter(meter))).collect();
        Self { visible, ..self.clone() }
    }

    /// The same view, but reporting every `stat` and listing to `observer`.
    pub(crate) fn with_observer(&self, observer: Arc<dyn ListingObserver>) -> Self {
        let observe = |root: &Arc<StorageRoot>| {
            Arc::new(StorageRoot {
                observer: Some(Arc::clone(&observer)),
                ..StorageRoot::clone(root)
            })
        };
        Self { visible: self.visible.iter().map(observe).collect(), ..self.clone() }
    }

    /// These roots with another store in the data root's place.
    #[cfg(test)]
    pub(crate) fn with_store(&self, store: Arc<dyn FileStore>) -> Self {
        let root = StorageRoot { store, ..StorageRoot::clone(&self.visible[0]) };
        Self { all: [root.clone()].into(), visible: [Arc::new(root)].into(), ..self.clone() }
    }

    /// Checks a user's path and finds its root and key. Every user's path reaches a store through
    /// here.
    pub(crate) fn resolve_path(&self, path: &str) -> Result<ResolvedPath> {
        let path = path::normalize(path)?;
        let mut roots = self.visible.iter().rev();
        let found = roots.find_map(|root| Some((root, path::strip_folder(&path, &root.name)?)));
        let (root, rest) = found.unwrap_or((&self.visible[0], &path));
        let key = path::join(&root.base, rest);
        let forbidden =
            |reason| Err(Fault::new(FaultCode::Forbidden, format!("`{path}` {reason}")));
        if root.is_hidden(&key) {
            return forbidden("is one of wisk's own folders, or lies in one");
        }
        let key = root.store.follow_links(&key).at(&path)?;
        if root.is_hidden(&key) || path::strip_folder(&key, &root.base).is_none() {
            return forbidden("is a link that leads out of the data root");
        }
        Ok(ResolvedPath { root: Arc::clone(root), path, key })
    }

    /// Resolves a path, and checks that it may be written, or replaced or removed with all its
    /// contents.
    pub(crate) fn resolve_writable_path(&self, path: &str) -> Result<ResolvedPath> {
        let resolved = self.resolve_path(path)?;
        let (root, key) = (&resolved.root, resolved.key.to_lowercase());
        let reason = if !root.writable {
            format!("lies in the read-only mount `{}`", root.name)
        } else if resolved.key == root.base {
            "is a root itself; name something in it".to_owned()
        } else if root.hidden.iter().any(|hidden| path::strip_folder(hidden, &key).is_some()) {
            "holds one of wisk's own folders".to_owned()
        } else {
            return Ok(resolved);
        };
        Err(Fault::new(FaultCode::Forbidden, format!("`{path}` {reason}")))
    }

    /// What a folder holds, sorted by name. Links are not yet followed, and mounts are left out.
    pub(crate) fn children(&self, folder: &ResolvedPath) -> Result<Vec<(String, FileStat)>> {
        let mut children = folder.root.store.list(&folder.key).at(&folder.path)?;
        children.retain(|(name, _)| {
            let shadowed = folder.path.is_empty() && self.mount_names().any(|mount| mount == name);
            !shadowed && !folder.root.is_hidden(&path::join(&folder.key, name))
        });
        children.sort_unstable_by(|left, right| left.0.cmp(&right.0));
        if let Some(observer) = &folder.root.observer {
            observer.on_listing(folder, &children);
        }
        Ok(children)
    }

    /// Resolves one of [`Self::children`], following it if it is a link.
    pub(crate) fn resolve_child(
        &self,
        folder: &ResolvedPath,
        name: &str,
        stat: FileStat,
    ) -> Result<(ResolvedPath, FileStat)> {
        let child = folder.join(name);
        if stat.kind == FileType::Other {
            let resolved = self.resolve_path(&child.path)?;
            let stat = resolved.stat_existing()?;
            return Ok((resolved, stat));
        }
        Ok((child, stat))
    }

    pub(crate) fn mount_names(&self) -> impl Iterator<Item = &str> {
        self.visible[1..].iter().map(|mount| mount.name.as_str())
    }
}

impl ResolvedPath {
    pub fn with_meter(&self, meter: &Arc<dyn ResourceMeter>) -> Self {
        Self { root: Arc::new(self.root.with_meter(meter)), ..self.clone() }
    }

    /// The path `inner` inside this folder. Links are not followed.
    pub fn join(&self, inner: &str) -> Self {
        let (path, key) = (path::join(&self.path, inner), path::join(&self.key, inner));
        Self { root: Arc::clone(&self.root), path, key }
    }

    /// A file or a folder, if anything is there.
    pub fn stat(&self) -> Result<Option<FileStat>> {
        // A tenant's folder is created only with its first file, but must always appear to exist.
        if self.key == self.root.base {
            return Ok(Some(FileStat::FOLDER));
        }
        let stat = self.root.store.stat(&self.key).at(&self.path)?;
        if let Some(observer) = &self.root.observer {
            observer.on_stat(self, stat.as_ref());
        }
        match stat {
            Some(FileStat { kind: FileType::Other, .. }) => {
                let message = format!("`{}` is neither a file nor a folder", self.path);
                Err(Fault::new(FaultCode::PathConflict, message))
            }
            stat => Ok(stat),
        }
    }

    pub fn stat_existing(&self) -> Result<FileStat> {
        self.stat()?.ok_or(std::io::ErrorKind::NotFound.into()).at(&self.path)
    }

    /// The key of the nearest folder above this place that exists. A file there is an error.
    pub fn nearest_existing_parent(&self) -> Result<&str> {
        let mut key = path::split(&self.key).0;
        loop {
            match self.root.store.stat(key).at(&self.path)? {
                None if !key.is_empty() => key = path::split(key).0,
                Some(stat) if stat.kind != FileType::Folder => {
                    let message = format!(
                        "`{}` would lie in `{}`, which is a file",
                        self.path,
                        path::split(key).1
                    );
                    return Err(Fault::new(FaultCode::PathConflict, message));
                }
                _ => return Ok(key),
            }
        }
    }
}
