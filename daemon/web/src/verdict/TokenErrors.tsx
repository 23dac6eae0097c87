// The error of each token where a fault shows. It tells one wrong token from a wrong stretch, and from all of them.
import { scaleLinear } from "d3-scale";
import { useState } from "preact/hooks";
import { count, relative } from "../core/format";
import { Axes, errorAxis, Fitted, Legend, MARGIN, Tip } from "../ui/chart";
import { Card } from "../ui/controls";
import type { Suspect } from "./types";

const HEIGHT = 170;

function Plot({
  suspect: { token_errors, tokens_per_error: stride, noise },
  width,
}: {
  suspect: Suspect;
  width: number;
}) {
  const [hovered, setHovered] = useState<number>();
  const errors = token_errors.map(Number);
  const y = errorAxis([...errors.filter(Number.isFinite), noise], HEIGHT);
  const x = scaleLinear([0, errors.length * stride], [MARGIN.left, width - MARGIN.right]);
  const [base, slot] = [HEIGHT - MARGIN.bottom, x(stride) - x(0)];
  const thickness = Math.min(slot > 4 ? slot - 1.5 : slot, 24);
  const middle = (index: number) => x((index + 0.5) * stride);
  // A token that is exact keeps a stub, to tell it from one that was left out.
  const top = (error: number) => (Number.isFinite(error) ? Math.min(y.scale(error), base - 2) : MARGIN.top);
  const textOf = (index: number) => {
    const [first, error] = [index * stride, errors[index]!];
    const tokens = stride > 1 ? `the ${count(stride)} tokens from ${count(first)}` : `token ${count(first)}`;
    return `${tokens}: ${error < 0 ? "left out" : Number.isFinite(error) ? relative(error) : "NaN or infinity"}`;
  };
  return (
    <>
      <svg
        class="curve tokens"
        width={width}
        height={HEIGHT}
        role="img"
        aria-label="Error by token"
        onMouseLeave={() => setHovered(undefined)}
      >
        <Axes
          width={width}
          height={HEIGHT}
          caption={stride > 1 ? `tokens, the worst of each ${count(stride)}` : "tokens, one sequence after another"}
          x={{
            scale: (token) => x(token + 0.5),
            ticks: x.ticks(width / 110).filter((token) => Number.isInteger(token) && token < errors.length * stride),
            format: count,
          }}
          y={y}
        />
        {errors.map((error, index) => (
          <g key={index} aria-label={textOf(index)} onMouseEnter={() => setHovered(index)}>
            <rect
              class={error < 0 ? "left-out" : "slot"}
              x={x(index * stride)}
              width={slot}
              y={MARGIN.top}
              height={base - MARGIN.top}
            />
            {!(error < 0) && (
              <rect
                class="bar"
                x={middle(index) - thickness / 2}
                width={thickness}
                y={top(error)}
                height={base - top(error)}
              />
            )}
          </g>
        ))}
        <line class="noise" x1={MARGIN.left} x2={width - MARGIN.right} y1={y.scale(noise)} y2={y.scale(noise)} />
      </svg>
      {hovered !== undefined && hovered < errors.length && (
        <Tip x={middle(hovered)} y={MARGIN.top} width={width}>
          {textOf(hovered)}
        </Tip>
      )}
    </>
  );
}

export function TokenErrors({ suspect }: { suspect?: Suspect }) {
  if (!suspect?.token_errors.length) return null;
  const legend: [string, string][] = [["noise", "noise of the whole tensor"]];
  if (suspect.token_errors.includes(-1)) legend.push(["left-out", "left out"]);
  return (
    <Card title="Error by token" tools={<Legend items={legend} />}>
      <Fitted>{(width) => <Plot suspect={suspect} width={width} />}</Fitted>
    </Card>
  );
}
