// Where a comparison opens: the first suspect, the error curve and the heat map. A click on any of them selects an op.
import type { ComponentChildren } from "preact";
import { isAbsent } from "../core/api";
import { sentence, whereOf } from "../core/format";
import { type Loaded, useKeys, useLoad } from "../core/hooks";
import { change, hrefWith, numberIn, useRoute } from "../core/router";
import type { Job, UnitId } from "../core/types";
import { Legend } from "../ui/chart";
import { Card, nearestUnit, Segments, UnitSelect } from "../ui/controls";
import { ErrorAndNoise, ErrorBar, RoleBadge } from "../ui/role";
import { Problem, Waiting } from "../ui/states";
import { OpName } from "../ui/text";
import { Answer, Evidence, Outcomes } from "./Answer";
import { ErrorCurve } from "./ErrorCurve";
import { HeatMap } from "./HeatMap";
import { Kernels, Settings } from "./Recorded";
import type { Source } from "./source";
import { TokenErrors } from "./TokenErrors";
import { TrailPath } from "./Trail";
import type { HeatAxis, Hop, SurveyOp, SurveyOpDetails, Suspect } from "./types";

const NEIGHBOURS_SHOWN = 6;

const addressOf = ({ step, rank, op }: Suspect) => ({
  step: step ?? 0,
  rank: rank ?? 0,
  node: op,
  from: null,
  to: null,
});

const isIn = (unit: UnitId) => (hop: Hop) => hop.step === unit.step && hop.rank === unit.rank;

/** What a step, a rank or a report does not have is no error. */
function Lack({ load: { error }, children }: { load: Loaded<unknown>; children?: ComponentChildren }) {
  return isAbsent(error) ? <p class="faint">{children ?? sentence(error!.message)}</p> : <Problem error={error} />;
}

function Neighbours({ title, ops, unit }: { title: string; ops: SurveyOp[]; unit: UnitId }) {
  const distinct = [...new Map(ops.map((op) => [op.name, op])).values()];
  if (!distinct.length) return null;
  return (
    <div>
      <h3 class="faint">{title}</h3>
      <ul class="op-list">
        {distinct.slice(0, NEIGHBOURS_SHOWN).map(({ name, error, role }) => (
          <li key={name}>
            <a href={hrefWith({ ...unit, node: name })}>
              <OpName name={name} />
            </a>
            {error !== null && <ErrorBar error={error} role={role} />}
          </li>
        ))}
      </ul>
    </div>
  );
}

function Selected({ op, unit, graphLink }: { op: SurveyOpDetails; unit: UnitId; graphLink?: string }) {
  const link = graphLink && (
    <a class="button small" href={graphLink}>
      Show in the graph
    </a>
  );
  return (
    <Card title="Selected call" tools={link}>
      <output aria-label="Selected call">
        <OpName name={op.name} />
      </output>
      <p class="badges">
        <RoleBadge {...op} />
        <ErrorAndNoise error={op.error} floor={op.floor} />
      </p>
      <TrailPath
        key={op.name}
        trail={op.trail}
        from={unit}
        linkTo={({ step, rank, name }) => hrefWith({ step, rank, node: name, from: null, to: null })}
      />
      <Neighbours title="Its inputs come from" ops={op.producers} unit={unit} />
      <Neighbours title="Its outputs go to" ops={op.consumers} unit={unit} />
    </Card>
  );
}

function Suspects({ suspects, current }: { suspects: Suspect[]; current: number }) {
  return (
    <Card title="Suspects, best first">
      <ol class="suspects">
        {suspects.map((suspect, index) => (
          <li key={index}>
            <a href={hrefWith(addressOf(suspect))} aria-current={index === current ? "true" : undefined}>
              <OpName name={suspect.op} /> <span class="remark">{whereOf(suspect)}</span>
              <p class="remark">{sentence(suspect.reason)}</p>
            </a>
          </li>
        ))}
      </ol>
    </Card>
  );
}

function CurveCard({ source, unit, selected }: { source: Source; unit: UnitId; selected?: SurveyOpDetails }) {
  const { query } = useRoute();
  const [from, to] = [numberIn(query.from), numberIn(query.to)];
  const range = from !== undefined && to !== undefined && from < to ? { from, to } : undefined;
  const load = useLoad(
    async (signal) => ({ range, curve: await source.curve(unit, range, signal) }),
    [source.identity, unit, range],
  );
  const trail = selected?.trail.hops.filter(isIn(unit)) ?? [];
  const zoom = (next?: object) => change({ from: null, to: null, ...next });
  const tools = (
    <>
      {range && (
        <button class="small" onClick={() => zoom()}>
          Zoom out
        </button>
      )}
      <UnitSelect steps={source.steps} unit={unit} onChange={(next) => change({ ...next })} />
    </>
  );
  return (
    <Card title="Error against execution order" tools={tools}>
      <Lack load={load} />
      {load.data ? (
        <ErrorCurve
          {...load.data}
          height={Math.round(Math.min(Math.max(innerHeight * 0.33, 220), 420))}
          selected={selected}
          trail={trail}
          onSelect={({ name }) => change({ ...unit, node: name }, { replace: true })}
          onZoom={zoom}
        />
      ) : (
        !load.error && <Waiting />
      )}
      <header>
        <Legend
          items={[
            ["cause", "cause"],
            ["inherits", "only inherits an error"],
            ["clean", "within rounding"],
            ["floor", "noise floor"],
            ...(trail.length ? [["way", "trail"] satisfies [string, string]] : []),
          ]}
        />
        <span class="grow" />
        <span class="remark wide">Click to select, drag to zoom</span>
      </header>
    </Card>
  );
}

function HeatCard({ source, unit, selected }: { source: Source; unit: UnitId; selected?: string }) {
  const wanted = useRoute().query.by;
  const manyRanks = source.steps.some(({ ranks }) => ranks.length > 1);
  const by: HeatAxis =
    wanted === "rank" || wanted === "step" ? wanted : manyRanks || source.steps.length === 1 ? "rank" : "step";
  const load = useLoad(
    async (signal) => ({ by, heat: await source.heat(unit, by, signal) }),
    [source.identity, by, by === "rank" ? unit.step : unit.rank],
  );
  const tools = (
    <>
      <Legend
        items={[
          ["cause", "cause"],
          ["ramp", "inherited, up to 100%"],
          ["floor", "within rounding"],
        ]}
      />
      {manyRanks && source.steps.length > 1 && (
        <Segments
          label="Rows"
          value={by}
          options={[
            ["rank", "By rank"],
            ["step", "By step"],
          ]}
          onChange={(by) => change({ by })}
        />
      )}
    </>
  );
  return (
    <Card title="Worst error in each layer" tools={tools}>
      <Lack load={load} />
      {!load.data && !load.error && <Waiting />}
      {load.data && (
        <HeatMap
          {...load.data}
          current={unit[by]}
          selected={selected}
          onSelect={({ at, op }) => change({ ...unit, [by]: at, node: op, from: null, to: null })}
        />
      )}
    </Card>
  );
}

interface Props {
  job: Job;
  hasGolden: boolean;
  /** Absent while there are no curves. */
  source?: Source;
  graphLink?: (unit: UnitId, op: string) => string;
  /** Stands in for the answer, while a job that follows a run has none. */
  headline?: ComponentChildren;
  /** Goes below the curves, or says why there are none. */
  children?: ComponentChildren;
}

export function VerdictView({ job, hasGolden, source: given, graphLink, headline, children }: Props) {
  const { query } = useRoute();
  const suspects = job.diagnosis?.suspects ?? [];
  // Without a golden run no call has an error.
  const source = hasGolden && given?.steps.length ? given : undefined;
  const wanted = {
    step: numberIn(query.step) ?? suspects[0]?.step ?? (job.diagnosis ? 0 : source?.steps.at(-1)?.step) ?? 0,
    rank: numberIn(query.rank) ?? suspects[0]?.rank ?? 0,
  };
  const unit = source ? nearestUnit(source.steps, wanted) : wanted;
  const isHere = ({ step, rank }: Suspect) => (step ?? 0) === unit.step && (rank ?? 0) === unit.rank;
  const name = query.node ?? suspects.find(isHere)?.op ?? suspects[0]?.op;
  const op = useLoad(name && source ? (signal) => source.op(unit, name, signal) : null, [source?.identity, unit, name]);
  const current = suspects.findIndex((suspect) => isHere(suspect) && suspect.op === name);
  const shown = Math.max(current, 0);
  const turn = (by: number) =>
    suspects.length && change(addressOf(suspects.at((current < 0 ? 0 : current + by) % suspects.length)!));
  useKeys({ n: () => turn(1), p: () => turn(-1) });

  return (
    <div class={hasGolden ? "page verdict" : "page verdict alone"}>
      {job.diagnosis ? (
        <>
          <Answer
            job={job}
            hasGolden={hasGolden}
            shown={shown}
            link={suspects[shown] && hrefWith(addressOf(suspects[shown]))}
          />
          <Outcomes job={job} />
        </>
      ) : (
        headline
      )}
      <div>
        {job.error && <Problem error={`Part of the dump could not be read: ${job.error}`} />}
        {source && <CurveCard source={source} unit={unit} selected={op.data} />}
        <TokenErrors suspect={suspects[shown]} />
        {source && <HeatCard source={source} unit={unit} selected={name} />}
        {job.diagnosis && <Kernels diagnosis={job.diagnosis} />}
        {children}
      </div>
      <aside>
        {op.data && <Selected op={op.data} unit={unit} graphLink={graphLink?.(unit, op.data.name)} />}
        {op.error && (
          <Card title="Selected call">
            <Lack load={op}>
              There is no <OpName name={name!} /> to show in {whereOf(unit)}.
            </Lack>
          </Card>
        )}
        {suspects.length > 1 && <Suspects suspects={suspects} current={current} />}
        {job.diagnosis && <Settings diagnosis={job.diagnosis} />}
        {job.diagnosis && <Evidence job={job} hasGolden={hasGolden} />}
      </aside>
    </div>
  );
}
