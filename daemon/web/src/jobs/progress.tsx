import type { ComponentChildren } from "preact";
import { useMemo } from "preact/hooks";
import { duration, plural, randomHex, whereOf } from "../core/format";
import { useAction, useNow } from "../core/hooks";
import { cancelJob, hasEnded, isOwn, optionsOf, submitJob } from "../core/jobs";
import { go, href } from "../core/router";
import type { Job, JobState, Unit } from "../core/types";
import { Problem } from "../ui/states";

const CELLS_MAX = 512;
const STATE_TEXT: Record<JobState, string> = {
  queued: "Queued",
  running: "Running",
  done: "Done",
  failed: "Failed",
  cancelled: "Cancelled",
};

export function State({ job }: { job: Job }) {
  return <span class={`state ${job.state}`}>{STATE_TEXT[job.state]}</span>;
}

export function Timing({ job }: { job: Job }) {
  const now = useNow(job.state === "running");
  if (job.state !== "running")
    return <>{job.ended_ms && job.started_ms ? duration(job.ended_ms - job.started_ms) : ""}</>;
  const elapsed = now - job.started_ms;
  const canTell = job.progress >= 3 && elapsed >= 1000;
  const left = Math.max((elapsed * (100 - job.progress)) / job.progress, 1000);
  return <>{canTell ? `${duration(Math.round(left / 1000) * 1000)} left` : duration(elapsed)}</>;
}

/** A cell for each rank of each step. Beyond what fits, neighbours share one. */
export function RankCells({ units, labelled }: { units: Unit[]; labelled?: boolean }) {
  const stride = Math.ceil(units.length / CELLS_MAX);
  const groups = Array.from({ length: Math.ceil(units.length / stride) }, (_, index) =>
    units.slice(index * stride, (index + 1) * stride),
  );
  return (
    <ul class={labelled && stride === 1 ? "rank-cells labelled" : "rank-cells"} aria-label="Progress of each rank">
      {groups.map((group, index) => {
        const first = group[0]!;
        const percent = Math.floor(group.reduce((sum, unit) => sum + unit.progress, 0) / group.length);
        const others = group.length > 1 ? ` and ${plural(group.length - 1, "other")}` : "";
        const newStep = index > 0 && groups[index - 1]![0]!.step !== first.step;
        return (
          <li
            key={index}
            class={newStep ? "new-step" : ""}
            style={{ "--done": `${percent}%` }}
            title={`${whereOf(first) || "the dump"}${others}: ${percent === 100 ? "done" : first.stage || "waiting"}, ${percent}%`}
          >
            {labelled && stride === 1 && first.rank}
          </li>
        );
      })}
    </ul>
  );
}

export function ProgressBar({ job }: { job: Job }) {
  const waiting = job.slurm?.reason ? `Slurm: ${job.slurm.reason}` : "";
  return (
    <div class="progress">
      <progress max={100} value={job.progress} aria-label="Progress" />
      <span>
        {job.progress}% {waiting || job.stage}
      </span>
    </div>
  );
}

export function Working({ job, children }: { job?: Job; children: ComponentChildren }) {
  return (
    <div class="empty" role="status">
      <h2>{children}</h2>
      {job && <ProgressBar job={job} />}
      {job && <RankCells units={job.units} />}
    </div>
  );
}

export function JobActions({ job }: { job: Job }) {
  const { busy, error, run } = useAction({ once: true });
  const key = useMemo(randomHex, [job.id]);
  const again = async () => {
    // A diagnosis that the page started is then a job of its own, and not another's verdict.
    const options = { ...optionsOf(job), survey: undefined };
    go(href(`jobs/${(await submitJob({ ...job.request, [job.kind]: options }, key)).id}`));
  };
  // The second click of a double click would meet the new job's button.
  const act = ({ detail }: MouseEvent) => detail < 2 && run(hasEnded(job) ? again : () => cancelJob(job.id));
  if (hasEnded(job) && !isOwn(job)) return null;
  return (
    <>
      <button class="small" disabled={busy} onClick={act}>
        {hasEnded(job) ? "Run again" : "Cancel"}
      </button>
      <Problem error={error} />
    </>
  );
}
