// What a view shows in place of its content.
import type { ComponentChildren } from "preact";
import { count, sentence } from "../core/format";
import type { Loaded } from "../core/hooks";
import type { Job } from "../core/types";
import { Badge } from "./text";

export function Empty({ title, children }: { title: string; children?: ComponentChildren }) {
  return (
    <div class="empty">
      <h2>{title}</h2>
      {children}
    </div>
  );
}

export function Waiting({ children }: { children?: ComponentChildren }) {
  return (
    <div class="empty waiting" role="status">
      <span class="spinner" />
      {children ?? "Loading…"}
    </div>
  );
}

export function Problem({ error }: { error?: Error | string }) {
  const text = typeof error === "string" ? error : error?.message;
  return text ? (
    <p class="problem" role="alert">
      {sentence(text)}
    </p>
  ) : null;
}

export function Messages({
  job: { messages, messages_dropped },
  most = Infinity,
}: {
  job: Pick<Job, "messages" | "messages_dropped">;
  most?: number;
}) {
  const more = messages_dropped + Math.max(messages.length - most, 0);
  return (
    <>
      {messages.slice(0, most).map(({ level, text }, index) => (
        <p key={index} class="message">
          <Badge tone={level === "error" ? "error" : "warning"}>{level}</Badge> <span>{sentence(text)}</span>
        </p>
      ))}
      {more > 0 && <p class="faint">And {count(more)} more.</p>}
    </>
  );
}

/** For a load that has no data. */
export function Unready({ load, what }: { load: Loaded<unknown>; what: string }) {
  if (!load.error) return <Waiting>Reading {what}…</Waiting>;
  return (
    <Empty title={`Cannot show ${what}`}>
      <Problem error={load.error} />
      <button onClick={load.reload}>Try again</button>
    </Empty>
  );
}
