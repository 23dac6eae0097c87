// The diagnose job behind a comparison's verdict. The page starts it once, and finds it again afterwards.
import { useEffect, useState } from "preact/hooks";
import { ApiError, get, post } from "../core/api";
import { useAction, useLoad } from "../core/hooks";
import { jobs, newestFirst, useJob } from "../core/jobs";
import { useStore } from "../core/store";
import type { Job, Steps } from "../core/types";
import { comparisonOf, surveyedJob } from "./kinds";

export interface Diagnosed {
  job?: Job;
  /** The file with every op's error, and the units in it, once they are known to be readable. */
  survey?: { file: string; steps: Steps };
  error?: string;
  /** This job can never have a verdict. */
  refused: boolean;
  retry: () => void;
}

export const canDiagnose = (job: Job) => comparisonOf(job) !== undefined || job.kind === "diagnose";

export function useDiagnosis(subject: Job, wanted: boolean): Diagnosed {
  const { byId, listed } = useStore(jobs);
  const enabled = wanted && listed && canDiagnose(subject);
  const ownId = surveyedJob(subject) === undefined ? undefined : subject.id;
  const knownId = newestFirst(byId).find((job) => surveyedJob(job) === subject.id)?.id ?? ownId;
  const [replacement, setReplacement] = useState<number>();
  const start = (after?: number) => post<Job>(`jobs/${subject.id}/diagnosis`, { after });
  const started = useLoad(enabled && knownId === undefined ? () => start() : null, subject.id);
  const { job, error } = useJob(enabled ? (knownId ?? replacement ?? started.data?.id) : undefined);

  const file = job?.diagnosis ? job.outputs.find((path) => path.endsWith(".survey.db")) : undefined;
  const load = (signal: AbortSignal) =>
    get<{ steps: Steps }>("survey", { file }, signal).then(({ steps }) => ({ file: file!, steps }));
  const survey = useLoad(file ? load : null, file);
  const again = useAction();
  const retry = () => (job ? again.run(async () => setReplacement((await start(job.id)).id)) : started.reload());

  // Old surveys make room for new ones. If the new one is missing too, more of them would not help.
  const gone = survey.error instanceof ApiError && survey.error.status === 404 && job?.id !== replacement;
  useEffect(() => (gone ? retry() : undefined), [gone, file]);

  const stopped =
    job?.state === "cancelled"
      ? "The diagnosis was cancelled."
      : job?.state === "failed" && !file
        ? job.error
        : undefined;
  const refused = started.error instanceof ApiError && [400, 403].includes(started.error.status);
  const failure = again.error ?? started.error ?? error ?? (gone ? undefined : survey.error);
  return {
    job,
    survey: survey.data?.file === file ? survey.data : undefined,
    error: failure?.message ?? stopped,
    refused,
    retry,
  };
}
