// Each call's error in order of execution, over the noise floor. A bug is the step in the curve.
import { scaleLinear } from "d3-scale";
import { count, relative } from "../core/format";
import { Axes, diamond, errorAxis, Fitted, linePath, MARGIN, nearest, type Pointer, Tip, useBrush } from "../ui/chart";
import { roleText } from "../ui/role";
import { OpName } from "../ui/text";
import type { Curve, Range, SurveyOp } from "./types";

interface Props {
  curve: Curve;
  range?: Range;
  selected?: SurveyOp;
  /** The calls by which its error came, as far as they are in this step and rank. */
  trail: SurveyOp[];
  height: number;
  onSelect: (op: SurveyOp) => void;
  onZoom: (range?: Range) => void;
}

function Plot({ curve, range, selected, trail, onSelect, onZoom, width, height }: Props & { width: number }) {
  const points = curve.points.filter(({ error }) => error !== null);
  const base = height - MARGIN.bottom;
  const errors = errorAxis(
    points.flatMap(({ error, floor }) => [error, floor]),
    height,
  );
  const x = scaleLinear(
    [range?.from ?? 0, Math.max((range?.to ?? curve.total) - 1, 1)],
    [MARGIN.left + 8, width - MARGIN.right - 8],
  );
  const y = (error: number | null) => errors.scale(error ?? 0);
  const floor = points.map((op): [number, number] => [x(op.position), y(op.floor)]);
  const radius = points.length > 600 ? 1.6 : points.length > 150 ? 2.2 : 3;
  const dots = (role: string) =>
    points
      .filter((op) => op.role === role)
      .map((op) => `M${x(op.position).toFixed(1)} ${y(op.error).toFixed(1)}h0`)
      .join("");

  // A cause is what the user most likely means.
  const opAt = ({ left, top }: Pointer) =>
    nearest(points, (op) => Math.hypot(x(op.position) - left, (y(op.error) - top) / 3) - (op.role === "cause" ? 5 : 0));
  const { handlers, band, pointer } = useBrush(
    height,
    (at) => points.length && onSelect(opAt(at)!),
    (left, right) => {
      const from = Math.max(Math.floor(x.invert(left)), 0);
      onZoom({ from, to: Math.min(Math.max(Math.ceil(x.invert(right)) + 1, from + 5), curve.total) });
    },
  );
  const hovered = pointer && opAt(pointer);
  const step = (event: KeyboardEvent) => {
    const at = selected?.position ?? -1;
    const moves: Record<string, SurveyOp | undefined> = {
      ArrowRight: points.find(({ position }) => position > at),
      ArrowLeft: points.findLast(({ position }) => position < at),
    };
    const next = moves[event.key];
    if (next) onSelect(next);
    if (event.key === "Escape") onZoom();
  };
  const fits = ({ position }: SurveyOp) => x(position) >= MARGIN.left && x(position) <= width - MARGIN.right;
  const inView = selected && fits(selected);
  const stops = (selected ? [selected, ...trail] : []).filter((op) => op.error !== null && fits(op));

  return (
    <>
      <svg
        class="curve"
        width={width}
        height={height}
        role="img"
        aria-label="Error against execution order"
        tabindex={0}
        onKeyDown={step}
        {...handlers}
      >
        {floor.length > 0 && <path class="floor-area" d={`${linePath(floor)}V${base}H${floor[0]![0]}z`} />}
        <Axes
          width={width}
          height={height}
          caption={
            curve.stride > 1
              ? `calls in order of execution, the worst of each ${count(curve.stride)}`
              : "calls in order of execution"
          }
          x={{ scale: x, ticks: x.ticks(width / 110).filter(Number.isInteger), format: count }}
          y={errors}
        />
        <path class="floor" d={linePath(floor)} />
        {inView && (
          <line class="cursor" x1={x(selected.position)} x2={x(selected.position)} y1={MARGIN.top} y2={base} />
        )}
        {["clean", "inherits"].map((role) => (
          <path key={role} class={`dots ${role}`} stroke-width={2 * radius} d={dots(role)} />
        ))}
        {stops.length > 1 && (
          <g class="way">
            <path d={linePath(stops.map((op) => [x(op.position), y(op.error)]))} />
            {stops.length < 100 &&
              stops.map((op) => <circle key={op.position} cx={x(op.position)} cy={y(op.error)} r="3" />)}
          </g>
        )}
        {points
          .filter(({ role }) => role === "cause")
          .map((op) => (
            <path key={op.position} class="cause" d={diamond(x(op.position), y(op.error), 7)} />
          ))}
        {[inView && selected, hovered].map(
          (op) => op && <circle class="ring" cx={x(op.position)} cy={y(op.error)} r={op.role === "cause" ? 10 : 6} />,
        )}
        {band}
      </svg>
      {hovered && (
        <Tip x={x(hovered.position)} y={Math.min(y(hovered.error) + 10, base - 40)} width={width}>
          <OpName name={hovered.name} />
          <div>
            {relative(hovered.error)}, noise {relative(hovered.floor)}: {roleText(hovered)}
          </div>
        </Tip>
      )}
    </>
  );
}

export function ErrorCurve(props: Props) {
  return <Fitted>{(width) => <Plot {...props} width={width} />}</Fitted>;
}
