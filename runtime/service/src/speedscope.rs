//! A job's profile in speedscope's file format, which the API serves and the CLI saves.
//!
//! speedscope ignores the two fields that wisk adds: a frame's `origin` and a profile's `stage`.

use std::collections::{BTreeMap, HashMap};

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;
use wisk_engine::{StackTime, is_library_function};

const SCHEMA: &str = "https://www.speedscope.app/file-format-schema.json";

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct ProfileFile {
    #[serde(rename = "$schema")]
    schema: String,
    name: String,
    pub shared: SharedFrames,
    /// One for each stage that has a sample, in order.
    pub profiles: Vec<StageProfile>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct SharedFrames {
    pub frames: Vec<Frame>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Frame {
    pub name: String,
    pub origin: FrameOrigin,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum FrameOrigin {
    /// The job's own crate, or one that it depends on.
    Job,
    /// Rust's standard library, or wisk's SDK.
    Library,
    /// Outside the sandbox.
    Host,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct StageProfile {
    /// Always `sampled`.
    r#type: String,
    name: String,
    pub stage: u32,
    /// Always `microseconds`.
    unit: String,
    start_value: u64,
    /// The sum of the weights.
    pub end_value: u64,
    /// Each stack as indices into the frames, the outermost call first.
    pub samples: Vec<Vec<usize>>,
    /// The time in each stack.
    pub weights: Vec<u64>,
}

impl ProfileFile {
    pub fn new(name: String, stacks: impl IntoIterator<Item = StackTime>) -> Self {
        let (mut frames, mut indices, mut stages) = (Vec::new(), HashMap::new(), BTreeMap::new());
        let mut index_of = |name: String| {
            *indices.entry(name).or_insert_with_key(|name| {
                frames.push(Frame::new(name));
                frames.len() - 1
            })
        };
        for StackTime { stage, frames, micros, .. } in stacks {
            let profile = stages.entry(stage).or_insert_with(|| StageProfile::new(stage));
            profile.samples.push(frames.into_iter().map(&mut index_of).collect());
            profile.weights.push(micros);
            profile.end_value = profile.end_value.saturating_add(micros);
        }
        let profiles = stages.into_values().collect();
        Self { schema: SCHEMA.to_owned(), name, shared: SharedFrames { frames }, profiles }
    }
}

impl Frame {
    fn new(name: &str) -> Self {
        let origin = if name.starts_with('[') {
            FrameOrigin::Host
        } else if is_library_function(name) {
            FrameOrigin::Library
        } else {
            FrameOrigin::Job
        };
        Self { name: name.to_owned(), origin }
    }
}

impl StageProfile {
    fn new(stage: u32) -> Self {
        Self {
            r#type: "sampled".to_owned(),
            name: format!("stage {stage}"),
            stage,
            unit: "microseconds".to_owned(),
            start_value: 0,
            end_value: 0,
            samples: Vec::new(),
            weights: Vec::new(),
        }
    }
}
