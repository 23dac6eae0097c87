// One job, with a tab for each way to look at it. Jobs that read the very same dumps lend each other their results.
import type { ComponentChildren } from "preact";
import { ClusterView } from "../cluster/ClusterView";
import { get } from "../core/api";
import { plural } from "../core/format";
import { useLoad, useTitle } from "../core/hooks";
import { hasEnded, isOwn, jobs, newestFirst, useJob } from "../core/jobs";
import { href, useRoute } from "../core/router";
import { useStore } from "../core/store";
import type { Job } from "../core/types";
import { GraphView, selectedCall } from "../graph/GraphView";
import type { GraphOverview } from "../graph/types";
import { PerfView } from "../perf/PerfView";
import { TableView } from "../table/TableView";
import { nearestUnit } from "../ui/controls";
import { Empty, Problem, Waiting } from "../ui/states";
import { canDiagnose, type Diagnosed, follows, useDiagnosis } from "./diagnosis";
import { JobFacts } from "./JobFacts";
import { commandOf, hasGolden, sawSameRuns, useFormKinds } from "./kinds";
import { JobActions, State, Working } from "./progress";
import { Inputs, Tally, warningsOf } from "./summary";
import { StepsTab, VerdictTab } from "./verdictTabs";

const TITLES = {
  verdict: "Verdict",
  steps: "Steps",
  graph: "Graph",
  table: "Table",
  perf: "Performance",
  cluster: "Cluster",
  job: "Job",
};
type Tab = keyof typeof TITLES;

const RESULTS = {
  graph: { kind: "graph_visualize", pattern: /\.vis\.db$/ },
  table: { kind: "compare", pattern: /compare_result[^/]*\.(csv|xlsx)$/ },
};

function ChangeLink({ job }: { job: Job }) {
  return useFormKinds().data?.some(({ name }) => name === job.kind) ? (
    <a class="button small" href={href("new", { from: job.id })}>
      Change…
    </a>
  ) : null;
}

function tabsOf(job: Job, judged?: Job): Tab[] {
  const compares = hasGolden(job);
  const has: Record<Tab, boolean> = {
    verdict: canDiagnose(job),
    steps: compares && (follows(job) || (judged?.diagnosis?.steps ?? 0) > 1),
    graph: (compares && job.diagnosis?.basis !== "checkpoints") || job.kind === "graph_visualize",
    table: compares || job.kind === "compare",
    perf: job.kind === "perf_check",
    cluster: Boolean(job.kept?.cluster_path || job.placement),
    job: true,
  };
  return (Object.keys(TITLES) as Tab[]).filter((tab) => has[tab]);
}

const hasResult = (job: Job) => job.state === "done" || job.outputs.length > 0 || Boolean(job.perf ?? job.diagnosis);

interface Result {
  maker?: Job;
  files: string[];
}

function useResult(job: Job, tab: keyof typeof RESULTS): Result {
  const { kind, pattern } = RESULTS[tab];
  const { byId } = useStore(jobs);
  const filesOf = (each?: Job) => each?.outputs.filter((path) => pattern.test(path)) ?? [];
  const lenders =
    job.kind === kind ? [job] : newestFirst(byId).filter((other) => other.kind === kind && sawSameRuns(job, other));
  const { job: maker } = useJob((lenders.findLast((other) => filesOf(other).length) ?? lenders[0])?.id);
  return { maker, files: filesOf(maker) };
}

/** What the job that made a graph or a table says of it. */
function Origin({ job, maker }: { job: Job; maker: Job }) {
  const warnings = warningsOf(maker);
  if (!maker.words.tally && !warnings && maker.id === job.id) return null;
  return (
    <p class="origin">
      <Tally job={maker} />
      {warnings > 0 && <a href={href(`jobs/${maker.id}/job`)}>{plural(warnings, "warning")}</a>}
      {maker.id !== job.id && (
        <span class="faint">
          From <a href={href(`jobs/${maker.id}`)}>job {maker.id}</a>, which read the same dumps.
        </span>
      )}
    </p>
  );
}

function Missing({ job, tab, maker }: { job: Job; tab: keyof typeof RESULTS; maker?: Job }) {
  const { kind } = RESULTS[tab];
  if (maker && !hasEnded(maker)) return <Working job={maker}>Making the {tab}</Working>;
  return (
    <Empty title={`No ${tab} of these dumps yet`}>
      <p>
        It comes from <code>drift {kind}</code>, and is shown here only if the dumps are still as this job saw them.
      </p>
      <Problem error={maker?.error} />
      <a class="button primary" href={href("new", { from: job.id, kind })}>
        Make the {tab}…
      </a>
    </Empty>
  );
}

function GraphTab({ subject, file, diagnosed }: { subject: Job; file: string; diagnosed: Diagnosed }) {
  const expected = hasGolden(subject) && hasResult(subject);
  const { survey, error, job, maker } = diagnosed;
  // A finished diagnosis is a moment away, and worth the wait: the view opens on its first suspect.
  if (expected && !survey && !error && !maker) return <Waiting>Reading the graph…</Waiting>;
  const notice = expected && !survey && (
    <span class="faint" role="status" title={error}>
      {error ? "No causes: see Verdict" : `Looking for the cause: ${maker?.progress ?? 0}%`}
    </span>
  );
  return (
    <GraphView
      key={file}
      file={file}
      survey={survey}
      suspects={survey && job?.diagnosis?.suspects}
      verdictLink={({ step, rank, name }) => href(`jobs/${subject.id}/verdict`, { step, rank, node: name })}
      notice={notice}
    />
  );
}

/** While the user reads the verdict, the daemon reads the graph that they will open next. */
function usePreload(file: string | undefined, { survey, job }: Diagnosed, wanted: boolean) {
  const suspect = job?.diagnosis?.suspects[0];
  const preload = async (signal: AbortSignal) => {
    const { steps } = await get<GraphOverview>("graph", { file, quick: true }, signal);
    const unit = nearestUnit(steps, { step: suspect?.step ?? undefined, rank: suspect?.rank ?? undefined });
    await get("graph/children", { file, survey: survey?.file, ...unit, limit: 1 }, signal);
  };
  useLoad(wanted && file && survey ? preload : null, [file, survey?.file]);
}

function usualTab(job: Job, tabs: Tab[], { job: judged, error }: Diagnosed): Tab {
  if (follows(job) && !job.diagnosis && job.state !== "failed") return tabs.includes("steps") ? "steps" : "verdict";
  if (!hasResult(job)) return "job";
  return error && !judged ? (job.kind === "compare" ? "table" : "graph") : tabs[0]!;
}

/** The address of each tab, with the step, the rank and the call that are selected in this one. */
function useTabLinks(job: Job, tab: Tab) {
  const { query } = useRoute();
  const inGraph = useStore(selectedCall);
  const { step, rank, name } = (tab === "graph" && inGraph) || {
    step: query.step,
    rank: query.rank,
    name: query.call ?? (query.side ? undefined : query.node),
  };
  return (to: Tab) => href(`jobs/${job.id}/${to}`, { step, rank, [to === "graph" ? "call" : "node"]: name });
}

function Opened({ job }: { job: Job }) {
  const { path } = useRoute();
  const diagnosed = useDiagnosis(job, hasResult(job) || (path[2] === "verdict" && hasEnded(job)));
  const tabs = tabsOf(job, diagnosed.job);
  const tab = tabs.find((each) => each === path[2]) ?? usualTab(job, tabs, diagnosed);
  const graph = useResult(job, "graph");
  const table = useResult(job, "table");
  const linkTo = useTabLinks(job, tab);
  const maker =
    { graph, table }[tab as keyof typeof RESULTS]?.maker ?? (tab === "verdict" && job.kind !== "diagnose" && job);
  usePreload(graph.files[0], diagnosed, tab === "verdict");
  useTitle(`${TITLES[tab]} of job ${job.id}`);

  const views: Record<Tab, () => ComponentChildren> = {
    verdict: () =>
      diagnosed.job || follows(job) || (hasEnded(job) && job.kind !== "diagnose") ? (
        <VerdictTab job={job} diagnosed={diagnosed} hasGraph={graph.files.length > 0} />
      ) : (
        <JobFacts job={job} />
      ),
    steps: () => <StepsTab job={job} diagnosed={diagnosed} />,
    graph: () =>
      graph.files[0] ? (
        <GraphTab subject={job} file={graph.files[0]} diagnosed={diagnosed} />
      ) : (
        <Missing job={job} tab="graph" maker={graph.maker} />
      ),
    table: () =>
      table.files.length ? (
        <TableView
          files={table.files}
          suspect={diagnosed.job?.diagnosis?.suspects[0]}
          traceLink={diagnosed.survey && linkTo("verdict")}
        />
      ) : (
        <Missing job={job} tab="table" maker={table.maker} />
      ),
    perf: () => (job.perf ? <PerfView perf={job.perf} /> : <JobFacts job={job} />),
    cluster: () => <ClusterView file={job.kept?.cluster_path} diagnosed={diagnosed.job} expected={canDiagnose(job)} />,
    job: () => <JobFacts job={job} />,
  };
  return (
    <>
      <header class="subject">
        <h1>
          <span class="faint">{job.id}</span> {commandOf(job)}
        </h1>
        <nav class="tabs" aria-label="Views">
          {tabs.map((each) => (
            <a key={each} aria-current={each === tab ? "page" : undefined} href={linkTo(each)}>
              {TITLES[each]}
              {each === "job" && job.messages.length > 0 && (
                <span class="badge warning">{job.messages.length + job.messages_dropped}</span>
              )}
            </a>
          ))}
        </nav>
        <Inputs job={job} />
        <State job={job} />
        <JobActions job={job} />
        {isOwn(job) && <ChangeLink job={job} />}
      </header>
      {maker && hasEnded(maker) && <Origin job={job} maker={maker} />}
      <div class="view">{views[tab]()}</div>
    </>
  );
}

export function JobPage({ id }: { id: number }) {
  const { job, error } = useJob(id);
  if (job) return <Opened key={id} job={job} />;
  if (!error) return <Waiting />;
  return (
    <Empty title={`Cannot show job ${id}`}>
      <Problem error={error} />
      <a href={href("jobs")}>See your jobs</a>
    </Empty>
  );
}
