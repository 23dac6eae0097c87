// The part of the tree that has been loaded: a window of children for each opened node.
import { useLayoutEffect, useMemo } from "preact/hooks";
import { get, type Parameters } from "../core/api";
import { reconnections } from "../core/hooks";
import { Store, useStore } from "../core/store";
import { aroundOf, type Graph, type GraphNode, keyOf, type Level, type NodeRef, refOf } from "./types";

const WINDOW = 100;
const ROOT = "";

export type Row =
  | { kind: "node"; key: string; depth: number; node: GraphNode; parent: GraphNode; open: boolean }
  | { kind: "more"; key: string; depth: number; count: number; earlier: boolean; level: string };

export class Levels {
  readonly changed = new Store(0);
  error?: Error;
  private readonly loaded = new Map<string, Level>();
  private readonly pending = new Set<string>();
  /** The turn of the request that placed each level's window. */
  private readonly placed = new Map<string, number>();
  private turns = 0;
  private isStale = false;

  /** `open` outlives the levels, so that another rank shows the same modules opened. */
  constructor(
    private scope: Parameters,
    private readonly open: Set<string>,
  ) {}

  get ready() {
    return this.loaded.has(ROOT);
  }

  rows(level = ROOT, depth = 0, rows: Row[] = []): Row[] {
    const { parent, nodes = [], offset = 0, total = 0 } = this.loaded.get(level) ?? {};
    if (offset) rows.push({ kind: "more", key: `earlier:${level}`, depth, count: offset, earlier: true, level });
    for (const node of nodes) {
      const key = keyOf(node);
      const open = this.open.has(key) && node.children > 0;
      rows.push({ kind: "node", key, depth, node, parent: parent!, open });
      if (open) this.rows(key, depth + 1, rows);
    }
    const later = total - offset - nodes.length;
    if (later) rows.push({ kind: "more", key: `later:${level}`, depth, count: later, earlier: false, level });
    return rows;
  }

  /** Loads the root, and each opened node that shows. */
  fill(rows: Row[]) {
    const wanted = rows.flatMap((row) => (row.kind === "node" && row.open ? [row.node] : []));
    for (const node of [undefined, ...wanted]) {
      const key = node ? keyOf(node) : ROOT;
      if (!this.error && !this.loaded.has(key) && !this.pending.has(key)) void this.load(key, node, {});
    }
  }

  toggle(node: NodeRef, open = !this.open.has(keyOf(node))) {
    this.open[open ? "add" : "delete"](keyOf(node));
    this.announce();
  }

  /** `chain` runs from the root down to the node. */
  reveal(chain: NodeRef[]) {
    chain.slice(1).forEach((child, index) => {
      const parent = chain[index]!;
      const key = index ? keyOf(parent) : ROOT;
      this.open.add(key);
      if (!this.loaded.get(key)?.nodes.some((node) => keyOf(node) === keyOf(child))) {
        void this.load(key, parent, aroundOf(child));
      }
    });
    if (!this.pending.size) this.announce();
  }

  extend(key: string, earlier: boolean) {
    const old = this.loaded.get(key)!;
    const offset = earlier ? Math.max(old.offset - WINDOW, 0) : old.offset + old.nodes.length;
    void this.load(key, old.parent, { offset, limit: earlier ? old.offset - offset : WINDOW }, (level) => ({
      ...level,
      offset: Math.min(offset, old.offset),
      nodes: earlier ? [...level.nodes, ...old.nodes] : [...old.nodes, ...level.nodes],
    }));
  }

  /** Reads what is loaded again, and shows the old rows meanwhile. */
  refresh(scope: Parameters) {
    this.scope = scope;
    this.isStale = false;
    for (const [key, { parent, offset, nodes }] of this.loaded)
      void this.load(key, parent, { offset, limit: Math.min(Math.max(nodes.length, WINDOW), 10_000) });
  }

  private async load(key: string, parent: NodeRef | undefined, window: Parameters, join = (level: Level) => level) {
    const placesWindow = Object.keys(window).length > 0;
    const { scope } = this;
    const turn = ++this.turns;
    this.pending.add(key);
    try {
      const level = await get<Level>("graph/children", {
        ...scope,
        ...(parent && refOf(parent)),
        limit: WINDOW,
        ...window,
      });
      // The whole graph and its parts have different readers, so answers can pass each other.
      if (placesWindow ? turn > (this.placed.get(key) ?? 0) : !this.loaded.has(key)) {
        this.loaded.set(key, join(level));
        this.placed.set(key, placesWindow ? turn : 0);
        this.isStale ||= scope !== this.scope;
      }
    } catch (error) {
      this.error = error as Error;
    }
    this.pending.delete(key);
    if (this.isStale && !this.pending.size) this.refresh(this.scope);
    // The levels on a path come one after another, and are drawn together.
    if (!this.pending.size) this.announce();
  }

  private announce() {
    this.changed.set(this.changed.value + 1);
  }
}

export function useLevels(graph: Graph): { levels: Levels; rows: Row[] } {
  const open = useMemo(() => new Set<string>(), [graph.scope.file]);
  const scope = { ...graph.scope, micro_step: graph.microStep };
  const identity = JSON.stringify([scope, useStore(reconnections)]);
  const levels = useMemo(() => new Levels({ ...scope, quick: graph.quick }, open), [identity]);
  useLayoutEffect(() => levels.refresh({ ...scope, quick: graph.quick }), [graph.edition, graph.quick]);
  const version = useStore(levels.changed);
  const rows = useMemo(() => levels.rows(), [levels, version]);
  useLayoutEffect(() => levels.fill(rows), [levels, rows]);
  return { levels, rows };
}
