import type { Role, UnitId } from "../core/types";

export interface Suspect {
  op: string;
  step: number | null;
  rank: number | null;
  reason: string;
  kind: string;
  module: string;
  /** "model.py:41: y = f(x)" */
  source: string;
  golden_source: string;
  details: string[];
  spread: string;
  noise: number;
  /** Only in recordings. -1 for a token that was left out. Each is the worst of `tokens_per_error` in a row. */
  token_errors: Double[];
  tokens_per_error: number;
}

/** JSON has only a text for one that is not finite. */
type Double = number | string;

/** A run that lacks it has an empty text. */
export interface Setting {
  name: string;
  target: string;
  golden: string;
}

export interface KernelError {
  op: string;
  dtype: string;
  calls: number;
  error: number;
  bias: number;
  roundoff: number;
}

export interface Diagnosis {
  verdict: "match" | "diverged" | "inconclusive";
  /** Why it is inconclusive, and what to record next. */
  missing: string[];
  outcomes: string[];
  suspects: Suspect[];
  basis: "statistics" | "checksums" | "sketches" | "tensors" | "checkpoints";
  weights: string;
  batch: string;
  notes: string[];
  steps: number;
  ranks: number;
  inheriting_calls: number;
  dumper_config: string;
  settings: Setting[];
  /** The worst first. */
  kernels: KernelError[];
}

export interface SurveyOp {
  position: number;
  name: string;
  error: number | null;
  floor: number | null;
  role: Role;
}

/** A call on a trail. `link` tells what it has to do with the one before it. */
export interface Hop extends SurveyOp, UnitId {
  link: "input" | "result" | "forward" | "sent" | "before" | "verdict";
}

/** A very long one lacks the hops just before its last. */
export interface Trail {
  total: number;
  hops: Hop[];
}

export interface SurveyOpDetails extends SurveyOp {
  trail: Trail;
  producers: (SurveyOp & { input: string })[];
  consumers: SurveyOp[];
}

export interface Range {
  from: number;
  to: number;
}

export interface Curve {
  total: number;
  stride: number;
  points: SurveyOp[];
}

export type HeatAxis = "rank" | "step";

export interface HeatCell {
  op: string;
  /** Its rank or step. */
  at: number;
  error: number | null;
  role: Role;
}

export interface Heat {
  columns: { first: number; last: number }[];
  rows: { layer: string; backward: boolean; cells: (HeatCell | null)[] }[];
}

/** Both ends are included. */
export interface StepRange {
  first: number;
  last: number;
}

export type Figure = "result" | "gradients" | "weights";

export interface StepPoint extends StepRange, Record<Figure, { error: number | null; floor: number | null }> {
  loss: number | null;
  golden_loss: number | null;
}

export interface StepFigures {
  stride: number;
  points: StepPoint[];
}
