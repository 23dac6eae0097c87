// The answers of the HTTP API, as docs/http-api.md and proto/drift.proto describe them.

export type JobState = "queued" | "running" | "done" | "failed" | "cancelled";
export type Verdict = "pass" | "warning" | "error";
export type Role = "cause" | "inherits" | "clean" | "unpaired";
export type Side = "target" | "golden";

export interface Unit {
  index: number;
  step: number | null;
  rank: number | null;
  stage: string;
  progress: number;
}

export interface Message {
  level: "log" | "warning" | "error";
  text: string;
  about_running?: boolean;
}

export interface Environment {
  working_dir: string;
}

export type Options = Record<string, unknown>;
export type JobRequest = { environment?: Environment | null } & Record<string, unknown>;

export interface Summary {
  counted: string;
  verdicts: Partial<Record<Verdict, number>>;
  notes: Record<string, number>;
  golden_only: number;
  findings: { step: number | null; rank: number | null; verdict: Verdict; name: string; reason: string }[];
  remarks: string[];
}

/** Any of them may be empty. */
export interface Kept {
  runs: string;
  cluster_path: string;
  survey_path: string;
}

export type Standing = "good" | "warning" | "error";

/** The sentences that the CLI prints. The page writes none of its own about a result. */
export interface Words {
  standing?: Standing;
  tally?: string;
  meaning?: string;
  layouts?: string;
  extent?: string;
  reach?: string;
  tensors_command?: string;
}

export interface Job {
  id: number;
  uid: number;
  kind: string;
  state: JobState;
  progress: number;
  stage: string;
  submitted_ms: number;
  started_ms: number;
  ended_ms: number;
  request: JobRequest;
  units: Unit[];
  messages: Message[];
  messages_dropped: number;
  error: string;
  outputs: string[];
  summary: Summary | null;
  kept: Kept | null;
  words: Words;
  /** The last line that it logged while the page was open. */
  said?: string;
  slurm?: { reason: string } | null;
  diagnosis?: import("../verdict/types").Diagnosis | null;
  perf?: import("../perf/types").PerfResult | null;
  placement?: import("../cluster/types").Placement | null;
}

export interface JobEvent {
  job_id: number;
  job?: Job;
  progress?: { progress: number; stage: string; units: Unit[]; kept: Kept | null };
  messages?: { messages: Message[] };
}

export interface Session {
  uid: number;
  host: string;
  working_dir: string;
  home_dir: string;
  expires_ms: number;
}

/** The ranks of each step. */
export type Steps = { step: number; ranks: number[] }[];

export interface UnitId {
  step: number;
  rank: number;
}
