// The kinds of job, as the daemon declares them (`GET kinds` in docs/http-api.md), and what a job's options say.
import { get } from "../core/api";
import { useLoad } from "../core/hooks";
import { optionsOf } from "../core/jobs";
import type { Job } from "../core/types";

export interface Option {
  name: string;
  short_name: string | null;
  field: string;
  /** A mapping is a switch with an optional file. */
  type: "switch" | "path" | "mapping" | "text" | "choice" | "integer" | "number" | "object";
  form: { label: string; hint: string | null; initial: string | null; required: boolean } | null;
}

export interface Kind {
  name: string;
  options: Option[];
  form: { position: number; title: string; purpose: string } | null;
}

export type InForm<T extends Option | Kind> = T & { form: NonNullable<T["form"]> };
export const isInForm = <T extends Option | Kind>(item: T): item is InForm<T> => item.form !== null;

/** Those that the form offers, in the order of its tabs. */
export const useFormKinds = () =>
  useLoad(async (signal) => {
    const { kinds } = await get<{ kinds: Kind[] }>("kinds", {}, signal);
    return kinds.filter(isInForm).sort((a, b) => a.form.position - b.form.position);
  }, "kinds");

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
