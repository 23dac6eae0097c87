// Search and filters, with next and previous.
import { useRef, useState } from "preact/hooks";
import { get } from "../core/api";
import { count } from "../core/format";
import { useAction, useKeys, useLoad } from "../core/hooks";
import { change, route, useRoute } from "../core/router";
import { Search, Select } from "../ui/controls";
import { Problem } from "../ui/states";
import { type Graph, type GraphOverview, type Hits, keyOf, type NodeRef, refOf } from "./types";

function filtersFor(graph: Graph, overview: GraphOverview): [string, string][] {
  const offered: [string, string, unknown][] = [
    ["all", "All nodes", true],
    ["cause", "Causes", graph.scope.survey],
    ["inherits", "Inherit an error", graph.scope.survey],
    ["error", "Errors", overview.comparison],
    ["warning", "Warnings", overview.comparison],
    ["pass", "Passed", overview.comparison],
    ["overflow", "Overflow", overview.overflow_check],
    ["unmatched", "Unmatched", overview.comparison],
    ["by_hand", "Changed by hand", overview.comparison],
  ];
  return offered.filter(([, , applies]) => applies).map(([filter, text]) => [filter, text]);
}

export function Finder({ graph, overview, selected }: { graph: Graph; overview: GraphOverview; selected?: NodeRef }) {
  const { q = "", filter: wanted } = useRoute().query;
  const filters = filtersFor(graph, overview);
  const filter = filters.find(([name]) => name === wanted)?.[0] ?? "all";
  const parameters = { ...graph.scope, micro_step: graph.microStep, q, filter, limit: 1 };
  const identity = JSON.stringify([parameters, graph.edition]);
  const hits = useLoad(graph.quick ? null : (signal) => get<Hits>("graph/search", parameters, signal), identity).data;
  const [place, setPlace] = useState<{ identity: string; key: string; index: number }>();
  const { error, run } = useAction();
  const input = useRef<HTMLInputElement>(null);
  const index = place?.identity === identity && selected && place.key === keyOf(selected) ? place.index : undefined;

  const jump = (move: "next" | "previous", asked = parameters, from = selected) =>
    run(async () => {
      const address = route.value;
      const { nodes, offset } = await get<Hits>("graph/search", { ...asked, ...(from && refOf(from)), move });
      if (!nodes[0] || route.value !== address) return;
      setPlace({ identity: JSON.stringify([asked, graph.edition]), key: keyOf(nodes[0]), index: offset });
      graph.select(nodes[0], { replace: true });
    });
  const find = (changes: { q?: string; filter?: string }) => {
    const asked = { ...parameters, ...changes };
    change({ q: asked.q, filter: asked.filter === "all" ? null : asked.filter }, { replace: true });
    if (asked.q || asked.filter !== "all") jump("next", asked, { name: "", side: "target" });
  };
  useKeys({ "/": () => input.current?.select(), n: () => jump("next"), p: () => jump("previous") });

  return (
    <div class="finder">
      <Search
        label="Search names  ( / )"
        inputRef={input}
        value={q}
        onInput={(q) => find({ q })}
        onEnter={(back) => jump(back ? "previous" : "next")}
      />
      <Select
        label="Filter"
        value={filter}
        options={filters.map(([name, text]) => [name, hits ? `${text} (${count(hits.counts[name] ?? 0)})` : text])}
        onChange={(filter) => find({ filter })}
      />
      <div class="segments">
        <button aria-label="Previous" title="Previous (p)" disabled={!hits?.total} onClick={() => jump("previous")}>
          ↑
        </button>
        <button aria-label="Next" title="Next (n)" disabled={!hits?.total} onClick={() => jump("next")}>
          ↓
        </button>
      </div>
      <output class="faint" aria-label="Hits">
        {hits &&
          (q || filter !== "all") &&
          (hits.total ? `${index === undefined ? "–" : count(index + 1)} of ${count(hits.total)}` : "None")}
      </output>
      <Problem error={error} />
    </div>
  );
}
