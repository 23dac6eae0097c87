// A job in a line: what it works on, and what it counted.
import { count } from "../core/format";
import type { Job } from "../core/types";
import { Breakable } from "../ui/text";
import { inputsOf } from "./kinds";

const SHORT_FOLDER = 12;

/** How much of two paths is a folder that both lie in. */
function sharedLength(first: string, second: string): number {
  let length = 0;
  while (length < Math.min(first.length, second.length) - 1 && first[length] === second[length]) length++;
  return first.slice(0, length).lastIndexOf("/");
}

/** The folder that both runs lie in is written once. */
export function Inputs({ job }: { job: Job }) {
  const [first = "", golden] = inputsOf(job);
  const shared = golden ? sharedLength(first, golden) : 0;
  return (
    <span class="inputs">
      <Breakable text={first} />
      {golden && (
        <span class="golden-input" title={golden}>
          <span class="faint"> against </span>
          <Breakable text={shared > SHORT_FOLDER ? `…${golden.slice(shared)}` : golden} />
        </span>
      )}
    </span>
  );
}

export function Tally({ job: { words, summary } }: { job: Job }) {
  if (!words.tally || !summary) return null;
  const notes = Object.entries(summary.notes).map(([note, times]) => `${count(times)} ${note}`);
  if (summary.golden_only) notes.push(`${count(summary.golden_only)} of the golden run's ${summary.counted} left out`);
  return (
    <span class="tally">
      <span class={words.standing}>{words.tally}</span> <span class="faint">{notes.join(", ")}</span>
    </span>
  );
}

/** How many messages are about the job's result. */
export const warningsOf = (job: Job) =>
  job.messages.filter((message) => !message.about_running).length + job.messages_dropped;
