// The way from a call that inherits an error back to its cause, as a path with a stop for each call.
import { useState } from "preact/hooks";
import { count, plural } from "../core/format";
import { useKeys } from "../core/hooks";
import { go } from "../core/router";
import type { UnitId } from "../core/types";
import { ErrorBar } from "../ui/role";
import { OpName } from "../ui/text";
import type { Hop, Trail } from "./types";

const ENDS_SHOWN = 2;

function linkText(hop: Hop, before: UnitId): string {
  const texts: Record<Hop["link"], string> = {
    input: "takes an input from",
    result: "has its result from",
    forward: "uses the tensors of",
    sent: `receives it from rank ${hop.rank}`,
    before: "not recorded; the last call before it that is off",
    verdict:
      hop.step < before.step
        ? `starts from weights spoiled in step ${hop.step}, on rank ${hop.rank}`
        : `not recorded; the first suspect, on rank ${hop.rank}`,
  };
  return texts[hop.link];
}

const crosses = (hop?: Hop) => hop?.link === "sent" || hop?.link === "verdict";

export function TrailPath({
  trail: { hops, total },
  from,
  linkTo,
}: {
  trail: Trail;
  from: UnitId;
  linkTo: (hop: Hop) => string;
}) {
  const [whole, setWhole] = useState(false);
  const [next, last] = [hops[0], hops.at(-1)];
  useKeys({ c: () => next && go(linkTo(next)) });
  if (!last) return null;

  const isShown = (index: number) =>
    whole ||
    hops.length <= 2 * ENDS_SHOWN + 1 ||
    index < ENDS_SHOWN ||
    index >= hops.length - ENDS_SHOWN ||
    crosses(hops[index]);
  const shown = [...hops.keys()].filter(isShown);
  return (
    <nav class="trail" aria-label="Trail">
      <header>
        <h3>
          Trail to the cause <span class="faint">{plural(total, "call")}</span>
        </h3>
        {last.role === "cause" && (
          <a class="button small primary" href={linkTo(last)}>
            Go to the cause
          </a>
        )}
      </header>
      <ol>
        {shown.map((index, place) => {
          const hop = hops[index]!;
          const skipped = index - (shown[place - 1] ?? -1) - 1 + (hop === last ? total - hops.length : 0);
          return [
            skipped > 0 && (
              <li key={`before ${index}`} class="skipped">
                <button class="link" disabled={whole} onClick={() => setWhole(true)}>
                  {count(skipped)} more
                </button>
              </li>
            ),
            <li key={index} class={`${hop.role} by-${hop.link}`}>
              <span class="remark">{linkText(hop, hops[index - 1] ?? from)}</span>
              <a href={linkTo(hop)}>
                <OpName name={hop.name} />
              </a>
              {hop.error !== null && <ErrorBar error={hop.error} role={hop.role} />}
            </li>,
          ];
        })}
      </ol>
    </nav>
  );
}
