// A node's values, each with both sides, and those that differ most at the top.
import { useState } from "preact/hooks";
import { count, relative, shortCell } from "../core/format";
import type { Verdict } from "../core/types";
import { Badge, OpName } from "../ui/text";
import type { SurveyOp } from "../verdict/types";
import type { Fields, Graph, NodeDetails, ValuePair } from "./types";

const STATISTICS = ["Max", "Min", "Mean", "Norm"];
const TENSOR_METRICS = [
  "Cosine",
  "EucDist",
  "MaxAbsErr",
  "MaxRelativeErr",
  "One Thousandth Err Ratio",
  "Five Thousandths Err Ratio",
];
const SHOWN_AT_FIRST = 20;

type Producer = SurveyOp & { input: string; link: string };

const isTensor = (fields: Fields | null) => fields?.Max !== undefined && fields.value === undefined;

/** Relative to the golden value; Infinity where the two are not both numbers, or the golden one is 0. */
function gap(target?: string, golden?: string): number {
  if (target === golden) return 0;
  const ratio = Math.abs((Number(target) - Number(golden)) / Number(golden));
  return Number.isNaN(ratio) ? (Number(target) === Number(golden) ? 0 : Infinity) : ratio;
}

/** What a tensor is, part by part; for anything else, what it holds. */
function describe(fields: Fields): string[] {
  if (fields.group_ranks) return [`group ${fields.group_ranks}`];
  if (!isTensor(fields)) return [String(fields.value ?? fields.Max ?? fields.type)];
  const grad = fields.requires_grad === "True" ? "grad" : "";
  return [
    String(fields.dtype).replace("torch.", ""),
    String(fields.shape),
    grad,
    fields.md5 ? `md5 ${fields.md5}` : "",
  ];
}

function Description({ pair }: { pair: ValuePair }) {
  const [own = [], other = own] = [pair.target, pair.golden].flatMap((fields) => (fields ? [describe(fields)] : []));
  const alike = own.length === other.length;
  const parts = alike ? own.map((part, index) => [part, other[index]!]) : [[own.join(" "), other.join(" ")]];
  return (
    <code>
      {parts.map(([target, golden], index) =>
        target === golden ? (
          target && `${target} `
        ) : (
          <b key={index} title="target ≠ golden">
            {target || "none"} <span class="faint">≠</span> {golden || "none"}{" "}
          </b>
        ),
      )}
    </code>
  );
}

/** Means are left out, since many are zero but for rounding. */
function difference({ target, golden }: ValuePair): number {
  if (!target || !golden) return 1;
  if (!isTensor(target)) return describe(target).join() === describe(golden).join() ? 0 : Infinity;
  return Math.max(
    ...["Max", "Min", "Norm"].map((name) => gap(target[name], golden[name])),
    target.md5 === golden.md5 ? 0 : 1,
  );
}

function differencesFirst(a: ValuePair, b: ValuePair): number {
  const weight = ({ target }: ValuePair) => ["warning", "error"].indexOf(target?.Result ?? "");
  return Math.min(difference(b), 1e9) - Math.min(difference(a), 1e9) || weight(b) - weight(a);
}

function messagesOf(fields: Fields | null): string[] {
  try {
    return (JSON.parse(fields?.Err_message ?? "[]") as unknown[]).map(String);
  } catch {
    return [String(fields?.Err_message)];
  }
}

function Statistics({ pair: { target, golden }, comparison }: { pair: ValuePair; comparison: boolean }) {
  const cells = (fields: Fields) =>
    STATISTICS.map((name) => (
      <td key={name} title={fields[name]}>
        {shortCell(String(fields[name] ?? "–"))}
      </td>
    ));
  const gaps = target && golden && STATISTICS.map((name) => gap(target[name], golden[name]));
  const alike = gaps?.every((size) => size === 0);
  return (
    <table class="statistics">
      <thead>
        <tr>
          <td />
          {STATISTICS.map((name) => (
            <th key={name}>{name}</th>
          ))}
        </tr>
      </thead>
      <tbody>
        {target && (
          <tr>
            <th>{alike ? "both" : comparison && "target"}</th>
            {cells(target)}
          </tr>
        )}
        {golden && !alike && (
          <tr>
            <th>golden</th>
            {cells(golden)}
          </tr>
        )}
        {gaps && !alike && (
          <tr class="gaps">
            <th>off by</th>
            {gaps.map((size, index) => (
              <td key={index} class={size >= 0.05 && STATISTICS[index] !== "Mean" ? "large" : ""}>
                {size === Infinity ? "≠" : relative(size)}
              </td>
            ))}
          </tr>
        )}
      </tbody>
    </table>
  );
}

function Value({
  pair,
  details,
  graph,
  producer,
}: {
  pair: ValuePair;
  details: NodeDetails;
  graph: Graph;
  producer?: Producer;
}) {
  const { target, golden } = pair;

  const result = target?.Result as Verdict | undefined;
  return (
    <li class="value">
      <header>
        <b title={pair.name ?? pair.golden_name ?? ""}>{shortName(pair, details)}</b>
        <Description pair={pair} />
        {details.match !== null && !(target && golden) && (
          <Badge tone="muted">{target ? "target" : "golden"} only</Badge>
        )}
        {graph.colours === "msprobe" && result && result !== "pass" && <Badge tone={result}>{result}</Badge>}
      </header>
      {(isTensor(target) || isTensor(golden)) && (
        <Statistics pair={pair} comparison={details.match !== null || details.unmatched} />
      )}
      {target?.Cosine !== undefined && isTensor(target) && (
        <dl class="metrics">
          {TENSOR_METRICS.map((name) => (
            <div key={name}>
              <dt>{name}</dt>
              <dd title={target[name]}>{shortCell(String(target[name] ?? "–"), 6)}</dd>
            </div>
          ))}
        </dl>
      )}
      {messagesOf(target).map((message) => (
        <p key={message} class="remark">
          {message}
        </p>
      ))}
      {producer && (
        <p class="remark">
          made by{" "}
          <a href={producer.link}>
            <OpName name={producer.name} />
          </a>
        </p>
      )}
    </li>
  );
}

function shortName({ name, golden_name }: ValuePair, details: NodeDetails): string {
  const [whole, owner] = name === null ? [golden_name ?? "", details.match ?? details.name] : [name, details.name];
  return whole.startsWith(`${owner}.`) ? whole.slice(owner.length + 1) : whole;
}

export function Values({ details, graph, producers }: { details: NodeDetails; graph: Graph; producers: Producer[] }) {
  const [all, setAll] = useState(false);
  const values = [...details.values].sort(differencesFirst);
  if (!values.length) return <p class="faint">The dump records no values for this node.</p>;
  return (
    <>
      <ul class="values">
        {values.slice(0, all ? undefined : SHOWN_AT_FIRST).map((pair) => (
          <Value
            key={`${pair.name} ${pair.golden_name}`}
            pair={pair}
            details={details}
            graph={graph}
            producer={producers.find(({ input }) => input === shortName(pair, details))}
          />
        ))}
      </ul>
      {!all && values.length > SHOWN_AT_FIRST && (
        <button class="link" onClick={() => setAll(true)}>
          Show all {count(values.length)} values
        </button>
      )}
      {all && details.value_count > values.length && (
        <p class="faint">The table has the other {count(details.value_count - values.length)}.</p>
      )}
    </>
  );
}
