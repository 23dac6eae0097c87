// The named histories of perf-check, and how each benchmark's time has moved in one.
import { get } from "../core/api";
import { bytes, microseconds, moment, plural, signed } from "../core/format";
import { useLoad, useTitle } from "../core/hooks";
import { change, href, hrefWith, useRoute } from "../core/router";
import { Legend, linePath } from "../ui/chart";
import { Card, Grid, Select } from "../ui/controls";
import { Empty, Problem, Unready } from "../ui/states";
import { Badge, Command } from "../ui/text";
import { LineChart } from "./LineChart";
import { type Check, countsText, grouped, type History, PROBLEMS, seriesOf, type Trend } from "./types";

const CHECKS_SHOWN = 20;

const isBad = (trend: Trend) => trend.fails || trend.slower_since !== undefined;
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

/** A time that is fine says nothing if the benchmark crashed, or computed wrong values. */
function Status({
  trend: { status, fails, slower_since: since },
  checks,
  latest,
}: {
  trend: Trend;
  checks: Map<number, Check>;
  latest?: Check;
}) {
  const problems = latest?.problems ?? [];
  return (
    <span class="badges">
      {since !== undefined && <Badge tone="cause">slower since {nameOf(since, checks.get(since))}</Badge>}
      {status === "ok"
        ? !problems.length && <span class="faint">ok</span>
        : (status !== "slower" || since === undefined) && (
            <Badge tone={fails ? "cause" : "muted"}>{status || "not in the latest check"}</Badge>
          )}
      {problems.map((problem) => (
        <Badge key={problem} tone="cause">
          {problem}
        </Badge>
      ))}
    </span>
  );
}

function Latest({ check }: { check: Check }) {
  return (
    <section class={`card headline ${check.verdict === "PASS" ? "good" : "cause"}`} aria-label="Latest check">
      <h2>
        {check.verdict}{" "}
        <span class="faint">
          {nameOf(check.number, check)}, the latest check{check.accepted && ", accepted"}
        </span>
      </h2>
      <p>{countsText(check.counts)}</p>
      {check.problems.map((problem) => (
        <Problem key={problem} error={PROBLEMS[problem] ?? problem} />
      ))}
    </section>
  );
}

function Checks({ checks }: { checks: Check[] }) {
  return (
    <Grid label="Checks">
      <thead>
        <tr>
          <th>Latest checks</th>
          <th>When</th>
          <th>Verdict</th>
          <th>Keys</th>
        </tr>
      </thead>
      <tbody>
        {checks
          .slice(-CHECKS_SHOWN)
          .reverse()
          .map((check) => (
            <tr key={check.number}>
              <th scope="row">{nameOf(check.number, check)}</th>
              <td class="faint">{moment(check.time_ms)}</td>
              <td>
                <Badge tone={check.verdict === "PASS" ? "good" : "error"}>{check.verdict}</Badge>{" "}
                {check.accepted && "accepted"}
              </td>
              <td>{[countsText(check.counts), check.problems.join(", ")].filter(Boolean).join("; ")}</td>
            </tr>
          ))}
      </tbody>
    </Grid>
  );
}

function Trends({ history }: { history: History }) {
  const { query } = useRoute();
  const series = [...grouped(history.trends, ({ key }) => seriesOf(key))];
  const shown =
    series.find(([name]) => name === query.series) ?? series.find(([, trends]) => trends.some(isBad)) ?? series[0];
  if (!shown) return <Empty title="This history has no measurements" />;
  const [name, trends] = shown;
  const trend = trends.find(({ key }) => String(key.size) === query.size) ?? trends.find(isBad) ?? trends.at(-1)!;
  const checks = new Map(history.checks.map((check) => [check.number, check]));
  return (
    <>
      <Select
        label="Benchmark"
        value={name}
        options={series.map(([name, trends]) => [
          name,
          trends.some(isBad) ? `${name} (${trends.find(isBad)!.status || "slower"})` : name,
        ])}
        onChange={(series) => change({ series, size: null })}
      />
      <TrendChart trend={trend} checks={checks} />
      <Grid label="Sizes">
        <thead>
          <tr>
            <th class="number">Size</th>
            <th class="wide">Trend</th>
            <th class="number">Latest</th>
            <th class="number wide">Baseline</th>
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
              <td class="wide">
                <Spark {...each} />
              </td>
              <td class="number">{microseconds(each.times.at(-1)!)}</td>
              <td class="number wide">{each.baseline ? microseconds(each.baseline) : "–"}</td>
              <td class="number">{each.baseline ? signed(each.times.at(-1)! / each.baseline - 1) : "–"}</td>
              <td>
                <Status trend={each} checks={checks} latest={history.checks.at(-1)} />
              </td>
            </tr>
          ))}
        </tbody>
      </Grid>
    </>
  );
}

export function Histories() {
  const wanted = useRoute().query.name;
  const list = useLoad((signal) => get<History>("histories", {}, signal), null);
  const histories = list.data?.histories ?? [];
  const name = histories.find((each) => wanted === undefined || each.name === wanted)?.name;
  const history = useLoad(name === undefined ? null : (signal) => get<History>("histories", { name }, signal), name);
  useTitle("Benchmark histories");

  if (!list.data) return <Unready load={list} what="the histories" />;
  if (name === undefined && wanted !== undefined) {
    return (
      <Empty title={`There is no history named ${wanted}`}>
        <a href={href("histories")}>See your histories</a>
      </Empty>
    );
  }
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
      {history.data?.name === name ? (
        <>
          {history.data.checks.length > 0 && <Latest check={history.data.checks.at(-1)!} />}
          <Trends history={history.data} />
          <Checks checks={history.data.checks} />
        </>
      ) : (
        <Unready load={history} what="this history" />
      )}
    </div>
  );
}
