// The verdict view alone, for `drift diagnose --html`. Its data is in the page, and it makes no request.
import { render } from "preact";
import { hrefWith } from "./core/router";
import type { Job } from "./core/types";
import { StepCharts } from "./steps/StepsView";
import { Breakable } from "./ui/text";
import { Logo } from "./ui/theme";
import { type Snapshot, snapshotSource } from "./verdict/source";
import { VerdictView } from "./verdict/VerdictView";

interface Report extends Snapshot {
  version: string;
  target: string;
  golden: string;
  job: Job;
}

const report = JSON.parse(document.getElementById("report")!.textContent) as Report;
const source = snapshotSource(report);
const hasGolden = report.golden !== "";

render(
  <>
    <header class="top">
      <span class="brand">
        <Logo /> drift diagnose
      </span>
      <span class="inputs grow">
        <Breakable text={report.target} />
        {report.golden && <span class="faint"> against </span>}
        <Breakable text={report.golden} />
      </span>
      <span class="faint">version {report.version}</span>
    </header>
    <main>
      <VerdictView job={report.job} hasGolden={hasGolden} source={source}>
        {hasGolden && source.steps.length > 1 && (
          <StepCharts source={source} suspect={report.job.diagnosis!.suspects[0]} linkTo={hrefWith} withHeat={false} />
        )}
      </VerdictView>
    </main>
  </>,
  document.body.appendChild(document.createElement("div")),
);
