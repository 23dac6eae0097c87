// A job's verdict, and the survey behind its curves.
//
// A diagnose job has both itself. For a comparison the page starts a diagnosis, and it starts one again for a survey
// that has gone. The daemon gives the same jobs when it is asked the same again, and fails them if the inputs have changed.
import { useLayoutEffect, useState } from "preact/hooks";
import { ApiError, post } from "../core/api";
import { reconnections, useLoad, useThrottled } from "../core/hooks";
import { hasEnded, jobs, newestJobId, optionsOf, remember, untilEnded } from "../core/jobs";
import { useStore } from "../core/store";
import type { Job } from "../core/types";
import { openSurvey, type Survey } from "../verdict/source";
import { hasGolden, surveyedJob } from "./kinds";

const LIVE_PAUSE_MS = 700;

interface Found {
  /** The first that gave a verdict. No later one replaces it. */
  job?: Job;
  /** The diagnosis that is under way. */
  maker?: Job;
  survey?: Survey;
  /** Why there is no survey, or no verdict. */
  error?: string;
  /** This job can never have a verdict. */
  refused?: boolean;
}

export interface Diagnosed extends Found {
  retry: () => void;
}

export const canDiagnose = (job: Job) => hasGolden(job) || job.kind === "diagnose";
export const follows = (job: Job) => job.kind === "diagnose" && optionsOf(job).follow === true;

/** Another version of drift may judge the same files in another way. */
const answerOf = ({ diagnosis }: Job) => `${diagnosis?.verdict} ${diagnosis?.suspects[0]?.op}`;

async function surveyOf(
  job: Job,
  verdict: Job | undefined,
  signal: AbortSignal,
): Promise<Found & { isGone?: boolean }> {
  if (!job.diagnosis) return { error: job.error || "The diagnosis was cancelled." };
  if (answerOf(job) !== answerOf(verdict!))
    return { error: "This version of drift judges these dumps in another way. Run the job again to see how." };
  if (!job.kept?.survey_path) return { error: "The job kept no curves.", isGone: true };
  return openSurvey(job.kept.survey_path, signal).then(
    (survey) => ({ survey }),
    (error: ApiError) => ({ error: error.message, isGone: [404, 422].includes(error.status) }),
  );
}

/** It starts one job at most. Unless it `insists`, it does not start one after another that failed. */
async function find(subject: Job, insists: boolean, signal: AbortSignal, tell: (found: Found) => void) {
  const next = async (after?: Job) => {
    newest = await newestJobId();
    return remember(
      await post<Job>(`jobs/${subject.id}/diagnosis`, { after: after === subject ? undefined : after?.id }),
    );
  };
  const hasLater = ({ id }: Job) =>
    [...jobs.value.byId.values()].some((job) => job.id > id && surveyedJob(job) === subject.id);
  let verdict: Job | undefined;
  // A job may have ended by the time that the daemon answers.
  let newest = Infinity;
  try {
    for (let job = subject.kind === "diagnose" ? subject : await next(); !signal.aborted; job = await next(job)) {
      const isNew = !hasEnded(job) || job.id > newest;
      if (isNew) tell({ job: verdict, maker: job });
      job = isNew ? await untilEnded(job.id, signal) : job;
      verdict ??= job.diagnosis ? job : undefined;
      const { isGone, ...found } = await surveyOf(job, verdict, signal);
      if (found.survey || isNew || signal.aborted || !(isGone || insists || hasLater(job)))
        return tell({ job: verdict, ...found });
    }
  } catch (error) {
    const refused = error instanceof ApiError && [400, 403].includes(error.status);
    tell({ job: verdict, error: (error as Error).message, refused });
  }
}

/** A job that follows a run logs a line after each step that it has added. */
function useLiveSurvey(job: Job, wanted: boolean): Found {
  const file = wanted && job.kept?.survey_path;
  const edition = useThrottled(`${job.state} ${job.said}`, LIVE_PAUSE_MS);
  const load = useLoad(file ? async (signal) => ({ ...(await openSurvey(file, signal)), edition }) : null, [
    file,
    edition,
  ]);
  return { survey: load.data, error: hasEnded(job) ? load.error?.message : undefined };
}

export function useDiagnosis(subject: Job, wanted: boolean): Diagnosed {
  const { byId } = useStore(jobs);
  const [found, setFound] = useState<Found>({});
  const [retries, setRetries] = useState(0);
  const isLive = follows(subject) && !subject.diagnosis;
  const live = useLiveSurvey(subject, isLive);
  // A run on its own has no curves.
  const enabled = wanted && hasGolden(subject) && (subject.kind !== "diagnose" || Boolean(subject.diagnosis));

  useLayoutEffect(() => {
    const controller = new AbortController();
    if (enabled)
      void find(subject, retries > 0, controller.signal, (next) => controller.signal.aborted || setFound(next));
    return () => controller.abort();
  }, [enabled, retries, useStore(reconnections)]);

  return {
    ...(isLive ? live : found),
    job: subject.diagnosis ? subject : found.job,
    maker: found.maker && byId.get(found.maker.id),
    retry: () => setRetries(retries + 1),
  };
}
