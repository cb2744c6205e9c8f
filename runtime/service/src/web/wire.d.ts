// The API's JSON, as far as the page reads it. The source of truth is ../wire.rs.

export type JobState = "queued" | "running" | "succeeded" | "failed" | "cancelled";
export type RunState = "pending" | "running" | "succeeded" | "failed" | "cancelled" | "skipped" | "lost";

export interface Problem {
  code: string;
  message: string;
}

export interface Job {
  id: number;
  state: JobState;
  attempt: number;
  max_attempts: number;
  uncounted_attempts: number;
  replayed_actions: number;
  earlier_attempts: { attempt: number; worker: string; replayed_actions: number; outcome: "lost" | "handed_back" }[];
  worker: string | null;
  error: Problem | null;
  progress: { tasks_done: number; tasks_total: number };
  waiting: string | null;
  cancel_requested: boolean;
  tenant: string;
  name: string | null;
  module: string;
  args: string[];
  labels: Record<string, string>;
  priority: number;
  timeout_secs: number | null;
  memory_mb: number | null;
  parallelism: number | "auto" | null;
  seed: number | string;
  profile: boolean;
  env: Record<string, string>;
  files: Record<string, number>;
  secrets: string[];
  retry_of: number | null;
  start_at: string | null;
  schedule: string | null;
  scheduled_for: string | null;
  counters: Record<string, number | string>;
  result_rows: number | null;
  log_bytes: number;
  created_at: string;
  started_at: string | null;
  finished_at: string | null;
}

export interface Schedule {
  tenant: string;
  name: string;
  cron: string;
  time_zone: string;
  overlap: "wait" | "skip" | "allow";
  catch_up: "all" | "latest";
  paused: boolean;
  job: { module: string; args: string[]; secrets?: string[] };
  next_tick_at: string | null;
  last_job: { id: number; state: JobState } | null;
  error: string | null;
}

export interface Figures {
  run_micros: number;
  records_in: number;
  records_out: number;
  input_bytes: number;
  output_bytes: number;
  shuffle_read_bytes: number;
  shuffle_write_bytes: number;
  spill_bytes: number;
}

export interface Stage {
  id: number;
  parents: number[];
  tasks: number;
  tasks_done: number;
  skipped: boolean;
  state: RunState;
  operators: { name: string; site: string; cached: boolean }[];
  started_ms: number | null;
  finished_ms: number | null;
  figures: Figures;
}

export interface Action {
  id: number;
  replayed: boolean;
  name: string;
  site: string;
  state: RunState;
  started_ms: number;
  finished_ms: number | null;
  error: Problem | null;
  stages: Stage[];
}

export interface Task {
  action: number;
  stage: number;
  partition: number;
  attempt: number;
  worker: string;
  speculative: boolean;
  state: RunState;
  started_ms: number;
  finished_ms: number | null;
  error: Problem | null;
  figures: Figures;
}

export type Measure = Exclude<keyof Figures, "records_out" | "output_bytes">;
export type StageQuantiles = { stage: number; tasks: number } & Record<Measure, number[]>;

export interface Output {
  path: string;
  format: string;
  records: number;
  bytes: number;
  published: boolean;
}

export interface FileEntry {
  name: string;
  path: string;
  kind: "file" | "folder";
  size: number;
  modified: string | null;
}

export interface Preview {
  file: FileEntry;
  records: unknown[];
  truncated: boolean;
  error: Problem | null;
}

export interface Frame {
  name: string;
  origin: "job" | "library" | "host";
}

export interface StageProfile {
  stage: number;
  endValue: number;
  samples: number[][];
  weights: number[];
}

export interface Profile {
  shared: { frames: Frame[] };
  profiles: StageProfile[];
}

export interface Module {
  digest: string;
  names: string[];
  file_name: string | null;
  bytes: number;
  uploaded_at: string;
}

export interface Worker {
  id: string;
  address: string;
  slots: number;
  drivers: number;
  draining: boolean;
  version: string;
  running_drivers: number;
  running_tasks: number;
  waiting_tasks: number;
  block_memory_bytes: number;
  block_disk_bytes: number;
  started_at: string;
}

export interface Identity {
  tenant: string;
  operator: boolean;
  open: boolean;
}
