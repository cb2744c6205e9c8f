use serde::{Deserialize, Serialize};
use utoipa::ToSchema;
use wisk_engine::Fault;

/// A stable code for programs, and a message that names the cause.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Problem {
    pub code: String,
    pub message: String,
}

impl From<Fault> for Problem {
    fn from(fault: Fault) -> Self {
        Self { code: fault.code.to_string(), message: fault.message }
    }
}

/// The body of every answer with a status of 400 or more.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct ErrorBody {
    pub error: Problem,
}
