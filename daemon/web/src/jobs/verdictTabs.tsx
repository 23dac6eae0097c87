// The two tabs that show a diagnosis: its verdict, and its steps.
import type { ComponentChildren } from "preact";
import { plural, sentence, whereOf } from "../core/format";
import { hasEnded } from "../core/jobs";
import { href } from "../core/router";
import type { Job } from "../core/types";
import { StepCharts } from "../steps/StepsView";
import { Empty, Messages, Problem, Waiting } from "../ui/states";
import { OpName } from "../ui/text";
import { VerdictBadge } from "../verdict/Answer";
import { liveSource } from "../verdict/source";
import { VerdictView } from "../verdict/VerdictView";
import { type Diagnosed, follows } from "./diagnosis";
import { hasGolden } from "./kinds";
import { Working } from "./progress";

interface Props {
  job: Job;
  diagnosed: Diagnosed;
}

function NoSurvey({ job, diagnosed: { job: judged, maker, error, refused, retry } }: Props) {
  if (follows(job) && !judged) return error ? <Problem error={error} /> : null;
  if (!error)
    return maker ? (
      <Working job={maker}>{judged ? "Measuring every call again" : "Looking for the cause"}</Working>
    ) : (
      <Waiting />
    );
  return (
    <Empty title={judged ? "This job's curves are no longer kept, and cannot be made again" : "There is no verdict"}>
      <Problem error={error} />
      {!refused && <button onClick={retry}>Try again</button>}
    </Empty>
  );
}

function Following({ job, diagnosed: { survey } }: Props) {
  const judged = `${plural(survey?.steps.length ?? 0, "step")} judged`;
  return (
    <section class="card headline open" aria-label="Verdict">
      <h2 class="badges">
        {!hasEnded(job) && <span class="spinner" />}
        {hasEnded(job)
          ? `Stopped without a verdict, with ${judged}`
          : `Following the run: ${judged}, and none has diverged`}
      </h2>
      {job.said && !hasEnded(job) && <p>{sentence(job.said)}</p>}
      <Messages job={job} most={5} />
    </section>
  );
}

export function VerdictTab({ job, diagnosed, hasGraph }: Props & { hasGraph: boolean }) {
  const { survey } = diagnosed;
  const shown = diagnosed.job ?? (follows(job) ? job : undefined);
  if (!shown) return <NoSurvey job={job} diagnosed={diagnosed} />;
  return (
    <VerdictView
      job={shown}
      hasGolden={hasGolden(job)}
      source={survey && liveSource(survey)}
      graphLink={hasGraph ? (unit, call) => href(`jobs/${job.id}/graph`, { ...unit, call }) : undefined}
      headline={<Following job={job} diagnosed={diagnosed} />}
    >
      {!survey && hasGolden(job) && <NoSurvey job={job} diagnosed={diagnosed} />}
    </VerdictView>
  );
}

function Parting({ judged, children }: { judged: Job; children: ComponentChildren }) {
  const { verdict, suspects, steps } = judged.diagnosis!;
  const titles = {
    diverged: `The runs part at step ${suspects[0]?.step ?? 0}`,
    match: `The runs stay together for ${plural(steps, "step")}`,
    inconclusive: `None of the ${plural(steps, "step")} stands out, but the files do not show that the runs agree`,
  };
  return (
    <section class={`card headline ${verdict === "diverged" ? "cause" : verdict}`} aria-label="Verdict">
      <h2 class="badges">
        <VerdictBadge job={judged} hasGolden /> {titles[verdict]}
      </h2>
      {children}
    </section>
  );
}

export function StepsTab({ job, diagnosed }: Props) {
  const { job: judged, survey } = diagnosed;
  const suspect = judged?.diagnosis?.suspects[0];
  const linkTo = (place: object) => href(`jobs/${job.id}/verdict`, { ...place });
  return (
    <div class="page">
      {judged && (
        <Parting judged={judged}>
          {suspect && (
            <p>
              <a href={linkTo({})}>
                <OpName name={suspect.op} />
              </a>{" "}
              <span class="faint">{whereOf(suspect)}:</span> {suspect.reason}
            </p>
          )}
        </Parting>
      )}
      {!judged && follows(job) && <Following job={job} diagnosed={diagnosed} />}
      {!survey && <NoSurvey job={job} diagnosed={diagnosed} />}
      {survey && survey.steps.length > 0 && (
        <StepCharts source={liveSource(survey)} suspect={suspect} linkTo={linkTo} withHeat />
      )}
    </div>
  );
}
