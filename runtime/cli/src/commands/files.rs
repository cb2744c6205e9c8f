//! `wisk files`. Everything streams, so a file's size does not matter.

use std::fs::{self, Permissions};
use std::io::{self, IsTerminal, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, anyhow, bail, ensure};
use chrono::{DateTime, Utc};
use futures::TryStreamExt;
use reqwest::header::{CONTENT_LENGTH, CONTENT_TYPE};
use reqwest::{Body, Method, RequestBuilder, Response};
use serde::{Deserialize, Serialize};
use tokio::io::AsyncRead;
use tokio_util::io::ReaderStream;

use crate::client::{ApiClient, ClientFlags};
use crate::error::UsageError;
use crate::progress::transfer_bar;
use crate::runtime::{self, StopSignals};
use crate::{table, terminal, units};

const EXAMPLES: &str = "\
Examples:
  wisk files put books/ texts          upload a folder
  zcat log.gz | wisk files put - log   upload standard input
  wisk files get out/part-00000        print a file
  wisk files get out results           download a folder";

/// Move files in and out of a cluster's data root
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    #[command(subcommand)]
    action: FilesCommand,
    #[command(flatten)]
    client: ClientFlags,
}

#[derive(clap::Subcommand)]
enum FilesCommand {
    /// Upload a file or a folder, replacing files of the same name
    Put {
        /// A file, a folder, or - for standard input
        local: PathBuf,
        /// The destination; a path that ends in / is a folder to put it in [default: the local
        /// name]
        path: Option<String>,
    },
    /// Download a file or a folder
    Get {
        path: String,
        /// The destination: a new name, an existing folder to put it in, or - for standard output
        #[arg(default_value = "-")]
        local: PathBuf,
    },
    /// List a folder
    Ls {
        /// [default: the data root]
        path: Option<String>,
        /// Prints the list as the API gives it
        #[arg(long)]
        json: bool,
    },
    /// Delete files
    Rm {
        #[arg(required = true)]
        paths: Vec<String>,
        /// Also deletes a folder with all that is in it
        #[arg(long, short)]
        recursive: bool,
    },
}

#[derive(Serialize, Deserialize)]
struct RemoteListing {
    files: Vec<RemoteFile>,
}

#[derive(Serialize, Deserialize)]
struct RemoteFile {
    name: String,
    path: String,
    kind: RemoteFileKind,
    size: Option<u64>,
    modified: Option<DateTime<Utc>>,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum RemoteFileKind {
    File,
    Folder,
    /// A kind that a later release of the API has added. `--json` passes it on.
    #[serde(untagged)]
    Other(String),
}

pub fn run(args: Args) -> anyhow::Result<()> {
    let files = FilesClient(args.client.connect()?);
    runtime::block_on(async {
        // Signals are caught, so that a half-downloaded file is removed.
        let mut signals = StopSignals::listen()?;
        tokio::select! {
            done = files.perform(args.action) => done,
            () = signals.next() => bail!("interrupted"),
        }
    })
}

struct FilesClient(ApiClient);

impl FilesClient {
    async fn perform(&self, action: FilesCommand) -> anyhow::Result<()> {
        match action {
            FilesCommand::Put { local, path } => {
                let path = match path.unwrap_or_default() {
                    path if path.is_empty() || path.ends_with('/') => path + &base_name(&local)?,
                    path => path,
                };
                self.put(&local, &path).await
            }
            FilesCommand::Get { path, local } if local == Path::new("-") => self.print(&path).await,
            FilesCommand::Get { path, mut local } => {
                if local.is_dir() || local.to_string_lossy().ends_with('/') {
                    local.extend(Path::new(&path).file_name());
                }
                self.get(&path, &local).await
            }
            FilesCommand::Ls { path, json } => self.list(&path.unwrap_or_default(), json).await,
            FilesCommand::Rm { paths, recursive } => {
                for path in paths {
                    let request = self.request(Method::DELETE, &path)?;
                    self.0.bytes(request.query(&[("recursive", recursive)])).await?;
                }
                Ok(())
            }
        }
    }

    fn request(&self, method: Method, path: &str) -> anyhow::Result<RequestBuilder> {
        // A URL cannot carry `..`: it would silently name another file.
        ensure!(
            !path.starts_with('/') && !path.split('/').any(|part| part == ".."),
            "`{path}` leaves the data root: a path is relative to it, and has no `..`"
        );
        Ok(self.0.request(method, format!("files/{path}").trim_end_matches('/')))
    }

    async fn put(&self, local: &Path, path: &str) -> anyhow::Result<()> {
        let cannot_read = || format!("cannot read {}", local.display());
        if local == Path::new("-") {
            return self.upload(tokio::io::stdin(), None, path).await;
        }
        let metadata = fs::metadata(local).with_context(cannot_read)?;
        if metadata.is_dir() {
            for entry in fs::read_dir(local).with_context(cannot_read)? {
                let inner = entry.with_context(cannot_read)?.path();
                Box::pin(self.put(&inner, &format!("{path}/{}", base_name(&inner)?))).await?;
            }
            return Ok(());
        }
        let size = metadata.is_file().then_some(metadata.len());
        let upload = async || {
            let file = tokio::fs::File::open(local).await.with_context(cannot_read)?;
            self.upload(file, size, path).await
        };
        // A pipe cannot be read a second time.
        if metadata.is_file() {
            self.0.retry_while_unreachable(upload).await
        } else {
            upload().await
        }
    }

    async fn upload(
        &self,
        source: impl AsyncRead + Send + 'static,
        size: Option<u64>,
        path: &str,
    ) -> anyhow::Result<()> {
        let bar = transfer_bar(path, size);
        let chunks = ReaderStream::with_capacity(source, 1 << 18)
            .inspect_ok(move |chunk| bar.inc(chunk.len() as u64));
        let mut request = self.request(Method::PUT, path)?.body(Body::wrap_stream(chunks));
        if let Some(size) = size {
            request = request.header(CONTENT_LENGTH, size);
        }
        self.0.send(request).await.map(drop)
    }

    async fn open(&self, path: &str) -> anyhow::Result<FileOrFolder> {
        let response = self.0.send(self.request(Method::GET, path)?).await?;
        // Files are always served as plain bytes, whatever they hold.
        if response.headers().get(CONTENT_TYPE).is_none_or(|kind| kind != "application/json") {
            return Ok(FileOrFolder::File(response));
        }
        Ok(FileOrFolder::Folder(serde_json::from_slice(&self.0.read(response).await?)?))
    }

    async fn print(&self, path: &str) -> anyhow::Result<()> {
        let FileOrFolder::File(mut file) =
            self.0.retry_while_unreachable(async || self.open(path).await).await?
        else {
            bail!(UsageError(format!("`{path}` is a folder; say where to download it to")));
        };
        let to_terminal = io::stdout().is_terminal();
        while let Some(chunk) = self.0.chunk(&mut file).await? {
            terminal::write_stdout(|out| match to_terminal {
                true => write!(
                    out,
                    "{}",
                    terminal::escape_text(&String::from_utf8_lossy(chunk.as_ref()))
                ),
                false => out.write_all(chunk.as_ref()),
            })?;
        }
        Ok(())
    }

    async fn get(&self, path: &str, local: &Path) -> anyhow::Result<()> {
        let attempt = async || match self.open(path).await? {
            FileOrFolder::File(file) => self.download(file, path, local).await.map(|()| Vec::new()),
            FileOrFolder::Folder(listing) => {
                fs::create_dir_all(local).with_context(|| cannot_write(local))?;
                Ok(listing.files)
            }
        };
        for RemoteFile { name, path, .. } in self.0.retry_while_unreachable(attempt).await? {
            let is_plain = Path::new(&name).file_name() == Some(name.as_ref());
            ensure!(is_plain, "`{path}` has a name that cannot be a local file's");
            Box::pin(self.get(&path, &local.join(name))).await?;
        }
        Ok(())
    }

    /// An existing local file is replaced only once the download is complete.
    async fn download(&self, mut file: Response, path: &str, local: &Path) -> anyhow::Result<()> {
        ensure!(
            !local.exists() || local.is_file(),
            "{} is in the way, and is not a file; to write to a pipe, leave the name out",
            local.display()
        );
        let folder = local.parent().unwrap_or(local);
        fs::create_dir_all(folder).with_context(|| cannot_write(local))?;
        let mut partial = tempfile::Builder::new()
            .permissions(Permissions::from_mode(0o666))
            .tempfile_in(folder)
            .with_context(|| cannot_write(local))?;
        let bar = transfer_bar(path, file.content_length());
        while let Some(chunk) = self.0.chunk(&mut file).await? {
            partial.write_all(chunk.as_ref()).with_context(|| cannot_write(local))?;
            bar.inc(chunk.as_ref().len() as u64);
        }
        partial.persist(local).map(drop).with_context(|| cannot_write(local))
    }

    async fn list(&self, path: &str, json: bool) -> anyhow::Result<()> {
        let listing = match self.0.retry_while_unreachable(async || self.open(path).await).await? {
            FileOrFolder::Folder(listing) => listing,
            FileOrFolder::File(file) => RemoteListing {
                files: vec![RemoteFile {
                    name: base_name(path.as_ref())?,
                    path: path.to_owned(),
                    kind: RemoteFileKind::File,
                    size: file.content_length(),
                    modified: None,
                }],
            },
        };
        if json {
            return terminal::print_json(&listing);
        }
        let rows = listing.files.into_iter().map(|entry| match entry.kind {
            RemoteFileKind::Folder => vec![entry.name + "/", String::new(), String::new()],
            _ => vec![
                entry.name,
                entry.size.map(units::bytes).unwrap_or_default(),
                entry.modified.map(units::timestamp).unwrap_or_default(),
            ],
        });
        table::print(&["NAME", "SIZE", "MODIFIED"], rows)
    }
}

enum FileOrFolder {
    File(Response),
    Folder(RemoteListing),
}

fn base_name(local: &Path) -> anyhow::Result<String> {
    let name = local.file_name().filter(|name| *name != "-").and_then(|name| name.to_str());
    name.map(str::to_owned).ok_or_else(|| {
        anyhow!(UsageError(format!(
            "`{}` has no name that a cluster can use; give one",
            local.display()
        )))
    })
}

fn cannot_write(local: &Path) -> String {
    format!("cannot write {}", local.display())
}
