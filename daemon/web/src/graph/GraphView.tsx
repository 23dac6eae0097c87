// One merged tree of both runs, the dataflow of the opened module, and the selected node.
import type { ComponentChildren } from "preact";
import { useState } from "preact/hooks";
import { get, getFile, saveFile } from "../core/api";
import { useAction, useLoad } from "../core/hooks";
import { change, numberIn, useRoute } from "../core/router";
import { nearestUnit, Segments, Select, UnitSelect } from "../ui/controls";
import { Empty, Problem, Unready } from "../ui/states";
import type { Suspect } from "../verdict/types";
import { Dataflow } from "./Dataflow";
import { Details } from "./Details";
import { Finder } from "./Finder";
import { Tree } from "./Tree";
import { type Graph, type GraphOverview, type Hits, type NodeDetails, type NodeRef, refOf } from "./types";

interface Props {
  file: string;
  /** From diagnose. A bare vis.db has neither. */
  survey?: string;
  suspects?: Suspect[];
  notice?: ComponentChildren;
}

/** Where the view opens when the address names no node: on the first thing that is wrong. */
async function firstFault(graph: Graph, overview: GraphOverview, signal: AbortSignal): Promise<NodeRef | null> {
  const filter = graph.scope.survey ? "cause" : overview.comparison ? "error" : "overflow";
  const parameters = { ...graph.scope, micro_step: graph.microStep, filter, limit: 1 };
  return (await get<Hits>("graph/search", parameters, signal)).nodes[0] ?? null;
}

function ExportMatches({ graph }: { graph: Graph }) {
  const { file, step, rank } = graph.scope;
  const parameters = { file, step, rank };
  const edited = useLoad(
    (signal) => get<Hits>("graph/search", { ...graph.scope, filter: "by_hand", limit: 1 }, signal),
    [graph.scope, graph.edition],
  );
  const { error, run } = useAction();
  const save = async () => saveFile("data_mapping.yaml", [await getFile("graph/mapping", parameters)]);
  if (!edited.data?.total) return null;
  return (
    <>
      <button title="The matches made by hand, as a file for compare -dm" onClick={() => run(save)}>
        Export matches
      </button>
      <Problem error={error} />
    </>
  );
}

function Opened({ file, survey, suspects = [], notice, overview }: Props & { overview: GraphOverview }) {
  const { query } = useRoute();
  const [edition, setEdition] = useState(0);
  const first = suspects[0];
  const unit = nearestUnit(overview.steps, {
    step: numberIn(query.step) ?? first?.step ?? undefined,
    rank: numberIn(query.rank) ?? first?.rank ?? undefined,
  });
  const graph: Graph = {
    scope: { file, survey, ...unit },
    microStep: numberIn(query.micro),
    edition,
    colours: survey && query.colours !== "msprobe" ? "cause" : "msprobe",
    select: (node, options) => change({ ...unit, ...refOf(node) }, options),
  };
  const here = suspects.filter((suspect) => {
    const { step, rank } = nearestUnit(overview.steps, { step: suspect.step ?? 0, rank: suspect.rank ?? 0 });
    return step === unit.step && rank === unit.rank;
  });
  const named: NodeRef | undefined = query.node
    ? { name: query.node, side: query.side === "golden" ? "golden" : "target" }
    : undefined;
  const fault = useLoad(named ? null : (signal) => firstFault(graph, overview, signal), [graph.scope, graph.microStep]);
  const selected = named ?? (fault.loading ? undefined : (fault.data ?? undefined));
  const parameters = selected && { ...graph.scope, ...refOf(selected) };
  const load = useLoad(parameters ? (signal) => get<NodeDetails>("graph/node", parameters, signal) : null, [
    parameters,
    edition,
  ]);
  const details = load.data;
  const settled = load.loading ? undefined : details;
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
            onChange={(page) => change({ micro: page < 0 ? null : page, node: null, side: null })}
          />
        )}
        <Finder graph={graph} overview={overview} selected={settled ?? selected} />
        {overview.comparison && <ExportMatches graph={graph} />}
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
          <div class="pane flow">
            {!fault.loading && (details || !load.loading) && <Dataflow graph={graph} details={details} />}
          </div>
        )}
        <div class="pane scrolls">
          {details ? (
            <Details
              graph={graph}
              details={details}
              suspect={here.find(({ op }) => op === details.name)}
              onEdit={() => setEdition(edition + 1)}
            />
          ) : selected || fault.loading ? (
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

export function GraphView(props: Props) {
  const load = useLoad((signal) => get<GraphOverview>("graph", { file: props.file }, signal), props.file);
  return load.data ? <Opened {...props} overview={load.data} /> : <Unready load={load} what="the graph" />;
}
