import { relative } from "../core/format";
import type { Role } from "../core/types";
import { Badge } from "./text";

const ROLE_TEXTS = {
  cause: "makes the error",
  inherits: "only inherits an error",
  clean: "within rounding",
  unmeasured: "not measured",
  excused: "off, but no fault",
  unpaired: "has no golden call",
};

interface Judged {
  role: Role;
  error: number | null;
  floor?: number | null;
}

/** Wider than any margin of diagnose. */
const FAR_OVER_NOISE = 10;

/** A call without a finding may be unmeasured. Or it is far off, but was accepted, or nothing came of it. */
export function shownRole({ role, error, floor }: Judged) {
  if (role !== "clean") return role;
  return error === null ? "unmeasured" : floor && error > FAR_OVER_NOISE * floor ? "excused" : role;
}

export const roleText = (call: Judged) => ROLE_TEXTS[shownRole(call)];

export function RoleBadge(call: Judged) {
  if (call.role === "cause") return <Badge tone="cause">cause</Badge>;
  return <Badge tone={shownRole(call) === "clean" ? "good" : "muted"}>{roleText(call)}</Badge>;
}

/** From 0 at float32's rounding to 1 at an error of 100%, on a log scale. */
export const severity = (error: number) => Math.min(Math.max(1 + Math.log10(error) / 7, 0), 1);

export function ErrorBar({ error, role }: { error: number; role: Role }) {
  return (
    <span class={`error-bar ${role}`}>
      <span>{relative(error)}</span>
      <i>
        <i style={{ width: `${severity(error) * 100}%` }} />
      </i>
    </span>
  );
}

export function ErrorAndNoise({ error, floor }: { error: number | null; floor: number | null }) {
  if (error === null) return null;
  return (
    <span class="faint">
      error {relative(error)}, noise {relative(floor)}
    </span>
  );
}
