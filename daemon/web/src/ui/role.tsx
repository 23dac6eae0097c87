import { relative } from "../core/format";
import type { Role } from "../core/types";
import { Badge } from "./text";

export const ROLE_TEXT: Record<Role, string> = {
  cause: "makes the error",
  inherits: "only inherits an error",
  clean: "within rounding",
  unpaired: "has no golden call",
};

export function RoleBadge({ role }: { role: Role }) {
  if (role === "cause") return <Badge tone="cause">cause</Badge>;
  return <Badge tone={role === "clean" ? "good" : "muted"}>{ROLE_TEXT[role]}</Badge>;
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
