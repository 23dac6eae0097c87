import { useLayoutEffect, useMemo, useRef } from "preact/hooks";
import { count, plural } from "../core/format";
import { ErrorBar } from "../ui/role";
import { Empty, Problem, Waiting } from "../ui/states";
import { Badge, OpName } from "../ui/text";
import { type Levels, type Row, useLevels } from "./levels";
import { type Graph, type GraphNode, keyOf, type NodeDetails, type NodeRef, toneOf } from "./types";

const SCROLL_MARGIN = 80;
const SCROLL_FRAMES = 5;

type NodeRow = Extract<Row, { kind: "node" }>;

export function MatchBadges({ node }: { node: GraphNode }) {
  return (
    <>
      {node.unmatched && <Badge tone={node.side === "golden" ? "golden" : "muted"}>{node.side} only</Badge>}
      {node.by_hand && node.match && <Badge tone="good">matched by hand</Badge>}
      {node.overflow && <Badge tone="warning">overflow: {node.overflow}</Badge>}
      {node.golden_overflow && <Badge tone="golden">golden overflow: {node.golden_overflow}</Badge>}
    </>
  );
}

function Marks({ row: { node, open }, graph }: { row: NodeRow; graph: Graph }) {
  const { causes = 0, errors = 0, unmatched = 0 } = graph.quick ? {} : node.below;
  const byCause = graph.colours === "cause";
  return (
    <span class="marks">
      <MatchBadges node={node} />
      {!open && !node.unmatched && unmatched > 0 && <span class="inside">{count(unmatched)} unmatched</span>}
      {byCause && node.role === "cause" && <Badge tone="cause">cause</Badge>}
      {byCause && !open && causes > 0 && <span class="inside cause">{plural(causes, "cause")} inside</span>}
      {byCause && node.role && node.error !== null && <ErrorBar error={node.error} role={node.role} />}
      {!byCause && !open && errors > 0 && <span class="inside">{plural(errors, "error")} inside</span>}
      {!byCause && node.verdict && node.verdict !== "pass" && <Badge tone={node.verdict}>{node.verdict}</Badge>}
    </span>
  );
}

function TreeRow({ row, graph, levels, selected }: { row: Row; graph: Graph; levels: Levels; selected: boolean }) {
  const style = { "--depth": row.depth };
  if (row.kind === "more") {
    return (
      <div class="row more" style={style}>
        <button class="link" onClick={() => levels.extend(row.level, row.earlier)}>
          Show {row.earlier ? "earlier" : "later"} calls ({count(row.count)})
        </button>
      </div>
    );
  }
  const { node, open } = row;
  const pick = () => {
    if (node.children && (selected || !open)) levels.toggle(node);
    graph.select(node);
  };
  const toggle = (event: Event) => {
    event.stopPropagation();
    levels.toggle(node);
  };
  return (
    <div
      id={selected ? "selected-node" : undefined}
      class={`row ${toneOf(node, graph.colours)}`}
      role="treeitem"
      aria-level={row.depth + 1}
      aria-selected={selected}
      aria-expanded={node.children ? open : undefined}
      style={style}
      onClick={pick}
    >
      <span class={node.children ? "twist" : "leaf"} onClick={node.children ? toggle : undefined} />
      <span class="name">
        <OpName name={node.name} within={row.parent.name} />
        {node.match !== null && node.match !== node.name && (
          <span class="other">
            ↔ <OpName name={node.match} />
          </span>
        )}
      </span>
      <Marks row={row} graph={graph} />
    </div>
  );
}

/** A tree may show thousands of rows, of which a selection changes two. */
function KeptRow(props: Parameters<typeof TreeRow>[0]) {
  const { row, graph, levels, selected } = props;
  const shown = row.kind === "node" ? [row.node, row.open] : [row.count, row.level];
  return useMemo(() => <TreeRow {...props} />, [...shown, levels, selected, graph.colours, graph.quick]);
}

/** Returns false for a key that is not the tree's. */
function move(key: string, rows: NodeRow[], at: number, graph: Graph, levels: Levels): boolean {
  const row = rows[at];
  const select = (next?: NodeRow) => next && graph.select(next.node, { replace: true });
  const actions: Record<string, (() => unknown) | undefined> = {
    ArrowDown: () => select(rows[at + 1]),
    ArrowUp: () => select(rows[at - 1]),
    Home: () => select(rows[0]),
    End: () => select(rows.at(-1)),
    Enter: () => row && levels.toggle(row.node),
    ArrowRight: () => row?.node.children && (row.open ? select(rows[at + 1]) : levels.toggle(row.node, true)),
    ArrowLeft: () =>
      row && (row.open ? levels.toggle(row.node, false) : select(rows.find(({ key }) => key === keyOf(row.parent)))),
  };
  actions[key]?.();
  return key in actions;
}

/** Not scrollIntoView, which on a narrow screen would move the whole page too. Returns false if no row is selected. */
function scrollToSelected(list: HTMLElement): boolean {
  const [inner, outer] = [list.querySelector("#selected-node")?.getBoundingClientRect(), list.getBoundingClientRect()];
  if (!inner) return false;
  const far = inner.top > outer.bottom + inner.height || inner.bottom < outer.top - inner.height;
  const margin = Math.min(SCROLL_MARGIN, outer.height / 4);
  const [above, below] = [inner.top - outer.top - margin, inner.bottom - outer.bottom + margin];
  list.scrollTop += far ? (above + below) / 2 : above < 0 ? above : Math.max(below, 0);
  return true;
}

export function Tree({ graph, selected, details }: { graph: Graph; selected?: NodeRef; details?: NodeDetails }) {
  const { levels, rows } = useLevels(graph);
  const selectedKey = selected && keyOf(selected);
  const nodeRows = rows.filter((row) => row.kind === "node");
  const at = nodeRows.findIndex(({ key }) => key === selectedKey);
  const list = useRef<HTMLDivElement>(null);

  useLayoutEffect(() => details && levels.reveal([...details.path, details]), [levels, details]);
  useLayoutEffect(() => {
    // A row gets its true height only once it is in view, which may push the selected one out again.
    let frame = 0;
    const scroll = (times: number) => {
      if (list.current && scrollToSelected(list.current) && times > 1)
        frame = requestAnimationFrame(() => scroll(times - 1));
    };
    scroll(SCROLL_FRAMES);
    return () => cancelAnimationFrame(frame);
  }, [selectedKey, at >= 0, levels]);

  if (levels.error) {
    return (
      <Empty title="Cannot show the tree">
        <Problem error={levels.error} />
      </Empty>
    );
  }
  if (!levels.ready) return <Waiting>Reading the graph…</Waiting>;
  if (!rows.length) return <Empty title="This graph has no calls" />;
  return (
    <div
      class="tree"
      role="tree"
      aria-label="Calls"
      aria-activedescendant={at >= 0 ? "selected-node" : undefined}
      tabIndex={0}
      ref={list}
      onKeyDown={(event) =>
        event.target === list.current && move(event.key, nodeRows, at, graph, levels) && event.preventDefault()
      }
    >
      {rows.map((row) => (
        <KeptRow key={row.key} row={row} graph={graph} levels={levels} selected={row.key === selectedKey} />
      ))}
    </div>
  );
}
