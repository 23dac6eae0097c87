import type { ComponentChildren } from "preact";
import { get } from "../core/api";
import { capital, plural, sentence } from "../core/format";
import { useLoad } from "../core/hooks";
import { hrefWith } from "../core/router";
import type { Side } from "../core/types";
import { ErrorAndNoise, RoleBadge } from "../ui/role";
import { Badge, Copy, type Frame, OpName, SourceLine } from "../ui/text";
import { TrailPath } from "../verdict/Trail";
import type { SurveyOpDetails, Suspect } from "../verdict/types";
import { Matching } from "./Matching";
import { MatchBadges } from "./Tree";
import { type Call, type Graph, keyOf, type NodeDetails, type NodeSide, refOf } from "./types";
import { Values } from "./Values";

const PEER_STATES: Record<string, string | undefined> = { "0": "pass", "0.5": "warning", "1": "error", Nan: "" };
const COMMUNICATION: Record<string, string | undefined> = { send: "Sends to", receive: "Receives from" };

/** A model from a package, such as transformers, is still the code that the user wants to see. */
const isOwnCode = ({ file }: Frame) =>
  file !== "" && !/-packages\/(torch|torch_npu|mindspore|mindtorch|msprobe)\//.test(file);

function Section({ title, children }: { title: string; children: ComponentChildren }) {
  return (
    <section aria-label={title}>
      <h3>{title}</h3>
      {children}
    </section>
  );
}

function Peers({ record, side }: { record: NodeSide; side: Side }) {
  return (
    <Section title={COMMUNICATION[record.communication] ?? "The same collective on"}>
      <div class="chips">
        {record.peers.map(({ rank, name, state }) => (
          <a
            key={rank}
            class="chip"
            title={name}
            href={hrefWith({ rank, micro: null, call: null, ...refOf({ name, side }) })}
          >
            rank {rank} <span class="faint">{PEER_STATES[state] ?? state}</span>
          </a>
        ))}
      </div>
    </Section>
  );
}

function Stack({ title, frames }: { title: string; frames: Frame[] }) {
  if (!frames.length) return null;
  return (
    <details>
      <summary>
        {title} <span class="faint">{plural(frames.length, "frame")}, innermost first</span>
      </summary>
      <ol class="stack">
        {frames.map((frame, index) => (
          <li key={index} class={isOwnCode(frame) ? "" : "library"}>
            <SourceLine frame={frame} />
          </li>
        ))}
      </ol>
    </details>
  );
}

interface Props {
  graph: Graph;
  details: NodeDetails;
  suspect?: Suspect;
  onEdit: () => void;
}

export function Details({ graph, details, suspect, onEdit }: Props) {
  const { call } = details;
  const parameters = { file: graph.scope.survey, step: call?.step, rank: call?.rank, op: call?.name };
  const loadOp = (signal: AbortSignal) => get<SurveyOpDetails>("survey/op", parameters, signal);
  const loaded = useLoad(call && !graph.quick ? loadOp : null, parameters).data;
  const op = loaded?.name === call?.name ? loaded : undefined;
  const linkTo = ({ step, rank, name }: Call) =>
    hrefWith({ step, rank, call: name, node: null, side: null, micro: null });
  const own = details.target ?? details.golden!;
  const frame = own.stack.find(isOwnCode) ?? own.stack[0];
  const sides = (["target", "golden"] as const).flatMap((side) =>
    details[side] ? [[side, details[side]] as const] : [],
  );
  const label = (side: Side, noun: string) => capital(sides.length > 1 ? `${side} ${noun}` : noun);
  const matching = (
    <Section title={details.unmatched ? "Match by hand" : "Golden node"}>
      <Matching key={keyOf(details)} graph={graph} details={details} onEdit={onEdit} />
    </Section>
  );

  return (
    <article class="details">
      <header>
        <h2>
          <OpName name={details.name} />
        </h2>
        <Copy text={details.name} />
      </header>
      <p class="badges">
        {!graph.quick && details.below.causes > 0 && details.role !== "cause" ? (
          <Badge tone="error">{plural(details.below.causes, "cause")} inside</Badge>
        ) : (
          details.role && <RoleBadge role={details.role} error={details.error} floor={details.floor} />
        )}
        {details.verdict && (
          <Badge tone={graph.colours === "msprobe" && details.verdict !== "pass" ? details.verdict : "muted"}>
            {details.verdict}
          </Badge>
        )}
        <MatchBadges node={details} />
        <ErrorAndNoise error={details.error} floor={details.floor} />
      </p>
      {suspect && <p class="reason">{sentence(suspect.reason)}</p>}
      {frame && <SourceLine frame={frame} />}
      {op && call && <TrailPath key={op.name} trail={op.trail} from={call} linkTo={linkTo} />}
      {details.unmatched && matching}
      {own.peers.length > 0 && <Peers record={own} side={details.side} />}
      <Section title={details.match === null ? "Values" : "Values, largest difference first"}>
        <Values
          key={keyOf(details)}
          details={details}
          graph={graph}
          producers={op?.producers.map((each) => ({ ...each, link: linkTo({ ...call!, name: each.name }) })) ?? []}
        />
      </Section>
      {sides.map(
        ([side, { merge }]) =>
          merge.length > 0 && (
            <Section key={side} title={label(side, "merge")}>
              {merge.map((line, index) => (
                <p key={index} class="remark">
                  {line}
                </p>
              ))}
            </Section>
          ),
      )}
      {details.match !== null && details.path.length > 0 && matching}
      {sides.map(([side, { stack }]) => (
        <Stack key={side} title={label(side, "stack")} frames={stack} />
      ))}
    </article>
  );
}
