/** Sizes are in bytes, times in microseconds and bandwidths in GB/s. */
export interface PerfKey {
  name: string;
  kernel: number;
  ranks: number;
  ranksPerNode: number;
  type: string;
  redop: string;
  place: string;
  size: number;
}

export interface PerfRow extends PerfKey {
  status: string;
  /** Absent from a result that 0.1.0 stored, where `failing` tells. */
  fails?: boolean;
  time?: number;
  baseline?: number;
  change?: number;
  threshold?: number;
  efficiency?: number;
  bound?: number;
  bus_factor?: number;
}

export interface PerfResult {
  verdict: string;
  counts: Record<string, number>;
  problems: { file?: string; run?: number; problem: string }[];
  hosts: string[];
  /** The statuses that fail this gate in some or all of their rows. */
  failing: string[];
  history?: string;
  rows: PerfRow[];
}

export interface Check {
  number: number;
  time_ms: number;
  label: string;
  verdict: string;
  accepted: boolean;
  counts: Record<string, number>;
  problems: string[];
}

export interface Trend {
  key: PerfKey;
  checks: number[];
  times: number[];
  baseline?: number;
  slower_since?: number;
  /** In the latest check; empty if that has no such row. */
  status: string;
  fails: boolean;
}

export interface History {
  histories: { name: string; checks: number; time_ms: number; verdict: string }[];
  name: string;
  checks: Check[];
  trends: Trend[];
}

/** What the rows of one curve share: all of the key but the size. */
export function seriesOf({ name, kernel, ranks, ranksPerNode, type, redop, place }: PerfKey): string {
  const layout = ranksPerNode && ranksPerNode !== ranks ? `${ranks} ranks, ${ranksPerNode} a node` : `${ranks} ranks`;
  return [
    name,
    kernel ? `kernel ${kernel}` : "",
    layout,
    type,
    redop,
    place && `${place}-place`.replace("out-", "out-of-"),
  ]
    .filter(Boolean)
    .join(" · ");
}

export function grouped<T>(items: T[], keyOf: (item: T) => string): Map<string, T[]> {
  const groups = new Map<string, T[]>();
  for (const item of items) {
    const key = keyOf(item);
    if (!groups.has(key)) groups.set(key, []);
    groups.get(key)!.push(item);
  }
  return groups;
}

export const PROBLEMS: Record<string, string | undefined> = {
  incomplete: "the benchmark did not run to its end",
  wrong: "the benchmark computed wrong values",
  "nothing-compared": "nothing could be compared",
};

/** "8 ok, 1 slower" */
export const countsText = (counts: Record<string, number>) =>
  Object.entries(counts)
    .filter(([, count]) => count)
    .map(([status, count]) => `${count} ${status}`)
    .join(", ");
