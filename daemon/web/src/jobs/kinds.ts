// The kinds of job that the form can submit. Field names are those of proto/drift.proto.
import { optionsOf } from "../core/jobs";
import type { Job } from "../core/types";

export interface Field {
  name: string;
  label: string;
  flag: string;
  /** A mapping is a switch with an optional file. */
  type: "path" | "switch" | "mapping";
  required?: boolean;
  hint?: string;
}

export interface Kind {
  title: string;
  purpose: string;
  fields: Field[];
  /** Takes --rank_size and its fellows, which the form only carries over from an earlier job. */
  hasLayouts?: boolean;
}

const path = (name: string, label: string, flag: string, hint?: string): Field => ({
  name,
  label,
  flag,
  hint,
  type: "path",
  required: true,
});
const option = (name: string, label: string, flag: string): Field => ({ name, label, flag, type: "switch" });
const mapping = (name: string, label: string, flag: string): Field => ({ name, label, flag, type: "mapping" });

const target = path("target_path", "Target", "-tp", "The dump of the run under test");
const golden = path("golden_path", "Golden", "-gp", "The dump of the run that you trust");
const output = path("output_path", "Output folder", "-o");
const fuzzy = option("fuzzy_match", "Match calls without their numbers", "-fm");
const layers = mapping("layer_mapping", "Layer mapping", "-lm");

export const KINDS: Record<string, Kind | undefined> = {
  graph_visualize: {
    title: "Graph",
    purpose: "Compare two dumps as a tree of modules, and find the cause",
    hasLayouts: true,
    fields: [
      target,
      { ...golden, required: false, hint: "Leave it empty to see the target alone" },
      output,
      fuzzy,
      option("overflow_check", "Mark NaN, infinity and sudden growth", "-oc"),
      layers,
    ],
  },
  compare: {
    title: "Table",
    purpose: "Compare two dumps into a table with a row for each value",
    fields: [
      target,
      golden,
      output,
      fuzzy,
      option("xlsx", "Write xlsx, not CSV", "--xlsx"),
      mapping("data_mapping", "Data mapping", "-dm"),
      mapping("cell_mapping", "Module mapping", "-cm"),
      mapping("api_mapping", "API mapping", "-am"),
      layers,
    ],
  },
  diagnose: {
    title: "Verdict",
    purpose: "Name the call at which two runs begin to differ",
    hasLayouts: true,
    fields: [target, golden],
  },
  overflow_check: {
    title: "Overflow",
    purpose: "Find where NaN or infinity first appears across ranks",
    fields: [path("input_path", "Step folder", "-i", "It holds a folder for each rank"), output],
  },
  merge_result: {
    title: "Merge",
    purpose: "Set the tables of several ranks side by side",
    fields: [
      path("input_dir", "Results folder", "-i"),
      path("output_dir", "Output folder", "-o"),
      path("config_path", "Configuration", "-config"),
    ],
  },
};

export const commandOf = (job: Job) => (job.kind === "perf_check" ? "perf-check" : job.kind);

/** What a job works on: the first of its paths, and the golden run if it has one. */
export function inputsOf(job: Job): string[] {
  const options = optionsOf(job);
  const first = Object.values(options)
    .flat()
    .find((value) => typeof value === "string" && value);
  return [first, options.golden_path].filter((value): value is string => typeof value === "string" && value !== "");
}

const absolute = (job: Job, path: string) =>
  (path.startsWith("/") ? path : `${job.request.environment?.working_dir}/${path}`).replace(/\/+$/, "");

/** The cluster that a job was placed on, or measured against. */
export function clusterOf(job: Job): string | undefined {
  const path = job.placement?.cluster_path ?? (optionsOf(job).cluster_path as string | undefined);
  return path ? absolute(job, path) : undefined;
}

/** Both runs of a comparison, as text that is equal for the jobs that share them. */
export function comparisonOf(job: Job): string | undefined {
  const { target_path: target, golden_path: golden } = optionsOf(job);

  return typeof target === "string" && typeof golden === "string" && target && golden
    ? `${absolute(job, target)}\0${absolute(job, golden)}`
    : undefined;
}

/** Whether its graph holds several of the target's ranks as one, so that a node is no single rank's call. */
export function mergesRanks(job: Job): boolean {
  const layouts = optionsOf(job).layouts as Record<"rank_size" | "tp" | "pp", number[]> | null | undefined;
  return Boolean(layouts?.rank_size.length && (layouts.tp[0] ?? 1) * (layouts.pp[0] ?? 1) > 1);
}

/** The job whose verdict this one was started to find, if the page started it. */
export const surveyedJob = (job: Job) => (optionsOf(job).survey as { of_job: number } | null | undefined)?.of_job;
