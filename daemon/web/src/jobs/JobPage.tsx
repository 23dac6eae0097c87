// One job, with a tab for each way to look at it. Jobs on the same two dumps lend each other their results.
import type { ComponentChildren } from "preact";
import { ClusterView } from "../cluster/ClusterView";
import { get } from "../core/api";
import { useLoad, useTitle } from "../core/hooks";
import { hasEnded, isOwn, jobs, newestFirst, useJob } from "../core/jobs";
import { href, useRoute } from "../core/router";
import { useStore } from "../core/store";
import type { Job } from "../core/types";
import { GraphView } from "../graph/GraphView";
import type { GraphOverview } from "../graph/types";
import { PerfView } from "../perf/PerfView";
import { TableView } from "../table/TableView";
import { nearestUnit } from "../ui/controls";
import { Empty, Problem, Waiting } from "../ui/states";
import { Accusation, NoSuspect } from "../verdict/Answer";
import { liveSource } from "../verdict/source";
import { VerdictView } from "../verdict/VerdictView";
import { canDiagnose, type Diagnosed, useDiagnosis } from "./diagnosis";
import { JobFacts } from "./JobFacts";
import { clusterOf, commandOf, comparisonOf, mergesRanks, useFormKinds } from "./kinds";
import { JobActions, ProgressBar, RankCells, State } from "./progress";
import { Inputs } from "./summary";

const TITLES = {
  verdict: "Verdict",
  graph: "Graph",
  table: "Table",
  perf: "Performance",
  cluster: "Cluster",
  job: "Job",
};
type Tab = keyof typeof TITLES;

const RESULTS = {
  graph: { kind: "graph_visualize", pattern: /\.vis\.db$/ },
  table: { kind: "compare", pattern: /\/compare_result[^/]*\.(csv|xlsx)$/ },
};

function ChangeLink({ job }: { job: Job }) {
  return useFormKinds().data?.some(({ name }) => name === job.kind) ? (
    <a class="button small" href={href("new", { from: job.id })}>
      Change…
    </a>
  ) : null;
}

function tabsOf(job: Job): Tab[] {
  const compares = comparisonOf(job) !== undefined;
  const has: Record<Tab, boolean> = {
    verdict: canDiagnose(job),
    graph: compares || job.kind === "graph_visualize",
    table: compares || job.kind === "compare",
    perf: job.kind === "perf_check",
    cluster: clusterOf(job) !== undefined,
    job: true,
  };
  return (Object.keys(TITLES) as Tab[]).filter((tab) => has[tab]);
}

const hasResult = (job: Job) => job.state === "done" || job.outputs.length > 0 || Boolean(job.perf);

function Working({ job, children }: { job?: Job; children: ComponentChildren }) {
  return (
    <div class="empty" role="status">
      <h2>{children}</h2>
      {job && <ProgressBar job={job} />}
      {job && <RankCells units={job.units} />}
    </div>
  );
}

function useResult(job: Job, tab: keyof typeof RESULTS): { maker?: Job; files: string[] } {
  const { kind, pattern } = RESULTS[tab];
  const { byId } = useStore(jobs);
  const isSibling = (other: Job) =>
    other.kind === kind && comparisonOf(other) === comparisonOf(job) && (!hasEnded(other) || hasResult(other));
  const { job: maker } = useJob(
    job.kind === kind ? job.id : comparisonOf(job) === undefined ? undefined : newestFirst(byId).find(isSibling)?.id,
  );
  return { maker, files: maker?.outputs.filter((path) => pattern.test(path)) ?? [] };
}

function Missing({ job, tab, maker }: { job: Job; tab: keyof typeof RESULTS; maker?: Job }) {
  const { kind } = RESULTS[tab];
  if (maker && !hasEnded(maker)) return <Working job={maker}>Making the {tab}</Working>;
  return (
    <Empty title={`No ${tab} of these dumps yet`}>
      <p>
        It comes from <code>drift {kind}</code>.
      </p>
      <Problem error={maker?.error} />
      <a class="button primary" href={href("new", { from: job.id, kind })}>
        Make the {tab}…
      </a>
    </Empty>
  );
}

function VerdictTab({ job, diagnosed, hasGraph }: { job: Job; diagnosed: Diagnosed; hasGraph: boolean }) {
  const { survey, error, retry } = diagnosed;
  const hasGolden = comparisonOf(job) !== undefined;
  if (error || !survey || !diagnosed.job?.diagnosis) {
    // A diagnose job has its own answer, even if its dumps are gone.
    const own = job.diagnosis ?? (error ? diagnosed.job?.diagnosis : undefined);
    return (
      <>
        {own && (
          <div class="page">
            {own.suspects[0] ? (
              <Accusation suspect={own.suspects[0]} index={0} placement={job.placement} />
            ) : (
              <NoSuspect diagnosis={own} hasGolden={hasGolden} />
            )}
          </div>
        )}
        {error ? (
          <Empty title={own ? "There is no curve" : "There is no verdict"}>
            <Problem error={error} />
            {!diagnosed.refused && <button onClick={retry}>Diagnose again</button>}
          </Empty>
        ) : (
          <Working job={diagnosed.job}>{own ? "Measuring every call" : "Looking for the cause"}</Working>
        )}
      </>
    );
  }
  return (
    <VerdictView
      job={diagnosed.job}
      hasGolden={hasGolden}
      source={liveSource(survey.file, survey.steps)}
      graphLink={hasGraph ? (unit, node) => href(`jobs/${job.id}/graph`, { ...unit, node }) : undefined}
    />
  );
}

interface GraphTabProps {
  file: string;
  diagnosed: Diagnosed;
  expected: boolean;
  merged: boolean;
}

function GraphTab({ file, diagnosed, expected, merged }: GraphTabProps) {
  const { survey, error, job } = diagnosed;
  if (merged) {
    const notice = expected && <span class="faint">Ranks are merged here; the Verdict has each rank's causes</span>;
    return <GraphView file={file} notice={notice} />;
  }
  // A finished diagnosis is a moment away, and worth the wait: the view opens on its first suspect.
  if (expected && !survey && !error && (!job || hasEnded(job))) return <Waiting>Reading the graph…</Waiting>;
  const notice = expected && !survey && (
    <span class="faint" role="status" title={error}>
      {error ? "No causes: see Verdict" : `Looking for the cause: ${job?.progress ?? 0}%`}
    </span>
  );
  return <GraphView file={file} survey={survey?.file} suspects={survey && job?.diagnosis?.suspects} notice={notice} />;
}

/** While the user reads the verdict, the daemon reads the graph that they will open next. */
function usePreload(file: string | undefined, { survey, job }: Diagnosed, wanted: boolean) {
  const suspect = job?.diagnosis?.suspects[0];
  const preload = async (signal: AbortSignal) => {
    const { steps } = await get<GraphOverview>("graph", { file }, signal);
    const unit = nearestUnit(steps, { step: suspect?.step ?? undefined, rank: suspect?.rank ?? undefined });
    await get("graph/children", { file, survey: survey?.file, ...unit, limit: 1 }, signal);
  };
  useLoad(wanted && file && survey ? preload : null, [file, survey?.file]);
}

function Opened({ job }: { job: Job }) {
  const { path, query } = useRoute();
  const tabs = tabsOf(job);
  const diagnosed = useDiagnosis(job, hasResult(job) || (path[2] === "verdict" && hasEnded(job)));
  const usual = !hasResult(job) ? "job" : !diagnosed.refused ? tabs[0]! : job.kind === "compare" ? "table" : "graph";
  const tab = tabs.find((each) => each === path[2]) ?? usual;
  const graph = useResult(job, "graph");
  const table = useResult(job, "table");
  const selection = { step: query.step, rank: query.rank, node: query.side ? undefined : query.node };
  const merged = graph.maker !== undefined && mergesRanks(graph.maker);
  usePreload(graph.files[0], diagnosed, tab === "verdict" && !merged);
  useTitle(`${TITLES[tab]} of job ${job.id}`);

  const views: Record<Tab, () => ComponentChildren> = {
    verdict: () =>
      hasEnded(job) ? (
        <VerdictTab job={job} diagnosed={diagnosed} hasGraph={graph.files.length > 0 && !merged} />
      ) : (
        <JobFacts job={job} />
      ),
    graph: () =>
      graph.files[0] ? (
        <GraphTab
          file={graph.files[0]}
          diagnosed={diagnosed}
          expected={canDiagnose(job) && hasResult(job)}
          merged={merged}
        />
      ) : (
        <Missing job={job} tab="graph" maker={graph.maker} />
      ),
    table: () =>
      table.files.length ? (
        <TableView files={table.files} suspect={(diagnosed.job?.diagnosis ?? job.diagnosis)?.suspects[0]} />
      ) : (
        <Missing job={job} tab="table" maker={table.maker} />
      ),
    perf: () => (job.perf ? <PerfView perf={job.perf} /> : <JobFacts job={job} />),
    cluster: () => (
      <ClusterView file={clusterOf(job)!} diagnosed={[diagnosed.job, job].find((each) => each?.diagnosis)} />
    ),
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
            <a
              key={each}
              aria-current={each === tab ? "page" : undefined}
              href={href(`jobs/${job.id}/${each}`, each === "graph" && tab === "verdict" && !merged ? selection : {})}
            >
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
