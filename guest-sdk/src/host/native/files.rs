//! The in-process host's access to files, which uses the same code as the runtime.

use wisk_abi::Fault;
use wisk_abi::data::DataRequest;
use wisk_data::{DataResponse, Delegate, NativeDataAccess};

#[derive(Default)]
pub(crate) struct FileAccess {
    /// The current directory, if none was set before the first request.
    root: Option<OpenRoot>,
    /// The number of the running task. Absent in the driver.
    task: Option<u64>,
    tasks: u64,
}

struct OpenRoot {
    location: String,
    access: NativeDataAccess,
    /// Started by the first request that needs it.
    delegate: Option<Delegate>,
}

impl OpenRoot {
    fn open(location: &str) -> Result<Self, Fault> {
        let access = NativeDataAccess::open(location)?;
        // The job may have changed its current directory by the time that the delegate starts.
        let absolute = std::fs::canonicalize(location).ok();
        let location = absolute.as_deref().and_then(|it| it.to_str()).unwrap_or(location);
        Ok(Self { location: location.to_owned(), access, delegate: None })
    }
}

impl FileAccess {
    pub fn set_root(&mut self, root: &str) -> Result<(), Fault> {
        self.root = Some(OpenRoot::open(root)?);
        Ok(())
    }

    pub(super) fn start_task(&mut self) {
        self.tasks += 1;
        self.task = Some(self.tasks);
    }

    pub(super) fn end_task(&mut self) {
        self.task = None;
    }

    pub(super) fn handle(
        &mut self,
        request: DataRequest,
        body: &[u8],
    ) -> Result<DataResponse, Fault> {
        let root = match &mut self.root {
            Some(root) => root,
            none => none.insert(OpenRoot::open(".")?),
        };
        if !Delegate::is_needed_for(&request) {
            return root.access.handle(self.task, request, body);
        }
        let delegate = match &mut root.delegate {
            Some(delegate) => delegate,
            none => none.insert(Delegate::start(&root.location)?),
        };
        delegate.handle(self.task, request, body)
    }
}
