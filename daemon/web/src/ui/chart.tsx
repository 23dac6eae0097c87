// The frame that all charts share: a grid, two axes, a legend and a tip.
import { scaleLog } from "d3-scale";
import type { ComponentChildren } from "preact";
import { useState } from "preact/hooks";
import { relative } from "../core/format";
import { useWidth } from "../core/hooks";

export const MARGIN = { top: 12, right: 20, bottom: 38, left: 60 };

export interface Axis {
  scale: (value: number) => number;
  ticks: number[];
  format: (value: number) => string;
}

export function Axes({
  x,
  y,
  width,
  height,
  caption,
}: {
  x: Axis;
  y: Axis;
  width: number;
  height: number;
  caption: string;
}) {
  const base = height - MARGIN.bottom;
  return (
    <g class="axes">
      {y.ticks.map((tick) => (
        <g key={tick} transform={`translate(0 ${Math.round(y.scale(tick)) + 0.5})`}>
          <line x1={MARGIN.left} x2={width - MARGIN.right} />
          <text x={MARGIN.left - 8} dy="0.32em" text-anchor="end">
            {y.format(tick)}
          </text>
        </g>
      ))}
      {x.ticks.map((tick) => (
        <text key={tick} x={x.scale(tick)} y={base + 16} text-anchor="middle">
          {x.format(tick)}
        </text>
      ))}
      <text x={(MARGIN.left + width - MARGIN.right) / 2} y={height - 4} text-anchor="middle">
        {caption}
      </text>
    </g>
  );
}

/** Every n-th, so that at most `most` are left. */
export function thinned<T>(ticks: T[], most: number): T[] {
  const stride = Math.ceil(ticks.length / Math.max(most, 1));
  return ticks.filter((_, index) => index % stride === 0);
}

function powersOfTen(low: number, high: number): number[] {
  const first = Math.ceil(Math.log10(low) - 1e-9);
  return Array.from({ length: Math.floor(Math.log10(high) + 1e-9) - first + 1 }, (_, index) =>
    Number(`1e${first + index}`),
  );
}

/** A log scale for relative errors. Those of exactly 0 lie on a line of their own, under it. */
export function errorAxis(errors: (number | null)[], height: number): Axis {
  const ZERO_GAP = 16;
  const sizes = errors.filter((size): size is number => size !== null && size > 0);
  const high = 10 ** Math.ceil(Math.log10(Math.max(...sizes, 1e-6)));
  const low = Math.max(10 ** Math.floor(Math.log10(Math.min(...sizes, high / 100))), high * 1e-10);
  const base = height - MARGIN.bottom;
  const log = scaleLog([low, high], [base - ZERO_GAP, MARGIN.top]).clamp(true);
  return {
    scale: (error) => (error ? log(error) : base),
    ticks: [0, ...thinned(powersOfTen(low, high).reverse(), height / 30)],
    format: (tick) =>
      !tick ? "0" : low >= 1e-6 ? `${Number((tick * 100).toPrecision(1))}%` : relative(tick).replace(".0e-0", "e-"),
  };
}

export interface Pointer {
  left: number;
  top: number;
}

/** A click picks, and a drag selects a span. `handlers` go on the SVG, and `band` into it. */
export function useBrush(height: number, onPick: (at: Pointer) => void, onSpan: (from: number, to: number) => void) {
  const DRAG_PIXELS = 6;
  const [pointer, setPointer] = useState<Pointer>();
  const [start, setStart] = useState<number>();
  const locate = (event: MouseEvent) => {
    const box = (event.currentTarget as Element).getBoundingClientRect();
    return { left: event.clientX - box.left, top: event.clientY - box.top };
  };
  const handlers = {
    onMouseDown: (event: MouseEvent) => setStart(locate(event).left),
    onMouseMove: (event: MouseEvent) => setPointer(locate(event)),
    onClick: (event: MouseEvent) => {
      const at = locate(event);
      setStart(undefined);
      if (start === undefined || Math.abs(at.left - start) < DRAG_PIXELS) onPick(at);
      else onSpan(Math.min(start, at.left), Math.max(start, at.left));
    },
    onMouseLeave: () => {
      setPointer(undefined);
      setStart(undefined);
    },
  };
  const band = start !== undefined && pointer && (
    <rect
      class="brush"
      x={Math.min(start, pointer.left)}
      width={Math.abs(pointer.left - start)}
      y={MARGIN.top}
      height={height - MARGIN.bottom - MARGIN.top}
    />
  );
  return { handlers, band, pointer: start === undefined ? pointer : undefined };
}

export const nearest = <T,>(items: T[], distance: (item: T) => number): T | undefined =>
  items.reduce((best, item) => (distance(item) < distance(best) ? item : best), items[0]!);

export const linePath = (points: [number, number][]) =>
  points.map(([x, y], index) => `${index ? "L" : "M"}${x.toFixed(1)} ${y.toFixed(1)}`).join("");

export const diamond = (x: number, y: number, size: number) =>
  `M${x} ${y - size}l${size} ${size}l${-size} ${size}l${-size} ${-size}z`;

export function Legend({ items }: { items: [kind: string, text: string][] }) {
  return (
    <ul class="legend">
      {items.map(([kind, text]) => (
        <li key={kind}>
          <i class={`key ${kind}`} />
          {text}
        </li>
      ))}
    </ul>
  );
}

export function Tip({ x, y, width, children }: { x: number; y: number; width: number; children: ComponentChildren }) {
  const side = x > width / 2 ? { right: `${width - x + 12}px` } : { left: `${x + 12}px` };
  return (
    <div class="tip" style={{ top: `${y}px`, ...side }}>
      {children}
    </div>
  );
}

/** Draws its chart once the width is known, and again when that changes. */
export function Fitted({ children }: { children: (width: number) => ComponentChildren }) {
  const { ref, width } = useWidth();
  return (
    <div class="chart" ref={ref}>
      {width > 0 && children(width)}
    </div>
  );
}
