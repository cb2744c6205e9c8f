//! The data root, its mounts, the connections, and what of them each tenant may reach.

use std::path::PathBuf;
use std::sync::Arc;

use wisk_abi::{Fault, FaultCode};

use crate::clock::{Clock, SystemClock};
use crate::commit::Observations;
use crate::database::{self, Connection};
use crate::error::{AtPath, Result};
use crate::grant::{self, DEFAULT_TENANT, Grant};
use crate::store::{self, Kind, Stat, Store};
use crate::{Meter, path};

/// At the top of every store: what has been written and not yet published.
pub(crate) const STAGING: &str = ".wisk-staging";
/// At the top of the data root: a folder for each tenant but the default one.
pub(crate) const TENANTS: &str = "_tenants";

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
    /// As configured, whoever may see them. The data root is first.
    pub(crate) all: Arc<[Root]>,
    /// What is in reach. The data root is first.
    visible: Arc<[Arc<Root>]>,
    /// Those that are in reach.
    connections: Arc<[Connection]>,
    /// The addresses of wisk's own folders.
    private: Arc<[String]>,
    /// Whether writes must survive a power cut, as they must once a database records them.
    pub(crate) durable: bool,
    pub(crate) clock: Arc<dyn Clock>,
}

#[derive(Clone)]
pub(crate) struct Root {
    /// The first segment of its paths. Empty for the data root.
    pub name: String,
    pub store: Arc<dyn Store>,
    pub writable: bool,
    tenants: Vec<String>,
    /// The key of the folder that paths start from.
    base: String,
    /// Keys that are out of reach, in lower case, because some file systems ignore case.
    hidden: Vec<String>,
    /// Where to note what is seen through this view.
    observations: Option<Arc<Observations>>,
}

/// A path that is in reach. It need not exist.
#[derive(Clone)]
pub(crate) struct Place {
    pub root: Arc<Root>,
    /// As the user knows it.
    pub path: String,
    /// With every link followed.
    pub key: String,
}

fn invalid_root(message: String) -> Fault {
    Fault::new(FaultCode::InvalidRoot, message)
}

impl Root {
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
            observations: None,
        })
    }

    fn mount(setting: &str) -> Result<Self> {
        let (name, rest) = setting
            .split_once('=')
            .filter(|(name, rest)| path::is_plain_name(name) && !rest.is_empty())
            .ok_or_else(|| {
                invalid_root(format!("the mount `{setting}` is not NAME=ROOT[:ro][:tenant=NAME]"))
            })?;
        let (location, Grant { writable, tenants }) = Grant::split_off(rest);
        Ok(Self { writable, tenants, ..Self::open(name, location)? })
    }

    /// This root from `base` on, without those of the `forbidden` addresses that lie there.
    fn view(&self, base: String, forbidden: &[String]) -> Arc<Self> {
        let key = |address: &String| {
            let rest = address.strip_prefix(self.store.address())?.strip_prefix('/')?;
            path::below(rest, &base).map(|_| rest.to_lowercase())
        };
        let hidden = forbidden.iter().filter_map(key).collect();
        Arc::new(Self { base, hidden, ..self.clone() })
    }

    fn watched(&self, meter: &Arc<dyn Meter>) -> Self {
        Self { store: Arc::clone(&self.store).watched(meter), ..self.clone() }
    }

    fn hides(&self, key: &str) -> bool {
        let key = key.to_lowercase();
        self.hidden.iter().any(|hidden| path::below(&key, hidden).is_some())
    }
}

impl Roots {
    /// Gives a view of everything but wisk's own folders.
    pub fn open(config: &RootsConfig) -> Result<Self, Fault> {
        let mut all = vec![Root::open("", &config.root)?];
        for setting in &config.mounts {
            let mount = Root::mount(setting)?;
            if all.iter().any(|other| other.name == mount.name) {
                return Err(invalid_root(format!("two mounts are named `{}`", mount.name)));
            }
            all.push(mount);
        }
        let mut private = Vec::new();
        for folder in &config.private {
            let address = store::real_address(folder).at(&folder.to_string_lossy())?;
            if all.iter().any(|root| root.store.address() == address) {
                let message =
                    format!("`{address}` holds wisk's own state, so it cannot be a data root");
                return Err(invalid_root(message));
            }
            private.push(address);
        }
        private.extend(all.iter().map(|root| format!("{}/{STAGING}", root.store.address())));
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

    /// Another tenant's connection is as good as absent.
    pub(crate) fn connection(&self, name: &str) -> Result<&Connection> {
        self.connections.iter().find(|connection| connection.name == name).ok_or_else(|| {
            let names: Vec<_> = self.connections.iter().map(|it| &it.name).collect();
            database::invalid(format!(
                "there is no connection `{name}` among {names:?}; \
                 one is named with `--connection NAME=URL`, and granted with `:tenant=NAME`"
            ))
        })
    }

    /// What one tenant may reach: the mounts and connections that name it, and its own folder of the
    /// data root. For `default` that is the root itself, without the other tenants' folders.
    pub fn for_tenant(&self, tenant: &str) -> Result<Self, Fault> {
        if !path::is_plain_name(tenant) {
            return Err(invalid_root(format!("{tenant:?} cannot name a tenant's folder")));
        }
        let data = &self.all[0];
        let mut forbidden = self.private.to_vec();
        forbidden.push(format!("{}/{TENANTS}", data.store.address()));
        let base =
            if tenant == DEFAULT_TENANT { String::new() } else { path::join(TENANTS, tenant) };
        let mounts = self.all[1..]
            .iter()
            .filter(|mount| grant::includes(&mount.tenants, tenant))
            .map(|mount| mount.view(String::new(), &forbidden));
        let visible = std::iter::once(data.view(base, &forbidden)).chain(mounts).collect();
        let is_granted = |it: &&Connection| grant::includes(&it.grant.tenants, tenant);
        let connections = self.connections.iter().filter(is_granted).cloned().collect();
        Ok(Self { visible, connections, durable: true, ..self.clone() })
    }

    /// The same view, giving up on slow requests once the sandbox must stop.
    pub(crate) fn watched(&self, meter: &Arc<dyn Meter>) -> Self {
        let visible = self.visible.iter().map(|root| Arc::new(root.watched(meter))).collect();
        Self { visible, ..self.clone() }
    }

    /// The same view, noting all that is seen through it.
    pub(crate) fn observed(&self, observations: &Arc<Observations>) -> Self {
        let observe = |root: &Arc<Root>| {
            Arc::new(Root { observations: Some(Arc::clone(observations)), ..Root::clone(root) })
        };
        Self { visible: self.visible.iter().map(observe).collect(), ..self.clone() }
    }

    /// These roots with another store in the data root's place.
    #[cfg(test)]
    pub(crate) fn with_store(&self, store: Arc<dyn Store>) -> Self {
        let root = Root { store, ..Root::clone(&self.visible[0]) };
        Self { all: [root.clone()].into(), visible: [Arc::new(root)].into(), ..self.clone() }
    }

    /// The one way from a user's path to a store.
    pub(crate) fn place(&self, path: &str) -> Result<Place> {
        let path = path::normalize(path)?;
        let mut roots = self.visible.iter().rev();
        let found = roots.find_map(|root| Some((root, path::below(&path, &root.name)?)));
        let (root, rest) = found.unwrap_or((&self.visible[0], &path));
        let key = path::join(&root.base, rest);
        let forbidden =
            |reason| Err(Fault::new(FaultCode::Forbidden, format!("`{path}` {reason}")));
        if root.hides(&key) {
            return forbidden("is one of wisk's own folders, or lies in one");
        }
        let key = root.store.resolve(&key).at(&path)?;
        if root.hides(&key) || path::below(&key, &root.base).is_none() {
            return forbidden("is a link that leads out of the data root");
        }
        Ok(Place { root: Arc::clone(root), path, key })
    }

    /// A place that may be written, replaced or removed with all that it holds.
    pub(crate) fn writable_place(&self, path: &str) -> Result<Place> {
        let place = self.place(path)?;
        let (root, key) = (&place.root, place.key.to_lowercase());
        let reason = if !root.writable {
            format!("lies in the read-only mount `{}`", root.name)
        } else if place.key == root.base {
            "is a root itself; name something in it".to_owned()
        } else if root.hidden.iter().any(|hidden| path::below(hidden, &key).is_some()) {
            "holds one of wisk's own folders".to_owned()
        } else {
            return Ok(place);
        };
        Err(Fault::new(FaultCode::Forbidden, format!("`{path}` {reason}")))
    }

    /// What a folder holds, sorted by name. Links are not yet followed, and mounts are left out.
    pub(crate) fn children(&self, folder: &Place) -> Result<Vec<(String, Stat)>> {
        let mut children = folder.root.store.list(&folder.key).at(&folder.path)?;
        children.retain(|(name, _)| {
            let shadowed = folder.path.is_empty() && self.mount_names().any(|mount| mount == name);
            !shadowed && !folder.root.hides(&path::join(&folder.key, name))
        });
        children.sort_unstable_by(|left, right| left.0.cmp(&right.0));
        if let Some(observations) = &folder.root.observations {
            observations.note_listing(folder, &children);
        }
        Ok(children)
    }

    /// Where one of [`Self::children`] leads, and what is there.
    pub(crate) fn follow(&self, folder: &Place, name: &str, stat: Stat) -> Result<(Place, Stat)> {
        let child = folder.join(name);
        if stat.kind == Kind::Other {
            let place = self.place(&child.path)?;
            let stat = place.existing()?;
            return Ok((place, stat));
        }
        Ok((child, stat))
    }

    pub(crate) fn mount_names(&self) -> impl Iterator<Item = &str> {
        self.visible[1..].iter().map(|mount| mount.name.as_str())
    }
}

impl Place {
    pub fn watched(&self, meter: &Arc<dyn Meter>) -> Self {
        Self { root: Arc::new(self.root.watched(meter)), ..self.clone() }
    }

    /// What lies at `inner` in this folder, with no link followed.
    pub fn join(&self, inner: &str) -> Self {
        let (path, key) = (path::join(&self.path, inner), path::join(&self.key, inner));
        Self { root: Arc::clone(&self.root), path, key }
    }

    /// A file or a folder, if anything is there.
    pub fn stat(&self) -> Result<Option<Stat>> {
        // A tenant's folder is made by its first file.
        if self.key == self.root.base {
            return Ok(Some(Stat::FOLDER));
        }
        let stat = self.root.store.stat(&self.key).at(&self.path)?;
        if let Some(observations) = &self.root.observations {
            observations.note_stat(self, stat.as_ref());
        }
        match stat {
            Some(Stat { kind: Kind::Other, .. }) => {
                let message = format!("`{}` is neither a file nor a folder", self.path);
                Err(Fault::new(FaultCode::PathConflict, message))
            }
            stat => Ok(stat),
        }
    }

    pub fn existing(&self) -> Result<Stat> {
        self.stat()?.ok_or(std::io::ErrorKind::NotFound.into()).at(&self.path)
    }

    /// The key of the nearest folder above this place that exists. A file there is an error.
    pub fn existing_parent(&self) -> Result<&str> {
        let mut key = path::split(&self.key).0;
        loop {
            match self.root.store.stat(key).at(&self.path)? {
                None if !key.is_empty() => key = path::split(key).0,
                Some(stat) if stat.kind != Kind::Folder => {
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
