// A run over its steps: the loss, the errors of what each step comes to, and where in the model they lie.
import type { Parameters } from "../core/api";
import { count } from "../core/format";
import { useLoad } from "../core/hooks";
import { change, go, numberIn, useRoute } from "../core/router";
import { Legend } from "../ui/chart";
import { Card, Select } from "../ui/controls";
import { Problem, Unready, Waiting } from "../ui/states";
import type { Source } from "../verdict/source";
import type { StepRange, Suspect } from "../verdict/types";
import { hasFigure, StepChart, stepsText } from "./StepChart";
import { StepHeat } from "./StepHeat";

const HEAT_COLUMNS = 125;

interface Props {
  source: Source;
  suspect?: Suspect;
  /** To a step or a call in the verdict. */
  linkTo: (place: Parameters) => string;
}

const zoom = (range?: StepRange) => change({ first: range?.first, last: range?.last });

function HeatCard({ source, suspect, linkTo, range }: Props & { range?: StepRange }) {
  const ranks = [...new Set(source.steps.flatMap((step) => step.ranks))];
  const wanted = numberIn(useRoute().query.rank) ?? suspect?.rank;
  const rank = ranks.find((each) => each === wanted) ?? ranks[0] ?? 0;
  const load = useLoad(
    (signal) => source.heat({ step: source.steps[0]!.step, rank }, "step", signal, { ...range, limit: HEAT_COLUMNS }),
    [source.identity, rank, range],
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
      {ranks.length > 1 && (
        <Select
          label="Rank"
          value={rank}
          options={ranks.map((each) => [each, each])}
          onChange={(rank) => change({ rank })}
        />
      )}
    </>
  );
  return (
    <Card title="Worst error in each layer" tools={tools}>
      <Problem error={load.error} />
      {!load.data && !load.error && <Waiting />}
      {load.data && (
        <StepHeat heat={load.data} onZoom={zoom} onSelect={({ at, op }) => go(linkTo({ step: at, rank, node: op }))} />
      )}
    </Card>
  );
}

/** `source` has at least one step. */
export function StepCharts({ source, suspect, linkTo, withHeat }: Props & { withHeat: boolean }) {
  const { query } = useRoute();
  const [first, last] = [numberIn(query.first), numberIn(query.last)];
  const range = first !== undefined && last !== undefined ? { first, last } : undefined;
  const load = useLoad((signal) => source.figures(range, signal), [source.identity, range]);
  if (!load.data) return <Unready load={load} what="the steps" />;

  const { points, stride } = load.data;
  const charts = [
    ["loss", "Loss"],
    ["result", hasFigure(points, "loss") ? "Error of the loss" : "Error of the last result"],
    ["gradients", "Error of the median gradient"],
    ["weights", "Error of the median weight matrix"],
  ] as const;
  const legendOf = (isLoss: boolean): [string, string][] => [
    ["measured", isLoss ? "target" : "error"],
    isLoss ? ["baseline", "golden"] : ["floor", "noise"],
    ...(suspect ? [["parting", "the runs part"] satisfies [string, string]] : []),
  ];
  return (
    <>
      <div class="badges">
        <span class="remark grow">
          Where ranks differ, a figure is that of the worst
          {stride > 1 && `; a point is the worst of ${count(stride)} steps`}.{" "}
          <span class="wide">Click a step to see its calls, or drag to zoom.</span>
        </span>
        {range && (
          <button class="small" onClick={() => zoom()}>
            Zoom out of {stepsText(range)}
          </button>
        )}
      </div>
      <div class="step-charts">
        {charts
          .filter(([figure]) => hasFigure(points, figure))
          .map(([figure, title]) => (
            <Card key={figure} title={title} tools={<Legend items={legendOf(figure === "loss")} />}>
              <StepChart
                label={`${title} by step`}
                points={points}
                figure={figure}
                parting={suspect && (suspect.step ?? 0)}
                onPick={(step) => go(linkTo({ step, rank: query.rank, node: query.node }))}
                onZoom={zoom}
              />
            </Card>
          ))}
      </div>
      {withHeat && <HeatCard source={source} suspect={suspect} linkTo={linkTo} range={range} />}
    </>
  );
}
