// A job's progress, messages, files and options.
import { count, moment } from "../core/format";
import { hasEnded, optionsOf } from "../core/jobs";
import type { Job } from "../core/types";
import { Card } from "../ui/controls";
import { Messages, Problem } from "../ui/states";
import { Badge, Breakable, OpName } from "../ui/text";
import { ProgressBar, RankCells, Timing } from "./progress";
import { Tally } from "./summary";

const OUTPUTS_SHOWN = 64;

function optionText(value: unknown): string {
  if (Array.isArray(value)) return value.map(optionText).join(", ");
  if (value && typeof value === "object")
    return Object.values(value).map(optionText).filter(Boolean).join(", ") || "yes";
  return value === true
    ? "yes"
    : typeof value === "string" || (typeof value === "number" && value)
      ? String(value)
      : "";
}

export function JobFacts({ job }: { job: Job }) {
  const { findings = [], remarks = [] } = job.summary ?? {};
  const facts = [
    ...Object.entries(optionsOf(job)).map(([name, value]) => [name, optionText(value)]),
    ["working folder", job.request.environment?.working_dir],
    ["submitted", moment(job.submitted_ms)],
  ].filter(([, text]) => text);
  return (
    <div class="page">
      <Problem error={job.error} />
      {(!hasEnded(job) || job.units.length > 0) && (
        <Card
          title="Progress"
          tools={
            <span class="faint">
              <Timing job={job} />
            </span>
          }
        >
          {!hasEnded(job) && <ProgressBar job={job} />}
          <RankCells units={job.units} labelled />
        </Card>
      )}
      {job.messages.length > 0 && (
        <Card title="Warnings and errors">
          <Messages job={job} />
        </Card>
      )}
      {(findings.length > 0 || remarks.length > 0 || job.summary?.counted) && (
        <Card title="Summary" tools={<Tally job={job} />}>
          {remarks.map((remark, index) => (
            <p key={index}>{remark}</p>
          ))}
          {findings.map(({ verdict, name, reason, step, rank }, index) => (
            <p key={index} class="message">
              <Badge tone={verdict === "error" ? "error" : "warning"}>{verdict}</Badge>
              <span>
                <OpName name={name} />{" "}
                {rank !== null && (
                  <span class="faint">
                    step {step ?? 0}, rank {rank}
                  </span>
                )}
                <br />
                {reason}
              </span>
            </p>
          ))}
        </Card>
      )}
      {job.outputs.length > 0 && (
        <Card title="Files">
          {job.outputs.slice(0, OUTPUTS_SHOWN).map((path) => (
            <div key={path} class="op">
              <Breakable text={path} />
            </div>
          ))}
          {job.outputs.length > OUTPUTS_SHOWN && (
            <p class="faint">And {count(job.outputs.length - OUTPUTS_SHOWN)} more.</p>
          )}
        </Card>
      )}
      <Card title="Request">
        <dl class="facts">
          {facts.map(([name, text]) => [<dt key={name}>{name}</dt>, <dd key={`${name} text`}>{text}</dd>])}
        </dl>
      </Card>
    </div>
  );
}
