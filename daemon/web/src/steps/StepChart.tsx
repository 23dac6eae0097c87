// One figure of each step, with the step at which the runs part.
import { scaleLinear } from "d3-scale";
import { brief, count, relative } from "../core/format";
import { Axes, type Axis, errorAxis, Fitted, linePath, MARGIN, nearest, Tip, useBrush } from "../ui/chart";
import type { Figure, StepPoint, StepRange } from "../verdict/types";

const HEIGHT = 190;

interface Props {
  label: string;
  points: StepPoint[];
  figure: Figure | "loss";
  parting?: number;
  onPick: (step: number) => void;
  onZoom: (range: StepRange) => void;
}

export const stepsText = ({ first, last }: StepRange) => (first === last ? `step ${first}` : `steps ${first}–${last}`);

/** The target's value, and what it is held against. */
const valuesOf = (point: StepPoint, figure: Props["figure"]) =>
  figure === "loss"
    ? ([point.loss, point.golden_loss] as const)
    : ([point[figure].error, point[figure].floor] as const);

export const hasFigure = (points: StepPoint[], figure: Props["figure"]) =>
  points.some((point) => valuesOf(point, figure)[0] !== null);

function lossAxis(losses: number[]): Axis {
  const [low, high] = [Math.min(...losses), Math.max(...losses)];
  const room = (high - low) / 20 || Math.abs(high) / 20 || 1;
  const scale = scaleLinear([low - room, high + room], [HEIGHT - MARGIN.bottom, MARGIN.top]);
  return { scale, ticks: scale.ticks(4), format: (tick) => brief(tick, 5) };
}

function Plot({ label, points: all, figure, parting, onPick, onZoom, width }: Props & { width: number }) {
  const isLoss = figure === "loss";
  const points = all.filter((point) => valuesOf(point, figure)[0] !== null);
  const values = points.flatMap((point) => valuesOf(point, figure)).filter((value) => value !== null);
  const x = scaleLinear([all[0]!.first, all.at(-1)!.last], [MARGIN.left + 12, width - MARGIN.right - 12]);
  const y = isLoss ? lossAxis(values) : errorAxis(values, HEIGHT);
  const base = HEIGHT - MARGIN.bottom;
  const middle = ({ first, last }: StepRange) => x((first + last) / 2);
  const line = (side: 0 | 1) =>
    points.map((point): [number, number] => [middle(point), y.scale(valuesOf(point, figure)[side] ?? 0)]);
  const [own, other] = [line(0), line(1)];
  // A lone step has no line to draw, so what it is held against gets a width.
  if (other.length === 1) other.splice(0, 1, [other[0]![0] - 24, other[0]![1]], [other[0]![0] + 24, other[0]![1]]);

  const pointAt = (left: number) => nearest(points, (point) => Math.abs(middle(point) - left))!;
  const { handlers, band, pointer } = useBrush(
    HEIGHT,
    ({ left }) => (pointAt(left).first === pointAt(left).last ? onPick(pointAt(left).first) : onZoom(pointAt(left))),
    (left, right) => onZoom({ first: Math.max(Math.floor(x.invert(left)), 0), last: Math.ceil(x.invert(right)) }),
  );
  const hovered = pointer && pointAt(pointer.left);
  const [value, against] = hovered ? valuesOf(hovered, figure) : [];
  return (
    <>
      <svg class="lines curve" width={width} height={HEIGHT} role="img" aria-label={label} {...handlers}>
        {!isLoss && <path class="floor-area" d={`${linePath(other)}V${base}H${other[0]![0]}z`} />}
        <Axes
          width={width}
          height={HEIGHT}
          caption="step"
          x={{ scale: x, ticks: x.ticks(width / 110).filter(Number.isInteger), format: count }}
          y={y}
        />
        <path class={isLoss ? "baseline" : "floor"} d={linePath(other)} />
        <path class="measured" d={linePath(own)} />
        {own.length <= 60 && own.map(([left, top]) => <circle key={left} cx={left} cy={top} r="2.5" />)}
        {parting !== undefined && parting >= all[0]!.first && parting <= all.at(-1)!.last && (
          <line class="parting" x1={x(parting)} x2={x(parting)} y1={MARGIN.top} y2={base} />
        )}
        {hovered && <line class="cursor" x1={middle(hovered)} x2={middle(hovered)} y1={MARGIN.top} y2={base} />}
        {band}
      </svg>
      {hovered && (
        <Tip x={middle(hovered)} y={MARGIN.top} width={width}>
          <b>{stepsText(hovered)}</b>:{" "}
          {isLoss
            ? `${brief(value!, 6)} against ${brief(against ?? NaN, 6)}`
            : `${relative(value)}, noise ${relative(against)}`}
        </Tip>
      )}
    </>
  );
}

export function StepChart(props: Props) {
  return <Fitted>{(width) => <Plot {...props} width={width} />}</Fitted>;
}
