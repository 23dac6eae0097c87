// Matching and unmatching by hand. Both are saved in the vis.db.
import { useState } from "preact/hooks";
import { get, post } from "../core/api";
import { count } from "../core/format";
import { useAction, useLoad } from "../core/hooks";
import { Search } from "../ui/controls";
import { Problem } from "../ui/states";
import { OpName } from "../ui/text";
import type { Graph, GraphNode, Hits, NodeDetails } from "./types";

const CANDIDATES_SHOWN = 8;

/** The number of dot-separated parts that two names share. */
function likeness(name: string, other: string): number {
  const parts = new Set(name.split("."));
  return (
    other.split(".").filter((part) => parts.has(part)).length +
    Number(name.includes(".backward") === other.includes(".backward")) * 10
  );
}

function Candidates({
  graph,
  node,
  disabled,
  onPick,
}: {
  graph: Graph;
  node: GraphNode;
  disabled: boolean;
  onPick: (other: GraphNode) => void;
}) {
  const [words, setWords] = useState("");
  const otherSide = node.side === "target" ? "golden" : "target";
  const parameters = { ...graph.scope, filter: `${otherSide}_only`, q: words, limit: 1000 };
  const { data, error } = useLoad(
    (signal) => get<Hits>("graph/search", parameters, signal),
    [parameters, graph.edition],
  );
  const candidates = data?.nodes
    .filter(({ type }) => type === node.type)
    .sort((a, b) => likeness(node.name, b.name) - likeness(node.name, a.name));
  return (
    <>
      <Search label={`Search the ${otherSide} run's unmatched nodes`} value={words} onInput={setWords} />
      <Problem error={error} />
      <ul class="candidates">
        {candidates?.slice(0, CANDIDATES_SHOWN).map((other) => (
          <li key={other.name}>
            <OpName name={other.name} />
            <button
              class="small"
              disabled={disabled}
              aria-label={`Match with ${other.name}`}
              onClick={() => onPick(other)}
            >
              Match
            </button>
          </li>
        ))}
      </ul>
      {candidates?.length === 0 && (
        <p class="faint">
          The {otherSide} run has no unmatched {node.type === "api" ? "API" : node.type}
          {words ? " with these words" : ". Unmatch the one that you want first"}.
        </p>
      )}
      {candidates && candidates.length > CANDIDATES_SHOWN && (
        <p class="faint">Search to see the other {count(candidates.length - CANDIDATES_SHOWN)}.</p>
      )}
    </>
  );
}

export function Matching({ graph, details, onEdit }: { graph: Graph; details: NodeDetails; onEdit: () => void }) {
  const [children, setChildren] = useState(true);
  const { busy, error, run } = useAction();
  const edit = (route: string, target: string, golden?: string) =>
    run(async () => {
      const { file, step, rank } = graph.scope;
      await post(route, { file, step, rank, target, golden, children });
      graph.select({ name: target, side: "target" }, { replace: true });
      onEdit();
    });
  const match = (other: GraphNode) => {
    const [target, golden] = details.side === "target" ? [details, other] : [other, details];
    edit("graph/match", target.name, golden.name);
  };
  return (
    <div class="matching">
      {details.match === null ? (
        <Candidates graph={graph} node={details} disabled={busy} onPick={match} />
      ) : (
        <div class="matched">
          <OpName name={details.match} />
          <button class="small" disabled={busy} onClick={() => edit("graph/unmatch", details.name)}>
            Unmatch
          </button>
        </div>
      )}
      {details.children > 0 && (
        <label class="check">
          <input type="checkbox" checked={children} onChange={() => setChildren(!children)} /> Also the calls inside
        </label>
      )}
      <Problem error={error} />
    </div>
  );
}
