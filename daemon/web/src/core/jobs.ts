// The user's jobs, as lists and events report them.
import { get, post } from "./api";
import { useLoad } from "./hooks";
import { Store, useStore } from "./store";
import type { Job, JobEvent, JobRequest, Options } from "./types";

const PAGE = 200;

/** Lists have given every job from `newest` down to `oldest`, which is 0 if there are no older ones. */
export const jobs = new Store({ byId: new Map<number, Job>(), listed: false, newest: 0, oldest: 0, uid: -1 });
/** A job from a list lacks its units, its messages and its large results. */
const whole = new Set<number>();

export const hasEnded = (job: Job) => job.state !== "queued" && job.state !== "running";
export const optionsOf = (job: Job) => (job.request[job.kind] ?? {}) as Options;
/** An administrator can open anyone's job, but lists and runs only their own. */
export const isOwn = (job: Job) => job.uid === jobs.value.uid;
export const newestFirst = (byId: Map<number, Job>) => [...byId.values()].filter(isOwn).sort((a, b) => b.id - a.id);

const announce = (changes = {}) => jobs.set({ ...jobs.value, ...changes });

/** An answer can arrive after an event that is newer. */
export function remember(job: Job): Job {
  const known = jobs.value.byId.get(job.id);
  if (known && whole.has(job.id) && (hasEnded(known) || !hasEnded(job))) return known;
  jobs.value.byId.set(job.id, job);
  whole.add(job.id);
  announce();
  return job;
}

export function applyEvent({ job_id, job, progress, messages }: JobEvent) {
  const known = jobs.value.byId.get(job_id);
  if (job) {
    whole.add(job_id);
    jobs.value.byId.set(job_id, job);
  } else if (known && progress) {
    const units = [...known.units];
    for (const unit of progress.units) units[unit.index] = unit;
    jobs.value.byId.set(job_id, { ...known, ...progress, units });
  } else if (known && messages) {
    const kept = messages.messages.filter((message) => message.level !== "log");
    const said = messages.messages.findLast((message) => message.level === "log")?.text ?? known.said;
    jobs.value.byId.set(job_id, { ...known, said, messages: [...known.messages, ...kept] });
  }
  announce();
}

async function list(before?: number) {
  const page = await get<{ jobs: Job[]; more: boolean }>("jobs", { limit: PAGE, before_id: before, only_mine: true });
  for (const job of page.jobs) {
    const known = jobs.value.byId.get(job.id);
    if (known && (hasEnded(known) || !hasEnded(job))) continue;
    whole.delete(job.id);
    jobs.value.byId.set(job.id, job);
  }
  return { newest: page.jobs[0]?.id ?? 0, oldest: page.more ? (page.jobs.at(-1)?.id ?? 0) : 0 };
}

export async function refreshJobs() {
  const { newest, oldest } = await list();
  const joins = jobs.value.listed && oldest <= jobs.value.newest;
  announce({ listed: true, newest, oldest: joins ? Math.min(oldest, jobs.value.oldest) : oldest });
}

export const newestJobId = async () =>
  (await get<{ jobs: Job[] }>("jobs", { limit: 1, only_mine: true })).jobs[0]?.id ?? 0;

export async function listOlderJobs() {
  const from = jobs.value.oldest;
  const { oldest } = await list(from);
  announce(jobs.value.oldest === from ? { oldest } : {});
}

export const untilEnded = (id: number, signal: AbortSignal) =>
  new Promise<Job>((resolve) => {
    const look = () => {
      const job = jobs.value.byId.get(id);
      if (!job || !hasEnded(job)) return;
      stop();
      resolve(job);
    };
    const stop = jobs.subscribe(look);
    signal.addEventListener("abort", stop);
    look();
  });

/** The whole job, kept up to date. */
export function useJob(id: number | undefined): { job?: Job; error?: Error } {
  const known = useStore(jobs).byId.get(id ?? 0);
  const job = known && whole.has(known.id) ? known : undefined;
  const load = (signal: AbortSignal) => get<Job>(`jobs/${id}`, {}, signal).then(remember);
  const { error } = useLoad(id === undefined || job ? null : load, id);
  return { job, error };
}

/** A key that is sent again gives the job that it first made. */
export const submitJob = (request: JobRequest, key: string) => post<Job>("jobs", { request, key }).then(remember);
export const cancelJob = (id: number) => post<Job>(`jobs/${id}/cancel`).then(remember);
