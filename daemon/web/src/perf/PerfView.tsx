// One run of perf-check: time and bandwidth against size, with the baseline and the topology's bound.
import { brief, bytes, microseconds, plural, signed } from "../core/format";
import { change, href, useRoute } from "../core/router";
import { Legend } from "../ui/chart";
import { Card, Grid, Select } from "../ui/controls";
import { Problem } from "../ui/states";
import { Badge } from "../ui/text";
import { LineChart, type Sample } from "./LineChart";
import { countsText, grouped, type PerfResult, type PerfRow, PROBLEMS, seriesOf } from "./types";

type Row = PerfRow & { fails: boolean };

const fails = (row: Row) => row.fails;
const bandwidth = (row: PerfRow, time?: number) =>
  time ? (row.size / time / 1000) * (row.bus_factor ?? 1) : undefined;
const orDash = (value: number | undefined, format: (value: number) => string) =>
  value === undefined ? "–" : format(value);
const percent = (ratio: number) => `${brief(ratio * 100)}%`;

function samplesOf(
  rows: Row[],
  convert: (row: PerfRow, time?: number) => number | undefined,
  format: (value: number) => string,
): Sample[] {
  return rows
    .filter(({ size }) => size > 0)
    .map((row) => {
      const [value, baseline, bound] = [row.time, row.baseline, row.bound].map((time) => convert(row, time));
      const tip = (
        <>
          <b>{bytes(row.size)}</b>: {orDash(value, format)}, {row.status}
          <div class="faint">
            baseline {orDash(baseline, format)}, bound {orDash(bound, format)}
          </div>
        </>
      );
      return { x: row.size, value, baseline, bound, flagged: fails(row), tip };
    });
}

function Rows({ rows, bandwidthName }: { rows: Row[]; bandwidthName: string }) {
  const columns: [title: string, text: (row: PerfRow) => string, onlyIf?: "wide"][] = [
    ["Size", (row) => bytes(row.size)],
    ["Time", (row) => orDash(row.time, microseconds)],
    ["Baseline", (row) => orDash(row.baseline, microseconds), "wide"],
    ["Change", (row) => orDash(row.change, signed)],
    ["Allowed", (row) => orDash(row.threshold, signed), "wide"],
    [`${bandwidthName}, GB/s`, (row) => orDash(bandwidth(row, row.time), brief), "wide"],
  ];
  if (rows.some(({ efficiency }) => efficiency !== undefined))
    columns.push(["Of the bound", (row) => orDash(row.efficiency, percent)]);
  return (
    <Grid label="Sizes">
      <thead>
        <tr>
          {columns.map(([title, , onlyIf = ""]) => (
            <th key={title} class={`number ${onlyIf}`}>
              {title}
            </th>
          ))}
          <th>Status</th>
        </tr>
      </thead>
      <tbody>
        {rows.map((row) => (
          <tr key={row.size}>
            {columns.map(([title, text, onlyIf = ""]) => (
              <td key={title} class={`number ${onlyIf}`}>
                {text(row)}
              </td>
            ))}
            <td>
              {row.status === "ok" ? (
                <span class="faint">ok</span>
              ) : (
                <Badge tone={fails(row) ? "cause" : "muted"}>{row.status}</Badge>
              )}
            </td>
          </tr>
        ))}
      </tbody>
    </Grid>
  );
}

function Series({ rows }: { rows: Row[] }) {
  const bandwidthName = rows.some((row) => row.bus_factor) ? "Bus bandwidth" : "Algorithm bandwidth";
  const keys: [string, string, unknown][] = [
    ["measured", "this run", true],
    ["baseline", "baseline", rows.some((row) => row.baseline)],
    ["bound", "bound", rows.some((row) => row.bound)],
    ["cause", "fails", rows.some(fails)],
  ];
  const legend = <Legend items={keys.filter(([, , shown]) => shown).map(([kind, text]) => [kind, text])} />;
  // Such as a barrier, whose size is 0.
  if (!rows.some(({ size }) => size > 0)) return <Rows rows={rows} bandwidthName={bandwidthName} />;
  const shared = { caption: "message size", logX: true, formatX: bytes };
  return (
    <>
      <div class="side-by-side">
        <Card title="Time" tools={legend}>
          <LineChart
            {...shared}
            label="Time against size"
            y="log"
            formatY={microseconds}
            samples={samplesOf(rows, (_, time) => time, microseconds)}
          />
        </Card>
        <Card title={`${bandwidthName}, GB/s`} tools={legend}>
          <LineChart
            {...shared}
            label="Bandwidth against size"
            y="zero"
            formatY={brief}
            samples={samplesOf(rows, bandwidth, (value) => `${brief(value)} GB/s`)}
          />
        </Card>
      </div>
      <Rows rows={rows} bandwidthName={bandwidthName} />
    </>
  );
}

export function PerfView({ perf }: { perf: PerfResult }) {
  const wanted = useRoute().query.series;
  const series = [
    ...grouped(
      perf.rows.map((row) => ({ ...row, fails: row.fails ?? perf.failing.includes(row.status) })),
      seriesOf,
    ),
  ];
  const shown = series.find(([name]) => name === wanted) ?? series.find(([, rows]) => rows.some(fails)) ?? series[0];
  const optionOf = (name: string, rows: Row[]) =>
    rows.some(fails) ? `${name} (${plural(rows.filter(fails).length, "failure")})` : name;
  return (
    <div class="page">
      <section class={`card headline ${perf.verdict === "PASS" ? "good" : "cause"}`}>
        <h2>{perf.verdict}</h2>
        <p>
          {countsText(perf.counts)}
          {perf.hosts.length > 0 && (
            <span class="faint">
              {" "}
              on {perf.hosts.length > 4 ? plural(perf.hosts.length, "host") : perf.hosts.join(", ")}
            </span>
          )}
          {perf.history && (
            <>
              , against the history <a href={href("histories", { name: perf.history })}>{perf.history}</a>
            </>
          )}
        </p>
        {perf.problems.map(({ file, run, problem }, index) => (
          <Problem
            key={index}
            error={[file, run && `run ${run}`, PROBLEMS[problem] ?? problem].filter(Boolean).join(": ")}
          />
        ))}
      </section>
      {shown && (
        <Select
          label="Benchmark"
          value={shown[0]}
          options={series.map(([name, rows]) => [name, optionOf(name, rows)])}
          onChange={(series) => change({ series })}
        />
      )}
      {shown && <Series rows={shown[1]} />}
    </div>
  );
}
