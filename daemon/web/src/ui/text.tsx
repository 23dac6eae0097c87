import type { ComponentChildren } from "preact";
import { useState } from "preact/hooks";

/** Text that breaks after its dots and slashes, so that a long name is never cut short. */
export function Breakable({ text }: { text: string }) {
  return <>{(text.match(/[^./]*[./]|[^./]+/g) ?? []).map((piece) => [piece, <wbr key="" />])}</>;
}

/** In the tree, such a name gets no breaks inside: they would be most of its elements. */
const SHORT_NAME = 40;

/** An op's whole name, with the parts that tell it from its neighbours in the stronger ink. */
export function OpName({ name, within }: { name: string; within?: string }) {
  const [, kind = "", core = name, tail = ""] =
    /^((?:Module|Cell)\.)?(.+?)((?:\.\d+)?\.(?:forward|backward|parameters_grad)(?:\.\d+)?)$/s.exec(name) ?? [];
  const parentPath = /^(?:Module|Cell)\.(.+\.)[^.]+\.(?:forward|backward)\.\d+$/s.exec(within ?? "")?.[1] ?? "";
  const shared = kind && core.startsWith(parentPath) ? parentPath : "";
  const own = core.slice(shared.length);
  return (
    <span class="op">
      {kind && <span class="faint">{kind + shared}</span>}
      {shared && <wbr />}
      {within === undefined || own.length > SHORT_NAME ? <Breakable text={own} /> : own}
      <wbr />
      <span class="faint">{tail}</span>
    </span>
  );
}

export type Tone = "cause" | "error" | "warning" | "good" | "muted" | "golden";

export function Badge({ tone, title, children }: { tone: Tone; title?: string; children: ComponentChildren }) {
  return (
    <span class={`badge ${tone}`} title={title}>
      {children}
    </span>
  );
}

export function Copy({ text }: { text: string }) {
  const [copied, setCopied] = useState(false);
  if (!isSecureContext) return null;
  const copy = () =>
    navigator.clipboard.writeText(text).then(() => {
      setCopied(true);
      setTimeout(() => setCopied(false), 1500);
    });
  return (
    <button class="quiet small" onClick={() => void copy()}>
      {copied ? "Copied" : "Copy"}
    </button>
  );
}

export function Command({ text }: { text: string }) {
  return (
    <div class="command">
      <code>{text}</code>
      <Copy text={text} />
    </div>
  );
}

export interface Frame {
  file: string;
  line: string | number;
  function: string;
  source: string;
}

export function SourceLine({ frame, label }: { frame: Frame; label?: string }) {
  return (
    <div class="source">
      {frame.file && (
        <div class="where">
          {label && <b>{label} </b>}
          <Breakable text={`${frame.file}:${frame.line}`} />
          {frame.function && ` in ${frame.function}`}
        </div>
      )}
      {frame.source && <code>{frame.source.trim()}</code>}
    </div>
  );
}
