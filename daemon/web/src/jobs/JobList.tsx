import { useEffect, useLayoutEffect, useRef } from "preact/hooks";
import { moment, plural } from "../core/format";
import { useAction, useKeys, useTitle } from "../core/hooks";
import { hasEnded, jobs, listOlderJobs, newestFirst } from "../core/jobs";
import { change, go, href, useRoute } from "../core/router";
import { useStore } from "../core/store";
import type { Job } from "../core/types";
import { Search, Select } from "../ui/controls";
import { Empty, Problem, Waiting } from "../ui/states";
import { Badge, Breakable, Command, OpName } from "../ui/text";
import { VerdictBadge } from "../verdict/Answer";
import { commandOf, hasGolden, inputsOf, surveyedJob } from "./kinds";
import { JobActions, ProgressBar, RankCells, State, Timing } from "./progress";
import { Inputs, Tally, warningsOf } from "./summary";

interface Entry {
  job: Job;
  /** The job itself, or the one that gave it its verdict. */
  judged?: Job;
}

const RESULTS = {
  all: "All",
  running: "Not ended",
  error: "Diverged, or errors",
  warning: "Inconclusive, or warnings",
  good: "Clean",
  failed: "Failed",
  cancelled: "Cancelled",
};

/** Where the list was left. */
const place = { address: href("jobs"), top: 0 };
export const listAddress = () => place.address;

/** A job's own tally and its verdict may differ, and it is then found under both, unless one of them is "good". */
function resultsOf({ job, judged }: Entry): string[] {
  if (job.state !== "done") return [hasEnded(job) ? job.state : "running"];
  const verdict = judged && { match: "good", diverged: "error", inconclusive: "warning" }[judged.diagnosis!.verdict];
  const doubts = [job.words.standing, verdict, warningsOf(job) && "warning"].filter(
    (each) => each === "warning" || each === "error",
  );
  return doubts.length ? doubts : verdict || job.words.standing ? ["good"] : [];
}

function fits({ job, judged }: Entry, words: string): boolean {
  const { verdict, suspects } = judged?.diagnosis ?? {};
  const folder = job.request.environment?.working_dir;
  const text = [job.id, commandOf(job), job.state, ...inputsOf(job), folder, verdict, suspects?.[0]?.op, job.error];
  return words
    .toLowerCase()
    .split(/\s+/)
    .every((word) => text.join(" ").toLowerCase().includes(word));
}

function Outcome({ job, judged }: Entry) {
  const suspect = judged?.diagnosis?.suspects[0];
  const warnings = warningsOf(job);
  if (job.state === "failed") return <span class="failure">{job.error}</span>;
  return (
    <>
      {!hasEnded(job) && <ProgressBar job={job} />}
      {!hasEnded(job) && <RankCells units={job.units} />}
      <div class="badges">
        {judged && <VerdictBadge job={judged} hasGolden={hasGolden(job)} />}
        {suspect ? <OpName name={suspect.op} /> : !hasGolden(job) && <span class="faint">{judged?.words.meaning}</span>}
        {warnings > 0 && <Badge tone="warning">{plural(warnings, "warning")}</Badge>}
      </div>
      <Tally job={job} />
    </>
  );
}

function Row({ job, judged }: Entry) {
  const address = href(`jobs/${job.id}`);
  return (
    <tr class="opens" onClick={(event) => (event.target as Element).closest("a, button") ?? go(address)}>
      <th scope="row">
        <a href={address}>
          <span class="faint">{job.id}</span> {commandOf(job)}
        </a>
      </th>
      <td>
        <State job={job} />
      </td>
      <td class="wraps">
        <Inputs job={job} />
        <div class="remark">
          in <Breakable text={job.request.environment?.working_dir ?? ""} />
        </div>
      </td>
      <td class="wraps">
        <Outcome job={job} judged={judged} />
      </td>
      <td class="number">
        <Timing job={job} />
      </td>
      <td class="number faint">{moment(job.submitted_ms)}</td>
      <td class="number">
        <JobActions job={job} />
      </td>
    </tr>
  );
}

function useKeptPlace(ready: boolean) {
  const address = location.hash || href("jobs");
  useLayoutEffect(() => {
    const main = document.querySelector("main")!;
    const note = () => (place.top = main.scrollTop);
    if (!ready) return;
    main.scrollTop = place.address === address ? place.top : 0;
    place.address = address;
    note();
    main.addEventListener("scroll", note);
    return () => main.removeEventListener("scroll", note);
  }, [ready, address]);
}

export function JobList() {
  const { byId, listed, oldest } = useStore(jobs);
  const { q = "", kind = "all", result = "all" } = useRoute().query;
  const older = useAction({ once: true });
  const input = useRef<HTMLInputElement>(null);
  // A bookmark may have brought in an old job, which is not listed before its neighbours are.
  const all = newestFirst(byId).filter(({ id }) => id >= oldest);
  const verdicts = new Map(all.filter((job) => job.diagnosis).map((job) => [surveyedJob(job), job]));
  const entries = all
    .filter((job) => !surveyedJob(job) || (!byId.has(surveyedJob(job)!) && !oldest))
    .map((job) => ({ job, judged: job.diagnosis ? job : verdicts.get(job.id) }));
  const isNarrowed = q !== "" || kind !== "all" || result !== "all";
  const shown = entries.filter(
    (entry) =>
      fits(entry, q) && [entry.job.kind, "all"].includes(kind) && [...resultsOf(entry), "all"].includes(result),
  );
  const kinds = new Map(entries.map(({ job }) => [job.kind, commandOf(job)]));
  const narrow = (name: string) => (value: string) =>
    change({ [name]: value === "all" && name !== "q" ? null : value }, { replace: true });

  useTitle("Jobs");
  useKeys({ "/": () => input.current?.select() });
  useKeptPlace(listed);
  // A search covers all jobs.
  useEffect(
    () => (isNarrowed && oldest && !older.busy && !older.error ? older.run(listOlderJobs) : undefined),
    [isNarrowed, oldest, older.busy],
  );

  if (!listed) return <Waiting />;
  if (!entries.length && !oldest) {
    return (
      <Empty title="No jobs yet">
        <p>Start one here, or in a shell. Either way it appears on this page at once.</p>
        <Command text="drift diagnose -tp TARGET -gp GOLDEN" />
        <a class="button primary" href={href("new")}>
          New job
        </a>
      </Empty>
    );
  }
  return (
    <div class="page">
      <header class="page-title">
        <h1 class="grow">Jobs</h1>
        <Search label="Search jobs  ( / )" inputRef={input} value={q} onInput={narrow("q")} />
        <Select label="Kind" value={kind} options={[["all", "All"], ...kinds]} onChange={narrow("kind")} />
        <Select label="Result" value={result} options={Object.entries(RESULTS)} onChange={narrow("result")} />
        <a class="button primary" href={href("new")}>
          New job
        </a>
      </header>
      {shown.length > 0 && (
        <table class="grid jobs card">
          <thead>
            <tr>
              <th>Job</th>
              <th>State</th>
              <th>Inputs</th>
              <th>Result</th>
              <th class="number">Time</th>
              <th class="number">Submitted</th>
              <td />
            </tr>
          </thead>
          <tbody>
            {shown.map((entry) => (
              <Row key={entry.job.id} {...entry} />
            ))}
          </tbody>
        </table>
      )}
      {!shown.length && !oldest && (
        <Empty title="No job fits">
          <a href={href("jobs")}>Clear the search and the filters</a>
        </Empty>
      )}
      {oldest > 0 && (
        <button disabled={older.busy} onClick={() => older.run(listOlderJobs)}>
          Show older jobs
        </button>
      )}
      <Problem error={older.error} />
    </div>
  );
}
