export interface Place {
  rank: number;
  host: string;
  local_id: number;
  model: string;
  pci_bus_id?: string;
}

/** Where a job's bad ranks are. */
export interface Placement {
  cluster_path: string;
  pattern: string;
  conclusion: string;
  first_ranks: number[];
  places: Place[];
  collective?: { name: string; from_rank: number; to_rank: number; type: string; bandwidth: number } | null;
}

export interface Host {
  host: string;
  first_rank: number;
  ranks: number;
  matrix?: number;
}

export interface Matrix {
  types: string[][];
  bandwidths: number[][];
}

export interface Cluster {
  machines: number;
  ranks: number;
  net_bandwidth?: number;
  devices: Place[];
  findings: { kind: string; host: string; rank?: number; text: string }[];
  hosts: Host[];
  matrices: Matrix[];
}

export const placeText = ({ host, local_id, model, pci_bus_id }: Place) =>
  `${host}, device ${local_id} (${[model, pci_bus_id].filter(Boolean).join(", ")})`;
