// The worst error of each layer, in order of execution from left to right, on each rank or in each step.
import { relative } from "../core/format";
import { roleText, severity, shownRole } from "../ui/role";
import type { Heat, HeatAxis, HeatCell } from "./types";

interface Props {
  heat: Heat;
  by: HeatAxis;
  /** The rank or step on show, and the op that is selected there. */
  current: number;
  selected?: string;
  onSelect: (cell: HeatCell) => void;
}

const ARROWS: Record<string, [number, number] | undefined> = {
  ArrowLeft: [0, -1],
  ArrowRight: [0, 1],
  ArrowUp: [-1, 0],
  ArrowDown: [1, 0],
};

function moveFocus(event: KeyboardEvent) {
  const [down = 0, right = 0] = ARROWS[event.key] ?? [];
  const cell = (event.target as Element).closest("td");
  const row = cell?.parentElement as HTMLTableRowElement | null;
  if (!cell || !row || !(down || right)) return;
  event.preventDefault();
  row.closest("table")?.rows[row.rowIndex + down]?.cells[cell.cellIndex + right]?.querySelector("button")?.focus();
}

/** "layers.3" or "norm". The calls between layers come with their container's name in parentheses. */
export const shortName = (layer: string) =>
  (layer.startsWith("(") ? "(" : "") + (/[^.(]*(\.\d+)?\)?$/.exec(layer)?.[0] ?? layer);

/** Layers that share a direction, in runs. */
function passesOf(heat: Heat): { backward: boolean; span: number }[] {
  const passes: { backward: boolean; span: number }[] = [];
  for (const { backward } of heat.rows) {
    const last = passes.at(-1);
    if (last?.backward === backward) last.span++;
    else passes.push({ backward, span: 1 });
  }
  return passes;
}

export function HeatMap({ heat, by, current, selected, onSelect }: Props) {
  const labelEvery = Math.ceil(heat.rows.length / 64);
  return (
    <div class="heat">
      <table
        aria-label={`Error by layer and ${by}`}
        class={heat.columns.length > 12 ? "dense" : ""}
        onKeyDown={moveFocus}
      >
        <thead>
          <tr>
            <td />
            {passesOf(heat).map(({ backward, span }, index) => (
              <th key={index} colSpan={span} class="pass" style={{ width: `${(90 * span) / heat.rows.length}%` }}>
                {span > heat.rows.length / 10 && (backward ? "backward" : "forward")}
              </th>
            ))}
          </tr>
        </thead>
        <tbody>
          {heat.columns.map(({ first, last }, column) => {
            const isCurrent = first <= current && current <= last;
            return (
              <tr key={first}>
                <th scope="row" class={isCurrent ? "current" : ""}>
                  {by} {first === last ? first : `${first}–${last}`}
                </th>
                {heat.rows.map(({ layer, cells }, index) => {
                  const cell = cells[column];
                  if (!cell) return <td key={index} />;
                  const text = `${layer}, ${by} ${cell.at}: ${relative(cell.error)} at ${cell.op}, which ${cell.role === "clean" ? "is " : ""}${roleText(cell)}`;
                  return (
                    <td key={index}>
                      <button
                        class={shownRole(cell)}
                        style={{ "--heat": `${Math.round(severity(cell.error ?? 0) ** 2 * 100)}%` }}
                        title={text}
                        aria-label={text}
                        aria-pressed={isCurrent && cell.op === selected}
                        tabIndex={isCurrent && index === 0 ? 0 : -1}
                        onClick={() => onSelect(cell)}
                      />
                    </td>
                  );
                })}
              </tr>
            );
          })}
        </tbody>
        <tfoot>
          <tr>
            <td />
            {heat.rows.map(({ layer }, index) => (
              <th key={index} title={layer}>
                {index % labelEvery === 0 && <span>{shortName(layer)}</span>}
              </th>
            ))}
          </tr>
        </tfoot>
      </table>
    </div>
  );
}
