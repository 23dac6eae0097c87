import type { Parameters } from "../core/api";
import type { Role, Side, Steps, UnitId, Verdict } from "../core/types";
import type { Frame } from "../ui/text";

export interface GraphOverview {
  comparison: boolean;
  mode: string | null;
  overflow_check: boolean;
  micro_steps: number;
  steps: Steps;
  /** In the first step and rank. */
  first_nodes: number;
  matched_by_hand: boolean;
}

export interface NodeRef {
  name: string;
  side: Side;
}

export interface GraphNode extends NodeRef {
  type: "module" | "api" | "collection";
  match: string | null;
  unmatched: boolean;
  by_hand: boolean;
  verdict: Verdict | null;
  overflow: string | null;
  golden_overflow: string | null;
  micro_step: number;
  children: number;
  role: Role | null;
  error: number | null;
  floor: number | null;
  below: { causes: number; errors: number; unmatched: number };
}

export interface Level {
  parent: GraphNode;
  total: number;
  offset: number;
  nodes: GraphNode[];
}

export interface Hits {
  total: number;
  offset: number;
  counts: Record<string, number>;
  nodes: GraphNode[];
}

export type Fields = Record<string, string | undefined>;

export interface ValuePair {
  section: string;
  name: string | null;
  golden_name: string | null;
  target: Fields | null;
  golden: Fields | null;
}

export interface NodeSide {
  stack: Frame[];
  merge: string[];
  communication: string;
  peers: { rank: number; name: string; state: string }[];
}

/** A call as its own rank and the verdict name it, which a merged graph does not. */
export interface Call extends UnitId {
  name: string;
}

export interface NodeDetails extends GraphNode {
  call: Call | null;
  path: GraphNode[];
  values: ValuePair[];
  value_count: number;
  target: NodeSide | null;
  golden: NodeSide | null;
}

export interface Flow {
  parent: GraphNode;
  offset: number;
  calls: GraphNode[];
  sources: GraphNode[];
  edges: { from: number; to: number; role: Role }[];
}

/** What all parts of the graph view share. */
export interface Graph {
  /** The parameters that name the file, its survey, the step and the rank. */
  scope: Parameters & { file: string; survey?: string; step: number; rank: number };
  microStep?: number;
  /** Changes when the file has been edited. */
  edition: number;
  /** Until a large graph is loaded, only parts of it are read, and nothing can be counted. */
  quick: boolean;
  colours: "cause" | "msprobe";
  select: (node: NodeRef, options?: { replace?: boolean }) => void;
}

export const keyOf = (node: NodeRef) => `${node.side}:${node.name}`;
export const refOf = (node: NodeRef) => ({ node: node.name, side: node.side === "golden" ? node.side : null });
export const aroundOf = (node?: NodeRef) => ({ around: node?.name, around_side: node?.side });

/** The class that colours a node. */
export function toneOf(node: GraphNode, colours: Graph["colours"]): string {
  if (colours === "msprobe") return `msprobe-${node.unmatched ? "unmatched" : (node.verdict ?? "none")}`;
  return node.role === "cause"
    ? "cause"
    : node.below.causes
      ? "holds-cause"
      : (node.role ?? (node.children ? "" : "unpaired"));
}
