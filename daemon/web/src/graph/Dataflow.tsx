// The calls of one module as a diagram, with the edges that diagnose recovers from the values.
import { Graph as Diagram, layout } from "@dagrejs/dagre";
import { useLayoutEffect, useMemo } from "preact/hooks";
import { get } from "../core/api";
import { count, relative } from "../core/format";
import { useLoad, useWidth } from "../core/hooks";
import { Unready } from "../ui/states";
import { OpName } from "../ui/text";
import { aroundOf, type Flow, type Graph, type GraphNode, keyOf, type NodeDetails, refOf, toneOf } from "./types";

const LETTER_WIDTH = 6.7;
const CALLS_DRAWN = 60;
const SMALLEST_SCALE = 0.75;

interface Point {
  x: number;
  y: number;
}

interface Box extends Point {
  width: number;
  height: number;
}

/** Two short lines. The tree beside the diagram has the whole name. */
function labelOf({ name, type, error }: GraphNode): [string, string] {
  const parts = name.split(".");
  const size = error === null ? "" : relative(error);
  if (parts[0] === "Parameter") return [parts.slice(1, -2).slice(-2).join("."), size];
  if (type === "api") return [parts.slice(1, 3).join(".") || name, size];
  if (name.includes(".parameters_grad")) return ["gradients", size];
  if (type === "collection" || parts.length < 5) return [parts.length < 4 ? name : parts[1]!, size];
  const path = parts.slice(1, -3);
  const own = path.slice(/^\d+$/.test(path.at(-1)!) ? -2 : -1).join(".");
  return [own, size];
}

/** Without the calls that have no record, such as views and casts, or that only the golden run makes: no edge meets them. */
function recordedPart(flow: Flow): Flow {
  const all = [...flow.calls, ...flow.sources];
  const calls = flow.calls.filter((call) => call.side === "target" && (call.role !== null || call.children > 0));
  const indexOf = (index: number) => [...calls, ...flow.sources].indexOf(all[index]!);
  return {
    ...flow,
    calls,
    edges: flow.edges.map((edge) => ({ ...edge, from: indexOf(edge.from), to: indexOf(edge.to) })),
  };
}

function arrange({ calls, sources, edges }: Flow) {
  const diagram = new Diagram().setGraph({ nodesep: 10, ranksep: 30, edgesep: 10, marginx: 12, marginy: 14 });
  const nodes = [...calls, ...sources];
  nodes.forEach((node, index) => {
    const [title, note] = labelOf(node);
    const width = Math.max(title.length, 6) * LETTER_WIDTH + 18;
    diagram.setNode(String(index), { width, height: note ? 38 : 26 });
  });
  for (const { from, to } of edges) diagram.setEdge(String(from), String(to), { weight: 2 });
  // An unseen edge keeps a call that nothing here feeds at its place in time.
  calls.slice(1).forEach((_, before) => {
    const fed = edges.some(({ to }) => to === before + 1);
    if (!fed) diagram.setEdge(String(before), String(before + 1), { weight: 1 });
  });
  layout(diagram);
  return {
    size: diagram.graph() as Box,
    boxes: nodes.map((node, index) => ({
      node,
      outside: index >= calls.length,
      ...(diagram.node(String(index)) as Box),
    })),
    lines: edges.map((edge) => ({
      ...edge,
      ...(diagram.edge(String(edge.from), String(edge.to)) as { points: Point[] }),
    })),
  };
}

/** Rounds the corners by going through the middles of the segments. */
function smooth(points: Point[]): string {
  const curves = points.slice(1, -1).map((point, index) => {
    const next = points[index + 2]!;
    const end = index + 3 === points.length ? next : { x: (point.x + next.x) / 2, y: (point.y + next.y) / 2 };
    return `Q${point.x} ${point.y} ${end.x} ${end.y}`;
  });
  return `M${points[0]!.x} ${points[0]!.y}${curves.join("")}`;
}

function Drawing({ flow, graph, selected }: { flow: Flow; graph: Graph; selected?: string }) {
  const { size, boxes, lines } = useMemo(() => arrange(flow), [flow]);
  const { ref, width } = useWidth();
  const scale = Math.max(Math.min(width / size.width, 1), SMALLEST_SCALE);

  useLayoutEffect(() => {
    const pane = ref.current!;
    pane.scrollTo((pane.scrollWidth - pane.clientWidth) / 2, 0);
  }, [flow, width > 0]);
  useLayoutEffect(() => {
    ref.current?.querySelector(".selected")?.scrollIntoView({ block: "nearest", inline: "nearest" });
  }, [flow, selected, width > 0]);

  return (
    <div class="drawing" ref={ref}>
      <svg
        viewBox={`0 0 ${size.width} ${size.height}`}
        width={size.width * scale}
        height={size.height * scale}
        role="img"
        aria-label="Dataflow"
      >
        <marker
          id="arrow"
          viewBox="0 0 8 8"
          refX="7"
          refY="4"
          markerWidth="7"
          markerHeight="7"
          markerUnits="userSpaceOnUse"
          orient="auto"
        >
          <path d="M0 0L8 4L0 8z" />
        </marker>
        {lines.map(({ from, to, role, points }) => (
          <path
            key={`${from} ${to}`}
            class={`edge ${graph.colours === "cause" ? role : ""}`}
            d={smooth(points)}
            marker-end="url(#arrow)"
          />
        ))}
        {boxes.map(({ node, outside, x, y, width, height }) => {
          const [title, note] = labelOf(node);
          const classes = [toneOf(node, graph.colours), outside && "outside", keyOf(node) === selected && "selected"];
          return (
            <g
              key={keyOf(node)}
              class={`box ${classes.filter(Boolean).join(" ")}`}
              transform={`translate(${x} ${y})`}
              onClick={() => graph.select(node)}
            >
              <title>{node.name}</title>
              <rect x={-width / 2} y={-height / 2} width={width} height={height} rx={node.type === "api" ? 13 : 4} />
              <text y={note ? -3 : 4}>{title}</text>
              <text class="note" y="11">
                {note}
              </text>
            </g>
          );
        })}
      </svg>
    </div>
  );
}

/** Laying a diagram out takes a while, so the tree goes first, and a held arrow key lays out none. */
const pause = () => new Promise((resolve) => setTimeout(resolve, 150));

export function Dataflow({ graph, details }: { graph: Graph; details?: NodeDetails }) {
  // A module that only wraps one call has no flow to show.
  const chain = details ? [...details.path, details] : [];
  const opened = chain.findLast(({ children }) => children > 2) ?? chain[0];
  const held = opened && chain[chain.indexOf(opened) + 1];
  const around = (opened?.children ?? 0) > CALLS_DRAWN ? held : undefined;
  const parameters = { ...graph.scope, ...(opened && refOf(opened)), ...aroundOf(around) };
  const load = useLoad(
    (signal) => pause().then(() => get<Flow>("graph/flow", parameters, signal)),
    [parameters, graph.edition],
  );
  const flow = useMemo(() => load.data && recordedPart(load.data), [load.data]);
  if (!flow) return <Unready load={load} what="the dataflow" />;
  const { parent, offset, calls } = load.data!;
  return (
    <>
      <header class="pane-title">
        <h2>Dataflow</h2>
        <OpName name={parent.name} />
        {calls.length < parent.children && (
          <span class="faint">
            Calls {count(offset + 1)} to {count(offset + calls.length)} of {count(parent.children)}
          </span>
        )}
      </header>
      {flow.calls.length > 0 && <Drawing flow={flow} graph={graph} selected={held && keyOf(held)} />}
    </>
  );
}
