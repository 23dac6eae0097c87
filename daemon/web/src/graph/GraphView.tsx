// One merged tree of both runs, the dataflow of the opened module, and the selected node.
import type { ComponentChildren } from "preact";
import { useLayoutEffect, useState } from "preact/hooks";
import { get, getFile, isAbsent, saveFile } from "../core/api";
import { whereOf } from "../core/format";
import { useAction, useLoad } from "../core/hooks";
import { change, hrefWith, numberIn, useRoute } from "../core/router";
import { Store } from "../core/store";
import type { Steps, UnitId } from "../core/types";
import { nearestUnit, Segments, Select, UnitSelect } from "../ui/controls";
import { Empty, Problem, Unready, Waiting } from "../ui/states";
import { OpName } from "../ui/text";
import type { Survey } from "../verdict/source";
import type { Suspect } from "../verdict/types";
import { Dataflow } from "./Dataflow";
import { Details } from "./Details";
import { Finder } from "./Finder";
import { Tree } from "./Tree";
import { type Call, type Graph, type GraphOverview, type Hits, type NodeDetails, type NodeRef, refOf } from "./types";

/** From this size on, the first paint does not wait until the whole rank is read. */
const LARGE_GRAPH = 20_000;

/** For the other tabs. */
export const selectedCall = new Store<Call | null>(null);

interface Props {
  file: string;
  /** From diagnose. A bare vis.db has neither. */
  survey?: Survey;
  suspects?: Suspect[];
  verdictLink?: (call: Call) => string;
  notice?: ComponentChildren;
}

/** Where the view opens when no node is named: on the first thing that is wrong. Undefined if a part cannot tell. */
async function firstFault(
  graph: Graph,
  overview: GraphOverview,
  signal: AbortSignal,
): Promise<NodeRef | null | undefined> {
  const filter = graph.scope.survey ? "cause" : overview.comparison ? "error" : "overflow";
  const parameters = { ...graph.scope, micro_step: graph.microStep, filter, limit: 1 };
  if (!graph.quick) return (await get<Hits>("graph/search", parameters, signal)).nodes[0] ?? null;
  if (filter !== "error" || graph.microStep !== undefined) return undefined;
  const { node } = await get<{ node: string | null }>("graph/first_error", { ...graph.scope, quick: true }, signal);
  return node === null ? undefined : { name: node, side: "target" };
}

function ExportMatches({ file }: { file: string }) {
  const { error, run } = useAction();
  const save = async () => saveFile("data_mapping.yaml", [await getFile("graph/mapping", { file })]);
  return (
    <>
      <button
        title="The matches made by hand, in all steps and ranks, as a file for compare -dm"
        onClick={() => run(save)}
      >
        Export matches
      </button>
      <Problem error={error} />
    </>
  );
}

interface Place {
  unit: UnitId;
  named?: NodeRef;
  /** A call whose step or rank the graph lacks. One of the same name in `unit` would be another call. */
  elsewhere?: Call;
}

const holds = (steps: Steps, { step, rank }: UnitId) =>
  steps.some((each) => each.step === step && each.ranks.includes(rank));

/** The unit and the node that the address names, or else those of a suspect. Undefined while it is looked for. */
function usePlace({ file, survey, suspects = [] }: Props, overview: GraphOverview): Place | undefined {
  const { query } = useRoute();
  const step = numberIn(query.step) ?? suspects[0]?.step ?? 0;
  const rank = numberIn(query.rank) ?? suspects[0]?.rank ?? 0;
  const suspect = suspects.find((each) => (each.step ?? 0) === step && (each.rank ?? 0) === rank);
  const call = query.node ? undefined : (query.call ?? (query.micro ? undefined : suspect?.op));
  const asked = survey?.merges && call ? { file, survey: survey.file, step, rank, call, quick: true } : undefined;
  const located = useLoad(
    asked ? (signal) => get<{ rank: number; node: string }>("graph/locate", asked, signal) : null,
    asked,
  );
  const name = query.node ?? located.data?.node ?? call;
  if (located.loading && !located.data) return undefined;
  const unit = nearestUnit(overview.steps, { step, rank: located.data?.rank ?? rank });
  // A graph of one step or rank calls it 0, and then the survey has no other.
  if (call && survey && !survey.merges && !holds(overview.steps, { step, rank }) && holds(survey.steps, unit))
    return { unit, elsewhere: { step, rank, name: call } };
  return {
    unit,
    named: name ? { name, side: query.node && query.side === "golden" ? "golden" : "target" } : undefined,
  };
}

interface OpenedProps extends Props {
  overview: GraphOverview;
  unit: UnitId;
  named?: NodeRef;
  onEdit: () => void;
}

function Opened({ file, survey, suspects = [], notice, overview, unit, named, onEdit }: OpenedProps) {
  const { query } = useRoute();
  const [edition, setEdition] = useState(0);
  const [loadedUnit, setLoadedUnit] = useState<string>();
  const graph: Graph = {
    scope: { file, survey: survey?.file, ...unit },
    microStep: numberIn(query.micro),
    edition,
    quick: overview.first_nodes >= LARGE_GRAPH && loadedUnit !== whereOf(unit),
    colours: survey && query.colours !== "msprobe" ? "cause" : "msprobe",
    select: (node, options) => change({ ...unit, ...refOf(node), call: null }, options),
  };
  const fault = useLoad(named ? null : async (signal) => ({ unit, node: await firstFault(graph, overview, signal) }), [
    graph.scope,
    graph.microStep,
    graph.quick,
  ]);
  const found = fault.data && whereOf(fault.data.unit) === whereOf(unit) ? fault.data.node : undefined;
  const isSeeking = !named && found === undefined && !fault.error;
  const selected = named ?? found ?? undefined;
  const parameters = selected && { ...graph.scope, ...refOf(selected), quick: graph.quick };
  const load = useLoad(parameters ? (signal) => get<NodeDetails>("graph/node", parameters, signal) : null, [
    parameters,
    edition,
  ]);
  const details = load.data;
  const settled = load.loading ? undefined : details;
  const isPainted = !fault.loading && (details !== undefined || !load.loading);
  const loadWhole = (signal: AbortSignal) =>
    get("graph/children", { ...graph.scope, limit: 1 }, signal).finally(
      () => signal.aborted || setLoadedUnit(whereOf(unit)),
    );
  useLoad(graph.quick && isPainted ? loadWhole : null, unit);
  useLayoutEffect(() => {
    selectedCall.set((named && details?.call) ?? null);
    return () => selectedCall.set(null);
  }, [details, named?.name]);
  const isSuspect = ({ op, step, rank }: Suspect) =>
    op === details?.call?.name && (step ?? 0) === details.call.step && (rank ?? 0) === details.call.rank;
  const pages = Array.from({ length: Math.min(overview.micro_steps, 1000) }, (_, page) => [page, page] as const);

  return (
    <div class="graph-view">
      <div class="toolbar">
        <UnitSelect steps={overview.steps} unit={unit} onChange={(next) => change({ ...next })} />
        {pages.length > 1 && (
          <Select
            label="Micro-step"
            value={graph.microStep ?? -1}
            options={[[-1, "All"], ...pages]}
            onChange={(page) => change({ micro: page < 0 ? null : page, node: null, side: null, call: null })}
          />
        )}
        <Finder graph={graph} overview={overview} selected={settled ?? selected} />
        {overview.matched_by_hand && <ExportMatches file={file} />}
        {graph.quick && (
          <span class="faint" role="status">
            Counting…
          </span>
        )}
        {notice}
        {survey && (
          <Segments
            label="Colours"
            value={graph.colours}
            options={[
              ["cause", "Cause"],
              ["msprobe", "msprobe's colours"],
            ]}
            onChange={(colours) => change({ colours: colours === "cause" ? null : colours }, { replace: true })}
          />
        )}
      </div>
      <div class={survey ? "panes with-flow" : "panes"}>
        <div class="pane">
          <Tree graph={graph} selected={settled ?? selected} details={settled} />
        </div>
        {survey && (
          <div class="pane flow">{!graph.quick && isPainted && <Dataflow graph={graph} details={details} />}</div>
        )}
        <div class="pane scrolls">
          {details ? (
            <Details
              graph={graph}
              details={details}
              suspect={suspects.find(isSuspect)}
              onEdit={() => {
                setEdition(edition + 1);
                onEdit();
              }}
            />
          ) : selected && isAbsent(load.error) ? (
            <Empty title={`Not in ${whereOf(unit)}`}>
              <p>
                It has no <OpName name={selected.name} />. Select another node, or go back.
              </p>
            </Empty>
          ) : selected || isSeeking ? (
            <Unready load={load} what="this node" />
          ) : (
            <Empty title="Select a node">
              <p>Its values, its stack and its links to other ranks appear here.</p>
            </Empty>
          )}
        </div>
      </div>
    </div>
  );
}

function Placed(props: Omit<OpenedProps, "unit">) {
  const place = usePlace(props, props.overview);
  if (place?.elsewhere) {
    return (
      <Empty title={`The graph has no ${whereOf(place.elsewhere)}`}>
        <p>
          So it cannot show <OpName name={place.elsewhere.name} />. The verdict has every rank of the target.
        </p>
        <span class="badges">
          <a class="button primary" href={props.verdictLink?.(place.elsewhere)}>
            Show it in the verdict
          </a>
          <a class="button" href={hrefWith({ ...place.unit, call: null })}>
            Open {whereOf(place.unit)}
          </a>
        </span>
      </Empty>
    );
  }
  return place ? <Opened {...props} {...place} /> : <Waiting>Reading the graph…</Waiting>;
}

export function GraphView(props: Props) {
  const load = useLoad((signal) => get<GraphOverview>("graph", { file: props.file, quick: true }, signal), props.file);
  return load.data ? (
    <Placed {...props} overview={load.data} onEdit={load.reload} />
  ) : (
    <Unready load={load} what="the graph" />
  );
}
