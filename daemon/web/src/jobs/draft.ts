// What is typed into the form, and the request that it stands for. Nothing but a draft goes into a request.
import { useState } from "preact/hooks";
import { randomHex } from "../core/format";
import type { Job, JobRequest, Options } from "../core/types";
import type { Kind, Option } from "./kinds";

export interface Draft {
  /** By the option's flag, so that another kind with the same flag keeps it. A mapping has its file under `fileOf`. */
  values: Record<string, string | boolean | undefined>;
  folder: string;
  /** Sent with the job, so that the same draft makes one job however often it is sent. */
  key: string;
}

export const fileOf = (option: Option) => `${option.name} file`;
/** Those that the CLI has. */
export const offered = (kind: Kind) => kind.options.filter((option) => option.help !== null);
export const valueIn = (draft: Draft, option: Option) => draft.values[option.name] ?? option.form?.initial ?? "";

const pathOf = (kind: Kind, option: Option) => [...(option.of_request ? [] : [kind.name]), ...option.field.split(".")];

export function valuesOf(job: Job, kind: Kind): Draft["values"] {
  const values: Draft["values"] = {};
  // A job with other options must not replace this one's report.
  for (const option of offered(kind).filter(({ field }) => field !== "html_path")) {
    const value = pathOf(kind, option).reduce<unknown>((inner, name) => (inner as Options | null)?.[name], job.request);
    if (!value && !(value === 0 && option.type === "number")) continue;
    if (option.type === "mapping") values[fileOf(option)] = (value as { file: string }).file;
    if (option.type === "mapping" || option.type === "switch") values[option.name] = true;
    else values[option.name] = ([value].flat() as string[]).join(option.one_per_run ? " " : "\n");
  }
  return values;
}

const expanded = (path: string, home: string) => (home ? path.trim().replace(/^~(?=\/|$)/, () => home) : path.trim());

function parse(option: Option, text: string, home: string): string | number {
  if (option.type === "path") return expanded(text, home);
  if (option.type !== "integer" && option.type !== "number") return text;
  if (option.type === "integer" ? /^\d+$/.test(text) : Number.isFinite(Number(text))) return Number(text);
  throw new Error(`${option.name} takes ${option.type === "integer" ? "a whole number" : "a number"}, not "${text}"`);
}

/** Undefined for an option that is not given. */
function fieldOf(draft: Draft, option: Option, home: string): unknown {
  const value = valueIn(draft, option);
  if (option.type === "switch") return value ? true : undefined;
  if (option.type === "mapping")
    return value ? { file: expanded(String(draft.values[fileOf(option)] ?? ""), home) } : undefined;
  const items = (option.list ? String(value).split(option.one_per_run ? /[\s,]+/ : "\n") : [String(value)])
    .map((text) => text.trim())
    .filter(Boolean)
    .map((text) => parse(option, text, home));
  return option.list && items.length ? items : items[0];
}

export function requestOf(draft: Draft, kind: Kind, home: string, from?: Job): JobRequest {
  const request: JobRequest = {
    environment: { ...from?.request.environment, working_dir: expanded(draft.folder, home) },
    [kind.name]: {},
  };
  for (const option of offered(kind)) {
    const [value, path] = [fieldOf(draft, option, home), pathOf(kind, option)];
    if (value === undefined) continue;
    const holder = path.slice(0, -1).reduce<Options>((inner, name) => (inner[name] ??= {}) as Options, request);
    holder[path.at(-1)!] = value;
  }
  return request;
}

/** The draft belongs to this entry of the browser's history, so Back and a reload find it, and "New job" does not. */
export function useDraft(initial: Omit<Draft, "key">): [Draft, (changes: Partial<Draft>) => void] {
  const [place] = useState(() => {
    const name = (history.state as { draft?: string } | null)?.draft ?? `drift.draft.${randomHex()}`;
    history.replaceState({ draft: name }, "");
    return name;
  });
  const [draft, setDraft] = useState(
    () => (JSON.parse(sessionStorage.getItem(place) ?? "null") as Draft | null) ?? { ...initial, key: randomHex() },
  );
  const update = (changes: Partial<Draft>) => {
    const next = { ...draft, ...changes, key: randomHex() };
    sessionStorage.setItem(place, JSON.stringify(next));
    setDraft(next);
  };
  return [draft, update];
}
