// Where the verdict view gets its numbers: from the daemon, or from a report's own data.
import { get } from "../core/api";
import type { Steps, UnitId } from "../core/types";
import type { Curve, Heat, HeatAxis, Range, SurveyOpDetails } from "./types";

export interface Source {
  identity: string;
  steps: Steps;
  curve(unit: UnitId, range: Range | undefined, signal: AbortSignal): Promise<Curve>;
  heat(unit: UnitId, by: HeatAxis, signal: AbortSignal): Promise<Heat>;
  op(unit: UnitId, name: string, signal: AbortSignal): Promise<SurveyOpDetails>;
}

export const liveSource = (file: string, steps: Steps): Source => ({
  identity: file,
  steps,
  curve: (unit, range, signal) => get("survey/curve", { file, ...unit, ...range }, signal),
  heat: (unit, by, signal) => get("survey/heat", { file, ...unit, by }, signal),
  op: (unit, op, signal) => get("survey/op", { file, ...unit, op }, signal),
});

export interface Snapshot {
  steps: Steps;
  units: (UnitId & { curve: Curve; rank_heat: Heat; step_heat: Heat; ops: SurveyOpDetails[] })[];
}

export function snapshotSource({ steps, units }: Snapshot): Source {
  const within = <T>(id: UnitId, pick: (unit: Snapshot["units"][number]) => T | undefined) => {
    const unit = units.find(({ step, rank }) => step === id.step && rank === id.rank);
    const picked = unit && pick(unit);
    return picked ? Promise.resolve(picked) : Promise.reject(new Error("To stay small, this report leaves that out."));
  };
  const cut = (curve: Curve, { from, to }: Range) => ({
    ...curve,
    points: curve.points.filter(({ position }) => position >= from && position < to),
  });
  return {
    identity: "report",
    steps,
    curve: (id, range) => within(id, ({ curve }) => (range ? cut(curve, range) : curve)),
    heat: (id, by) => within(id, (unit) => unit[`${by}_heat`]),
    op: (id, name) =>
      within(id, ({ curve, ops }) => {
        const point = curve.points.find((op) => op.name === name);
        return ops.find((op) => op.name === name) ?? (point && { ...point, producers: [], consumers: [] });
      }),
  };
}
