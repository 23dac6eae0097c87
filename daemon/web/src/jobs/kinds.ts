// The kinds of job, as the daemon declares them (`GET kinds` in docs/http-api.md), and what a job's options say.
import { get } from "../core/api";
import { useLoad } from "../core/hooks";
import { optionsOf } from "../core/jobs";
import type { Job } from "../core/types";

export interface Option {
  name: string;
  short_name: string | null;
  help: string | null;
  field: string;
  of_request: boolean;
  /** A mapping is a switch with an optional file. */
  type: "switch" | "path" | "mapping" | "text" | "choice" | "integer" | "number" | "object";
  choices: string[];
  list: boolean;
  one_per_run: boolean;
  unless: string | null;
  path: "read" | "written" | "output" | null;
  form: { label: string; hint: string | null; initial: string | null; required: boolean } | null;
}

export interface Kind {
  name: string;
  command: string;
  options: Option[];
  form: { position: number; title: string; purpose: string } | null;
}

export type FormKind = Kind & { form: NonNullable<Kind["form"]> };

/** Those that the form offers, in the order of its tabs. */
export const useFormKinds = () =>
  useLoad(async (signal) => {
    const { kinds } = await get<{ kinds: Kind[] }>("kinds", {}, signal);
    return kinds
      .filter((kind): kind is FormKind => kind.form !== null)
      .sort((a, b) => a.form.position - b.form.position);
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

export const hasGolden = (job: Job) => Boolean(optionsOf(job).golden_path);

/** Whether two jobs read the same files of the same two runs, and split them alike. A job that has not begun may yet. */
export function sawSameRuns(job: Job, other: Job): boolean {
  const layouts = (each: Job) => JSON.stringify(optionsOf(each).layouts ?? null);
  const paths = (each: Job) =>
    inputsOf(each)
      .map((path) => absolute(each, path))
      .join("\0");
  if (
    !job.kept?.runs ||
    (other.kind === "graph_visualize" && job.kind !== "compare" && layouts(job) !== layouts(other))
  )
    return false;
  return other.kept ? other.kept.runs === job.kept.runs : other.state === "queued" && paths(job) === paths(other);
}

/** The job whose verdict this one was started to find, if the page started it. */
export const surveyedJob = (job: Job) => (optionsOf(job).survey as { of_job: number } | null | undefined)?.of_job;
