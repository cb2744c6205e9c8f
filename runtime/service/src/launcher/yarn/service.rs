//! The operator's settings for the YARN service.

use std::path::PathBuf;

use url::Url;
use wisk_data::hadoop::Keytab;

pub struct YarnService {
    /// The web address of each ResourceManager.
    pub urls: Vec<Url>,
    pub name: String,
    pub queue: Option<String>,
    /// Whose service it is. The default is the principal's first part, or the process's user.
    pub user: Option<String>,
    pub keytab: Option<Keytab>,
    /// This and `memory_mb` are for each worker.
    pub vcores: u32,
    pub memory_mb: u32,
    /// Local files for each worker's folder.
    pub files: Vec<PathBuf>,
    /// The service's `yarn.service.*` settings.
    pub properties: Vec<(String, String)>,
}
