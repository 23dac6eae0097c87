// The rows of a compare result. The daemon sorts, filters and pages them.
import { useLayoutEffect, useRef } from "preact/hooks";
import { get, getFile, type Parameters, saveFile } from "../core/api";
import { baseName, count, shortCell, whereOf } from "../core/format";
import { useAction, useKeys, useLoad } from "../core/hooks";
import { change, numberIn, useRoute } from "../core/router";
import { Search, Segments, Select } from "../ui/controls";
import { Empty, Problem, Unready } from "../ui/states";
import { Badge, Breakable } from "../ui/text";
import type { Suspect } from "../verdict/types";

const PAGE = 100;
const DOWNLOAD_PAGE = 1000;
const FILTERS = { all: "All", error: "Errors", warning: "Warnings", pass: "Passed", unmatched: "Unmatched" };
/** Too long for a column; an opened row shows them. */
const IN_DETAILS = ["Bench Name", "NPU_Stack_Info", "Data_name", "Err_message"];

interface Page {
  columns: string[];
  counts: Record<string, number>;
  total: number;
  offset: number;
  rows: string[][];
  /** Beside the rows. `stack` is an index of `stacks`. */
  calls: { name: string; stack: number | null }[];
  stacks: string[];
}

/** The name and the verdict, then the errors, of which a sketch's tells most, then what each side held. */
function columnOrder(columns: string[]): number[] {
  const place = (name: string) =>
    ["NPU Name", "Result"].includes(name)
      ? 0
      : name === "SketchRelativeErr"
        ? 0.5
        : /Err|Cosine|EucDist|MD5/.test(name)
          ? 1
          : name.endsWith(" diff")
            ? 2
            : 3;
  return [...columns.keys()]
    .filter((index) => !IN_DETAILS.includes(columns[index]!))
    .sort((a, b) => place(columns[a]!) - place(columns[b]!));
}

const isText = (column: string) => /Name|Result|Dtype|Shape|grad|MD5|Note/.test(column);

function Cell({ column, text, why }: { column: string; text: string; why: string }) {
  if (column !== "Result") {
    return (
      <td class={isText(column) ? "" : /^(0|0\.0%?|N\/A)$/.test(text) ? "number faint" : "number"} title={text}>
        {isText(column) ? text : shortCell(text)}
      </td>
    );
  }
  return (
    <td class="result faint" title={why}>
      {text === "error" || text === "warning" ? <Badge tone={text}>{text}</Badge> : text} {why.replace(/^\w+: /, "")}
    </td>
  );
}

/** A stack and the messages are lists, as Python prints them. */
function linesOf(text: string): string[] {
  if (!/^\[["'].*["']\]$/s.test(text)) return text === "[]" ? [] : [text];
  return text
    .slice(2, -2)
    .split(/["'], ["']/)
    .map((line) => line.replace(", \\n", ":"));
}

interface RowProps {
  columns: string[];
  order: number[];
  cells: string[];
  stack?: string;
  /** Its call is the selected one. */
  current: boolean;
  open: boolean;
  traceLink?: string;
  onPick: () => void;
}

function Row({ columns, order, cells, stack, current, open, traceLink, onPick }: RowProps) {
  const [name = "", golden = ""] = cells;
  const why = linesOf(cells[columns.indexOf("Err_message")] ?? "[]").join("\n");
  return (
    <>
      <tr class={current ? "opens current" : "opens"} onClick={onPick}>
        <th scope="row">
          <button class="plain op" aria-expanded={open}>
            <Breakable text={name} />
          </button>
          {golden !== name && (
            <div class="op faint">{golden === "N/A" ? "unmatched" : <Breakable text={`↔ ${golden}`} />}</div>
          )}
        </th>
        {order.slice(1).map((index) => (
          <Cell key={index} column={columns[index]!} text={cells[index]!} why={why} />
        ))}
      </tr>
      {open && (
        <tr class="opened">
          <td colSpan={order.length}>
            <dl class="facts">
              {traceLink && (
                <>
                  <dt>Its call</dt>
                  <dd>
                    <a href={traceLink}>Show it in the verdict, with its trail</a>
                  </dd>
                </>
              )}
              {[...IN_DETAILS].reverse().flatMap((column) => {
                const lines = linesOf((column === "NPU_Stack_Info" ? stack : cells[columns.indexOf(column)]) ?? "[]");
                return lines.length
                  ? [<dt key={column}>{column}</dt>, <dd key={`${column} text`}>{lines.join("\n")}</dd>]
                  : [];
              })}
            </dl>
          </td>
        </tr>
      )}
    </>
  );
}

/** It asks for the count itself, since the page on show may still be that of another filter. */
async function download(file: string, choice: Parameters) {
  const { total } = await get<Page>("table", { ...choice, limit: 1 });
  const parts = [];
  for (let offset = 0; offset < Math.max(total, 1); offset += DOWNLOAD_PAGE) {
    parts.push(await getFile("table/csv", { ...choice, offset, limit: DOWNLOAD_PAGE }));
  }
  saveFile(baseName(file).replace(/\.\w+$/, ".csv"), parts);
}

const placesIn = (file: string): string[] => file.match(/(?:step|rank|proc|part)\d+(?=[^/]*(?:\/[^/]*)?$)/g) ?? [];

/** Each file by what tells it from the others, such as its rank. */
function fileLabels(files: string[]): [string, string][] {
  const labels = files.map((file) => placesIn(file).join(" "));
  return files.map((file, index) => [file, new Set(labels).size === files.length ? labels[index]! : baseName(file)]);
}

/** As far as its path tells. */
function unitOf(file: string): { step?: number; rank?: number } {
  const numberOf = (word: string) =>
    numberIn(
      placesIn(file)
        .findLast((place) => place.startsWith(word))
        ?.slice(word.length),
    );
  return { step: numberOf("step"), rank: numberOf("rank") };
}

type Wanted = ReturnType<typeof unitOf>;

/** Whether the file has no other step or rank than those that are wanted. */
const fits = (file: string, wanted: Wanted) =>
  (["step", "rank"] as const).every((key) => (unitOf(file)[key] ?? wanted[key]) === (wanted[key] ?? unitOf(file)[key]));

/** `part` decides among the files that fit. */
function fileFor(files: string[], wanted: Wanted, part?: number): string {
  const named = files[part ?? -1];
  return (
    (named && fits(named, wanted) ? named : files.find((file) => fits(file, wanted))) ??
    files.find((file) => fits(file, { step: wanted.step })) ??
    files[0]!
  );
}

export function TableView({ files, suspect, traceLink }: { files: string[]; suspect?: Suspect; traceLink?: string }) {
  const { query } = useRoute();
  const part = numberIn(query.part);
  const usual = part === undefined ? suspect : undefined;
  const wanted = {
    step: numberIn(query.step) ?? usual?.step ?? undefined,
    rank: numberIn(query.rank) ?? usual?.rank ?? undefined,
  };
  const file = fileFor(files, wanted, part);
  // A call of the same name on another rank is another call.
  const isElsewhere = !fits(file, wanted);
  const node = isElsewhere ? undefined : query.node;
  const { q = "", filter = "all", sort } = query;
  const descending = query.descending === "true";
  const choice = { file, q, filter, sort, descending };
  // Until the user turns a page, the table stands at the selected call.
  const place = query.offset === undefined ? { around: node } : { offset: numberIn(query.offset) };
  const load = useLoad((signal) => get<Page>("table", { ...choice, ...place, limit: PAGE }, signal), [choice, place]);
  const offset = load.data?.offset ?? 0;
  const sheet = useRef<HTMLDivElement>(null);
  const saving = useAction();
  const input = useRef<HTMLInputElement>(null);
  const page = load.data;
  // A diagnosis that ends later must not change the file under the user.
  const placeOf = (each: string) => ({ ...(files.length > 1 && { part: files.indexOf(each) }), ...unitOf(each) });
  const choose = (changes: Parameters) => change({ ...placeOf(file), node, offset: 0, ...changes }, { replace: true });
  const turn = (by: number) =>
    page && offset + by >= 0 && offset + by < page.total && change({ ...placeOf(file), node, offset: offset + by });
  useLayoutEffect(() => {
    if (query.offset === undefined) sheet.current?.querySelector(".current")?.scrollIntoView({ block: "center" });
  }, [page]);
  useKeys({ "/": () => input.current?.select(), n: () => turn(PAGE), p: () => turn(-PAGE) });

  if (!page) return <Unready load={load} what="the table" />;
  const order = columnOrder(page.columns);
  const sortBy = (column: string) =>
    choose(sort !== column ? { sort: column, descending: true } : descending ? { descending: null } : { sort: null });
  return (
    <div class="table-view">
      <div class="toolbar">
        {files.length > 1 && (
          <Select
            label="File"
            value={file}
            options={fileLabels(files)}
            onChange={(next) => choose({ ...placeOf(next), offset: null })}
          />
        )}
        <Search label="Search names  ( / )" inputRef={input} value={q} onInput={(q) => choose({ q })} />
        <Segments
          label="Filter"
          value={filter}
          options={Object.entries(FILTERS).map(([name, text]) => [
            name,
            <>
              {text} <span class="faint">{count(page.counts[name] ?? 0)}</span>
            </>,
          ])}
          onChange={(filter) => choose({ filter: filter === "all" ? null : filter })}
        />
        <span class="grow faint" role="status">
          {isElsewhere && `There is no table of ${whereOf({ step: wanted.step ?? null, rank: wanted.rank ?? null })}.`}
        </span>
        <Problem error={saving.error} />
        <output class="faint" aria-label="Rows">
          {page.total > 0 &&
            `${count(page.offset + 1)}–${count(page.offset + page.rows.length)} of ${count(page.total)}`}
        </output>
        <div class="segments">
          <button aria-label="Previous page" title="Previous page (p)" disabled={!offset} onClick={() => turn(-PAGE)}>
            ←
          </button>
          <button
            aria-label="Next page"
            title="Next page (n)"
            disabled={offset + PAGE >= page.total}
            onClick={() => turn(PAGE)}
          >
            →
          </button>
        </div>
        <button
          title="These rows, in this order, with all columns"
          disabled={saving.busy || !page.total}
          onClick={() => saving.run(() => download(file, choice))}
        >
          {saving.busy ? "Preparing…" : "Download CSV"}
        </button>
      </div>
      {page.total === 0 ? (
        <Empty title="No row fits">
          <button onClick={() => choose({ q: null, filter: null })}>Clear the search and the filter</button>
        </Empty>
      ) : (
        <div class="sheet" key={page.offset} ref={sheet} tabIndex={0} aria-busy={load.loading}>
          <table class="grid">
            <thead>
              <tr>
                {order
                  .map((index) => page.columns[index]!)
                  .map((column) => (
                    <th
                      key={column}
                      class={isText(column) ? "" : "number"}
                      aria-sort={sort !== column ? undefined : descending ? "descending" : "ascending"}
                    >
                      <button class="plain" onClick={() => sortBy(column)}>
                        {column}
                      </button>
                    </th>
                  ))}
              </tr>
            </thead>
            <tbody>
              {page.rows.map((cells, index) => {
                const [call, open] = [page.calls[index]!, query.row === cells[0]];
                return (
                  <Row
                    key={`${index} ${cells[0]}`}
                    columns={page.columns}
                    order={order}
                    cells={cells}
                    stack={page.stacks[call.stack ?? -1]}
                    current={call.name === node}
                    open={open}
                    traceLink={traceLink}
                    onPick={() => choose({ offset, node: call.name, row: open ? null : cells[0] })}
                  />
                );
              })}
            </tbody>
          </table>
        </div>
      )}
    </div>
  );
}
