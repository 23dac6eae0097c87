// The worst error of each layer in each step. All cells of one shade are one path, since there may be 100,000.
import { useMemo } from "preact/hooks";
import { count, relative } from "../core/format";
import { Fitted, MARGIN, thinned, Tip, type Pointer, useBrush } from "../ui/chart";
import { roleText, severity, shownRole } from "../ui/role";
import { OpName } from "../ui/text";
import { shortName } from "../verdict/HeatMap";
import type { Heat, HeatCell, StepRange } from "../verdict/types";
import { stepsText } from "./StepChart";

const LEFT = 116;
const LABEL_HEIGHT = 13;

interface Props {
  heat: Heat;
  onSelect: (cell: HeatCell) => void;
  onZoom: (range: StepRange) => void;
}

const shadeOf = ({ role, error }: HeatCell) =>
  role === "inherits" ? Math.round(severity(error ?? 0) ** 2 * 10) * 10 : shownRole({ role, error });

function Plot({ heat: { rows, columns }, onSelect, onZoom, width }: Props & { width: number }) {
  const rowHeight = Math.min(Math.max(Math.floor(520 / rows.length), 2), 18);
  const columnWidth = (width - LEFT - MARGIN.right) / columns.length;
  const height = MARGIN.top + rows.length * rowHeight + MARGIN.bottom;
  const [left, top] = [(column: number) => LEFT + column * columnWidth, (row: number) => MARGIN.top + row * rowHeight];
  const paths = useMemo(() => {
    const byShade = new Map<string | number, string>();
    // Narrow cells overlap a little, or rounding would leave seams.
    const size = `h${(columnWidth + (columnWidth > 12 ? -1 : 0.02)).toFixed(2)}v${rowHeight - (rowHeight > 5 ? 1 : 0)}`;
    for (const [row, { cells }] of rows.entries()) {
      for (const [column, cell] of cells.entries()) {
        const x = left(column).toFixed(2);
        if (cell) byShade.set(shadeOf(cell), `${byShade.get(shadeOf(cell)) ?? ""}M${x} ${top(row)}${size}H${x}z`);
      }
    }
    return [...byShade];
  }, [rows, width]);

  const columnAt = (x: number) => Math.min(Math.max(Math.floor((x - LEFT) / columnWidth), 0), columns.length - 1);
  const placeAt = (at: Pointer) => {
    const [row, column] = [rows[Math.floor((at.top - MARGIN.top) / rowHeight)], columnAt(at.left)];
    const cell = row?.cells[column];
    return cell ? { row, cell, steps: columns[column]! } : undefined;
  };
  const { handlers, band, pointer } = useBrush(
    height,
    (at) => placeAt(at) && onSelect(placeAt(at)!.cell),
    (from, to) => onZoom({ first: columns[columnAt(from)]!.first, last: columns[columnAt(to)]!.last }),
  );
  const hovered = pointer && placeAt(pointer);
  const turn = rows.findIndex(({ backward }) => backward);
  return (
    <>
      <svg
        class="curve step-heat"
        width={width}
        height={height}
        role="img"
        aria-label="Error by layer and step"
        {...handlers}
      >
        {paths.map(([shade, path]) =>
          typeof shade === "number" ? (
            <path key={shade} class="shade-inherits" style={{ "--heat": `${shade}%` }} d={path} />
          ) : (
            <path key={shade} class={`shade-${shade}`} d={path} />
          ),
        )}
        <g class="axes">
          {thinned([...rows.entries()], (rows.length * rowHeight) / LABEL_HEIGHT).map(([index, { layer }]) => (
            <text key={index} x={LEFT - 8} y={top(index + 0.5)} dy="0.32em" text-anchor="end">
              {shortName(layer).slice(-16)}
            </text>
          ))}
          {thinned([...columns.entries()], (width - LEFT) / 70).map(([index, { first }]) => (
            <text key={index} x={left(index + 0.5)} y={top(rows.length) + 16} text-anchor="middle">
              {count(first)}
            </text>
          ))}
          <text x={(LEFT + width) / 2} y={height - 4} text-anchor="middle">
            step{turn > 0 && "; the backward pass is below the line"}
          </text>
        </g>
        {turn > 0 && <line class="cursor" x1={0} x2={width - MARGIN.right} y1={top(turn) - 0.5} y2={top(turn) - 0.5} />}
        {band}
      </svg>
      {hovered && (
        <Tip x={pointer.left} y={pointer.top + 12} width={width}>
          <b>{hovered.row.layer}</b>, {stepsText(hovered.steps)}
          <div>
            <OpName name={hovered.cell.op} />
          </div>
          {relative(hovered.cell.error)}: {roleText(hovered.cell)}
        </Tip>
      )}
    </>
  );
}

export function StepHeat(props: Props) {
  return <Fitted>{(width) => props.heat.rows.length > 0 && <Plot {...props} width={width} />}</Fitted>;
}
