// The verdict in words: the suspect with its source line, and what the comparison rests on.
import { placeText, type Placement } from "../cluster/types";
import { capital, plural, sentence, whereOf } from "../core/format";
import type { Job } from "../core/types";
import { Card } from "../ui/controls";
import { Messages } from "../ui/states";
import { Badge, Command, type Frame, OpName, SourceLine } from "../ui/text";
import type { Suspect } from "./types";

function frameOf(text: string): Frame {
  const [, file = "", line = "", source = text] = /^(.*?):(\d+)(?:: (.*))?$/s.exec(text) ?? [];
  return { file, line, function: "", source: file && source === text ? "" : source };
}

/** One that ends in a source line is set as one. */
function Detail({ text }: { text: string }) {
  const [, lead, line] = /^(.*? from|.*?(?= at))(?: at)? (\S+:\d+: .*)$/s.exec(text) ?? [];
  return line ? (
    <SourceLine frame={frameOf(line)} label={sentence(`${lead}:`)} />
  ) : (
    <p class="remark">{sentence(text)}</p>
  );
}

function Accusation({
  suspect,
  index,
  link,
  placement,
}: {
  suspect: Suspect;
  index: number;
  link?: string;
  placement?: Placement | null;
}) {
  const { source, golden_source: golden } = suspect;
  const differs = golden !== "" && golden !== source;
  const place = placement?.places.find(({ rank }) => rank === suspect.rank);
  return (
    <div class="answer">
      <div>
        <p class="eyebrow">
          <b>{index ? `Suspect ${index + 1}` : "First suspect"}</b>{" "}
          {[whereOf(suspect), suspect.module && `in ${suspect.module}`].filter(Boolean).join(", ")}
        </p>
        <h3>
          <a href={link}>
            <OpName name={suspect.op} />
          </a>
        </h3>
        <p class="reason">{sentence(suspect.reason)}</p>
        {suspect.spread && <p class="remark">Extent: {suspect.spread}.</p>}
        {place && (
          <p>
            On {placeText(place)}. {capital(placement!.conclusion)}
          </p>
        )}
      </div>
      <div>
        {source && <SourceLine frame={frameOf(source)} label={differs ? "Target" : undefined} />}
        {differs && <SourceLine frame={frameOf(golden)} label="Golden" />}
        {suspect.details.map((text) => (
          <Detail key={text} text={text} />
        ))}
      </div>
    </div>
  );
}

const WARNINGS_SHOWN = 5;
const TONES = { match: "good", diverged: "cause", inconclusive: "warning" } as const;

export function VerdictBadge({ job: { diagnosis }, hasGolden }: { job: Job; hasGolden: boolean }) {
  const { verdict } = diagnosis!;
  return (
    <>
      {(hasGolden || verdict !== "match") && <Badge tone={TONES[verdict]}>{verdict}</Badge>}
      {!hasGolden && <Badge tone="muted">no golden run</Badge>}
    </>
  );
}

/** The job has a diagnosis. `shown` is the index of the suspect to tell of. */
export function Answer({
  job,
  hasGolden,
  shown,
  link,
}: {
  job: Job;
  hasGolden: boolean;
  shown: number;
  link?: string;
}) {
  const { verdict, suspects, missing } = job.diagnosis!;
  const suspect = suspects[shown];
  const warnings = { ...job, messages: job.messages.filter((message) => !message.about_running) };
  return (
    <section class={`card headline ${verdict === "diverged" ? "cause" : verdict}`} aria-label="Verdict">
      <h2 class={suspect ? "badges brief" : "badges"}>
        <VerdictBadge job={job} hasGolden={hasGolden} /> <span>{capital(job.words.meaning ?? "")}.</span>
      </h2>
      {suspect && <Accusation suspect={suspect} index={shown} link={link} placement={job.placement} />}
      {missing.map((text) => (
        <p key={text}>{text}</p>
      ))}
      {job.words.reach && <p>{job.words.reach}</p>}
      <Messages job={warnings} most={WARNINGS_SHOWN} />
    </section>
  );
}

/** Each of these sentences starts with what it is about. */
function labelled(text: string): [string, string] {
  const [, label = "", rest = text] = /^([^:]{1,40}): (.*)$/s.exec(text) ?? [];
  return [label, rest];
}

export function Outcomes({ job: { diagnosis, words } }: { job: Job }) {
  const facts = diagnosis!.outcomes.map(labelled);
  if (words.layouts) facts.push(["Layout", words.layouts]);
  if (!facts.length) return null;
  return (
    <section class="outcomes" aria-label="Outcomes">
      {facts.map(([label, text]) => (
        <div key={text} class="card">
          <h2>{label}</h2>
          <p>{sentence(text)}</p>
        </div>
      ))}
    </section>
  );
}

export function Evidence({ job, hasGolden }: { job: Job; hasGolden: boolean }) {
  const { basis, weights, batch, inheriting_calls, notes, dumper_config } = job.diagnosis!;
  const sameness = (text: string) =>
    hasGolden && basis !== "checkpoints" && (text === "unknown" ? "not compared" : text);
  const facts = [
    ["Weights", sameness(weights)],
    ["Batch", sameness(batch)],
    ["Only inherit", inheriting_calls > 0 && plural(inheriting_calls, "call")],
  ].filter(([, text]) => text);
  return (
    <Card title="Evidence">
      <p>{job.words.extent}</p>
      {facts.length > 0 && (
        <dl class="facts">
          {facts.map(([name, text], index) => [<dt key={index}>{name}</dt>, <dd key={name}>{text}</dd>])}
        </dl>
      )}
      {[...notes, ...(job.summary?.remarks ?? [])].map((note) => (
        <p key={note} class="remark">
          {sentence(note)}
        </p>
      ))}
      {job.words.tensors_command && (
        <>
          <p>To see the first suspect's elements, record both runs again:</p>
          <Command text={job.words.tensors_command} />
        </>
      )}
      {dumper_config && (
        <details>
          <summary>Dump tensors for just the first suspect</summary>
          <Command text={dumper_config} />
        </details>
      )}
    </Card>
  );
}
