//! Chooses the kind of store from a location.

use std::sync::Arc;

use super::FileStore;
use super::directory::DirectoryStore;

/// Opens a directory or a URL.
pub(crate) fn open(location: &str) -> Result<Arc<dyn FileStore>, String> {
    match location.split_once("://") {
        None => Ok(Arc::new(DirectoryStore::open(location).map_err(|e| e.to_string())?)),
        #[cfg(feature = "s3")]
        Some(("s3", rest)) => Ok(Arc::new(super::bucket::BucketStore::open("s3", rest)?)),
        #[cfg(feature = "gcs-and-azure")]
        Some((scheme @ ("gs" | "az"), rest)) => {
            Ok(Arc::new(super::bucket::BucketStore::open(scheme, rest)?))
        }
        #[cfg(not(feature = "s3"))]
        Some(("s3", _)) => Err(crate::error::needs_feature("s3").message),
        #[cfg(feature = "hdfs")]
        Some(("hdfs", rest)) => Ok(Arc::new(super::hdfs::HdfsStore::open(rest)?)),
        Some(_) => {
            Err("it must be a directory, or an s3://, gs://, az:// or hdfs:// URL".to_owned())
        }
    }
}
