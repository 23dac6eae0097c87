// Where the verdict's views get their numbers: from the daemon, or from a report's own data.
import { ApiError, get } from "../core/api";
import type { Steps, UnitId } from "../core/types";
import type { Curve, Heat, HeatAxis, Hop, Range, StepFigures, StepRange, SurveyOpDetails } from "./types";

export interface Source {
  identity: string;
  steps: Steps;
  curve(unit: UnitId, range: Range | undefined, signal: AbortSignal): Promise<Curve>;
  heat(unit: UnitId, by: HeatAxis, signal: AbortSignal, window?: Partial<StepRange> & { limit: number }): Promise<Heat>;
  op(unit: UnitId, name: string, signal: AbortSignal): Promise<SurveyOpDetails>;
  figures(range: StepRange | undefined, signal: AbortSignal): Promise<StepFigures>;
}

export interface Survey {
  file: string;
  steps: Steps;
  /** A graph of these runs shows several ranks as one. */
  merges: boolean;
  /** Changes as --follow adds to it. */
  edition?: string;
}

export const openSurvey = async (file: string, signal: AbortSignal): Promise<Survey> => ({
  file,
  ...(await get<Pick<Survey, "steps" | "merges">>("survey", { file }, signal)),
});

export const liveSource = ({ file, steps, edition }: Survey): Source => ({
  identity: `${file} ${edition}`,
  steps,
  curve: (unit, range, signal) => get("survey/curve", { file, ...unit, ...range }, signal),
  heat: (unit, by, signal, window) => get("survey/heat", { file, ...unit, by, ...window }, signal),
  op: (unit, op, signal) => get("survey/op", { file, ...unit, op }, signal),
  figures: (range, signal) => get("survey/steps", { file, ...range, limit: 500 }, signal),
});

export interface Snapshot {
  steps: Steps;
  figures: StepFigures;
  /** Each call's next hop, by its step, rank and position. */
  hops: Record<string, Hop | undefined>;
  units: (UnitId & { curve: Curve; rank_heat: Heat; step_heat: Heat; ops: Omit<SurveyOpDetails, "trail">[] })[];
}

function trailFrom(hops: Snapshot["hops"], start: UnitId & { position: number }) {
  const next = ({ step, rank, position }: typeof start) => hops[`${step} ${rank} ${position}`];
  const seen = new Set<Hop>();
  for (let hop = next(start); hop && !seen.has(hop); hop = next(hop)) seen.add(hop);
  return { total: seen.size, hops: [...seen] };
}

export function snapshotSource({ steps, figures, hops, units }: Snapshot): Source {
  const unitOf = (id: UnitId) => units.find(({ step, rank }) => step === id.step && rank === id.rank);
  const given = <T>(part: T | undefined) =>
    part ? Promise.resolve(part) : Promise.reject(new ApiError(404, "To stay small, this report leaves that out."));
  const cut = (curve: Curve | undefined, range?: Range) =>
    curve && range
      ? { ...curve, points: curve.points.filter(({ position }) => position >= range.from && position < range.to) }
      : curve;
  const opOf = (id: UnitId, name: string) => {
    const unit = unitOf(id);
    const op =
      [...(unit?.ops ?? []), ...(unit?.curve.points ?? [])].find((each) => each.name === name) ??
      Object.values(hops).find((hop) => hop?.name === name && hop.step === id.step && hop.rank === id.rank);
    const trail = op?.role === "inherits" ? trailFrom(hops, { ...id, position: op.position }) : { total: 0, hops: [] };
    return op && { producers: [], consumers: [], ...op, trail };
  };
  return {
    identity: "report",
    steps,
    curve: (id, range) => given(cut(unitOf(id)?.curve, range)),
    heat: (id, by) =>
      given(units.find((unit) => (by === "step" ? unit.rank === id.rank : unit.step === id.step))?.[`${by}_heat`]),
    op: (id, name) => given(opOf(id, name)),
    figures: (range) =>
      given({
        ...figures,
        points: figures.points.filter(({ first, last }) => !range || (last >= range.first && first <= range.last)),
      }),
  };
}
