// The named histories of perf-check, and how each benchmark's time has moved in one.
import { get } from "../core/api";
import { bytes, microseconds, moment, plural, signed } from "../core/format";
import { useLoad, useTitle } from "../core/hooks";
import { change, hrefWith, useRoute } from "../core/router";
import { Legend, linePath } from "../ui/chart";
import { Card, Select } from "../ui/controls";
import { Empty, Unready } from "../ui/states";
import { Badge, Command } from "../ui/text";
import { LineChart } from "./LineChart";
import { type Check, grouped, type History, seriesOf, type Trend } from "./types";

const isSlower = (trend: Trend) => trend.slower_since !== undefined;
const nameOf = (number: number, check?: Check) => check?.label || `#${number}`;

function Spark({ times }: Trend) {
  const [low, high] = [Math.min(...times) * 0.95, Math.max(...times) * 1.05];
  const path = linePath(
    times.map((time, index) => [
      (index / Math.max(times.length - 1, 1)) * 160,
      20 - ((time - low) / (high - low)) * 20,
    ]),
  );
  return (
    <svg class="lines" width="160" height="20" aria-hidden="true">
      <path class="measured" d={path} />
    </svg>
  );
}

function TrendChart({ trend, checks }: { trend: Trend; checks: Map<number, Check> }) {
  const samples = trend.checks.map((number, index) => {
    const check = checks.get(number);
    const value = trend.times[index]!;
    const tip = (
      <>
        <b>{nameOf(number, check)}</b>: {microseconds(value)}
        <div class="faint">
          {check && `${check.verdict}${check.accepted ? ", accepted" : ""}, ${moment(check.time_ms)}`}
        </div>
      </>
    );
    return { x: number, value, baseline: trend.baseline, flagged: number >= (trend.slower_since ?? Infinity), tip };
  });
  const legend = (
    <Legend
      items={[
        ["measured", "time"],
        ["baseline", "baseline"],
        ["cause", "slower"],
      ]}
    />
  );
  return (
    <Card title={`Time at ${bytes(trend.key.size)}`} tools={legend}>
      <LineChart
        label="Trend"
        caption="checks, oldest first"
        y="fitted"
        samples={samples}
        formatX={(number) => nameOf(number, checks.get(number)).slice(0, 12)}
        formatY={microseconds}
      />
    </Card>
  );
}

function Trends({ history }: { history: History }) {
  const { query } = useRoute();
  const series = [...grouped(history.trends, ({ key }) => seriesOf(key))];
  const shown =
    series.find(([name]) => name === query.series) ?? series.find(([, trends]) => trends.some(isSlower)) ?? series[0];
  if (!shown) return <Empty title="This history has no measurements" />;
  const [name, trends] = shown;
  const trend = trends.find(({ key }) => String(key.size) === query.size) ?? trends.find(isSlower) ?? trends.at(-1)!;
  const checks = new Map(history.checks.map((check) => [check.number, check]));
  return (
    <>
      <Select
        label="Benchmark"
        value={name}
        options={series.map(([name, trends]) => [name, trends.some(isSlower) ? `${name} (slower)` : name])}
        onChange={(series) => change({ series, size: null })}
      />
      <TrendChart trend={trend} checks={checks} />
      <table class="grid card">
        <thead>
          <tr>
            <th class="number">Size</th>
            <th>Trend</th>
            <th class="number">Latest</th>
            <th class="number">Baseline</th>
            <th class="number">Change</th>
            <th>Status</th>
          </tr>
        </thead>
        <tbody>
          {trends.map((each) => (
            <tr
              key={each.key.size}
              class={each === trend ? "opens current" : "opens"}
              onClick={() => change({ size: each.key.size })}
            >
              <th class="number" scope="row">
                <a href={hrefWith({ size: each.key.size })}>{bytes(each.key.size)}</a>
              </th>
              <td>
                <Spark {...each} />
              </td>
              <td class="number">{microseconds(each.times.at(-1)!)}</td>
              <td class="number">{each.baseline ? microseconds(each.baseline) : "–"}</td>
              <td class="number">{each.baseline ? signed(each.times.at(-1)! / each.baseline - 1) : "–"}</td>
              <td>
                {each.slower_since === undefined ? (
                  <span class="faint">ok</span>
                ) : (
                  <Badge tone="cause">slower since {nameOf(each.slower_since, checks.get(each.slower_since))}</Badge>
                )}
              </td>
            </tr>
          ))}
        </tbody>
      </table>
    </>
  );
}

export function Histories() {
  const wanted = useRoute().query.name;
  const list = useLoad((signal) => get<History>("histories", {}, signal), null);
  const histories = list.data?.histories ?? [];
  const name = histories.find((each) => each.name === wanted)?.name ?? histories[0]?.name;
  const history = useLoad(name === undefined ? null : (signal) => get<History>("histories", { name }, signal), name);
  useTitle("Benchmark histories");

  if (!list.data) return <Unready load={list} what="the histories" />;
  if (name === undefined) {
    return (
      <Empty title="No benchmark histories yet">
        <p>Record each run of a collective benchmark under one name, and its trend appears here.</p>
        <Command text="drift perf-check --perf-file allreduce.log --history nightly --record" />
      </Empty>
    );
  }
  return (
    <div class="page">
      <header class="page-title">
        <h1>Benchmark histories</h1>
        <Select
          label="History"
          value={name}
          options={histories.map(({ name, checks, verdict }) => [
            name,
            `${name}: ${plural(checks, "check")}, last ${verdict}`,
          ])}
          onChange={(name) => change({ name, series: null, size: null })}
        />
      </header>
      {history.data ? <Trends history={history.data} /> : <Unready load={history} what="this history" />}
    </div>
  );
}
