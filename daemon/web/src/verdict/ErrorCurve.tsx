// Each call's error in order of execution, over the noise floor. A bug is the step in the curve.
import { scaleLinear, scaleLog } from "d3-scale";
import { useState } from "preact/hooks";
import { count, relative } from "../core/format";
import { Axes, diamond, Fitted, linePath, MARGIN, powersOfTen, thinned, Tip } from "../ui/chart";
import { ROLE_TEXT } from "../ui/role";
import { OpName } from "../ui/text";
import type { Curve, Range, SurveyOp } from "./types";

const DRAG_PIXELS = 6;
/** Errors of exactly 0 lie on a line of their own, this far under the log scale. */
const ZERO_GAP = 16;

interface Props {
  curve: Curve;
  range?: Range;
  selected?: SurveyOp;
  height: number;
  onSelect: (op: SurveyOp) => void;
  onZoom: (range?: Range) => void;
}

function errorDomain(points: SurveyOp[]): [number, number] {
  const sizes = points.flatMap(({ error, floor }) => [error ?? 0, floor ?? 0]).filter((size) => size > 0);
  const high = 10 ** Math.ceil(Math.log10(Math.max(...sizes, 1e-6)));
  const low = 10 ** Math.floor(Math.log10(Math.min(...sizes, high / 100)));
  return [Math.max(low, high * 1e-10), high];
}

function Plot({ curve, range, selected, onSelect, onZoom, width, height }: Props & { width: number }) {
  const [hovered, setHovered] = useState<SurveyOp>();
  const [drag, setDrag] = useState<{ from: number; to: number }>();
  const points = curve.points.filter(({ error }) => error !== null);
  const base = height - MARGIN.bottom;
  const [low, high] = errorDomain(points);
  const x = scaleLinear(
    [range?.from ?? 0, Math.max((range?.to ?? curve.total) - 1, 1)],
    [MARGIN.left + 8, width - MARGIN.right - 8],
  );
  const log = scaleLog([low, high], [base - ZERO_GAP, MARGIN.top]).clamp(true);
  const y = (error: number | null) => (error ? log(error) : base);
  const floor = points.map((op): [number, number] => [x(op.position), y(op.floor)]);
  const radius = points.length > 600 ? 1.6 : points.length > 150 ? 2.2 : 3;
  const dots = (role: string) =>
    points
      .filter((op) => op.role === role)
      .map((op) => `M${x(op.position).toFixed(1)} ${y(op.error).toFixed(1)}h0`)
      .join("");

  const locate = (event: MouseEvent) => {
    const box = (event.currentTarget as Element).getBoundingClientRect();
    const [left, top] = [event.clientX - box.left, event.clientY - box.top];
    // A cause is what the user most likely means.
    const distance = (op: SurveyOp) =>
      Math.hypot(x(op.position) - left, (y(op.error) - top) / 3) - (op.role === "cause" ? 5 : 0);
    return { left, op: points.reduce((best, op) => (distance(op) < distance(best) ? op : best), points[0]!) };
  };
  const release = (event: MouseEvent) => {
    const { left, op } = locate(event);
    setDrag(undefined);
    if (!drag || Math.abs(left - drag.from) < DRAG_PIXELS) return drag && op && onSelect(op);
    const from = Math.max(Math.floor(x.invert(Math.min(drag.from, left))), 0);
    onZoom({ from, to: Math.min(Math.max(Math.ceil(x.invert(Math.max(drag.from, left))) + 1, from + 5), curve.total) });
  };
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
  const inView = selected && x(selected.position) >= MARGIN.left && x(selected.position) <= width - MARGIN.right;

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
        onMouseDown={(event) => setDrag({ from: locate(event).left, to: locate(event).left })}
        onMouseMove={(event) => {
          const { left, op } = locate(event);
          setHovered(op);
          if (drag) setDrag({ ...drag, to: left });
        }}
        onMouseUp={release}
        onMouseLeave={() => {
          setHovered(undefined);
          setDrag(undefined);
        }}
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
          y={{
            scale: y,
            ticks: [0, ...thinned(powersOfTen(low, high).reverse(), height / 30)],
            format: (tick) => (tick && low >= 1e-6 ? `${Number((tick * 100).toPrecision(1))}%` : relative(tick)),
          }}
        />
        <path class="floor" d={linePath(floor)} />
        {inView && (
          <line class="cursor" x1={x(selected.position)} x2={x(selected.position)} y1={MARGIN.top} y2={base} />
        )}
        {["clean", "inherits"].map((role) => (
          <path key={role} class={`dots ${role}`} stroke-width={2 * radius} d={dots(role)} />
        ))}
        {points
          .filter(({ role }) => role === "cause")
          .map((op) => (
            <path key={op.position} class="cause" d={diamond(x(op.position), y(op.error), 7)} />
          ))}
        {[inView && selected, hovered].map(
          (op) => op && <circle class="ring" cx={x(op.position)} cy={y(op.error)} r={op.role === "cause" ? 10 : 6} />,
        )}
        {drag && (
          <rect
            class="brush"
            x={Math.min(drag.from, drag.to)}
            width={Math.abs(drag.to - drag.from)}
            y={MARGIN.top}
            height={base - MARGIN.top}
          />
        )}
      </svg>
      {hovered && !drag && (
        <Tip x={x(hovered.position)} y={Math.min(y(hovered.error) + 10, base - 40)} width={width}>
          <OpName name={hovered.name} />
          <div>
            {relative(hovered.error)}, noise {relative(hovered.floor)}: {ROLE_TEXT[hovered.role]}
          </div>
        </Tip>
      )}
    </>
  );
}

export function ErrorCurve(props: Props) {
  return <Fitted>{(width) => <Plot {...props} width={width} />}</Fitted>;
}
