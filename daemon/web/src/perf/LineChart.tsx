import { scaleLinear, scaleLog } from "d3-scale";
import type { ComponentChildren } from "preact";
import { useState } from "preact/hooks";
import { Axes, diamond, Fitted, linePath, MARGIN, thinned, Tip } from "../ui/chart";

const HEIGHT = 260;

export interface Sample {
  x: number;
  value?: number;
  baseline?: number;
  bound?: number;
  flagged: boolean;
  tip: ComponentChildren;
}

interface Props {
  label: string;
  caption: string;
  samples: Sample[];
  logX?: boolean;
  /** Bandwidth is drawn from zero, time on a log scale, and a trend around its values. */
  y: "zero" | "log" | "fitted";
  formatX: (x: number) => string;
  formatY: (y: number) => string;
}

function Plot({ label, caption, samples, logX, y: kind, formatX, formatY, width }: Props & { width: number }) {
  const [hovered, setHovered] = useState<Sample>();
  const all = samples
    .flatMap(({ value, baseline, bound }) => [value ?? 0, baseline ?? 0, bound ?? 0])
    .filter((value) => value > 0);
  const [low, high] = all.length ? [Math.min(...all), Math.max(...all)] : [1, 1];
  const x = (logX ? scaleLog() : scaleLinear())
    .domain([samples[0]!.x, samples.at(-1)!.x])
    .range([MARGIN.left + 24, width - MARGIN.right - 12]);
  const domain =
    kind === "zero" ? [0, high * 1.05] : kind === "log" ? [low / 1.3, high * 1.3] : [low * 0.95, high * 1.05];
  const y = (kind === "log" ? scaleLog() : scaleLinear()).domain(domain).range([HEIGHT - MARGIN.bottom, MARGIN.top]);
  const round = (tick: number) =>
    kind !== "log" || high / low < 3 || (high / low < 200 ? /^[125]e/ : /^1e/).test(tick.toExponential());
  const line = (field: "value" | "baseline" | "bound") => {
    const points = samples.flatMap((sample): [number, number][] =>
      sample[field] ? [[x(sample.x), y(sample[field])]] : [],
    );
    // One point makes no line.
    return points.length === 1 ? `M${points[0]![0] - 24} ${points[0]![1]}h48` : linePath(points);
  };
  const hover = (event: MouseEvent) => {
    const left = event.clientX - (event.currentTarget as Element).getBoundingClientRect().left;
    setHovered(
      samples.reduce((best, sample) => (Math.abs(x(sample.x) - left) < Math.abs(x(best.x) - left) ? sample : best)),
    );
  };
  return (
    <>
      <svg
        class="lines"
        width={width}
        height={HEIGHT}
        role="img"
        aria-label={label}
        onMouseMove={hover}
        onMouseLeave={() => setHovered(undefined)}
      >
        <Axes
          width={width}
          height={HEIGHT}
          caption={caption}
          x={{
            scale: x,
            ticks: thinned(
              samples.map((sample) => sample.x),
              width / 90,
            ),
            format: formatX,
          }}
          y={{ scale: y, ticks: thinned(y.ticks(6).filter(round), 9), format: formatY }}
        />
        {hovered && (
          <line class="cursor" x1={x(hovered.x)} x2={x(hovered.x)} y1={MARGIN.top} y2={HEIGHT - MARGIN.bottom} />
        )}
        <path class="bound" d={line("bound")} />
        <path class="baseline" d={line("baseline")} />
        <path class="measured" d={line("value")} />
        {samples.map(({ x: at, value, flagged }) =>
          !value ? null : flagged ? (
            <path key={at} class="cause" d={diamond(x(at), y(value), 6)} />
          ) : (
            <circle key={at} cx={x(at)} cy={y(value)} r="2.5" />
          ),
        )}
      </svg>
      {hovered && (
        <Tip x={x(hovered.x)} y={MARGIN.top} width={width}>
          {hovered.tip}
        </Tip>
      )}
    </>
  );
}

export function LineChart(props: Props) {
  return <Fitted>{(width) => props.samples.length > 0 && <Plot {...props} width={width} />}</Fitted>;
}
