import { useRef } from "preact/hooks";
import { baseName } from "./core/format";
import { useKeys, useTitle } from "./core/hooks";
import { href, numberIn, useRoute } from "./core/router";
import { connection, endSession } from "./core/session";
import { useStore } from "./core/store";
import type { Session } from "./core/types";
import { GraphView } from "./graph/GraphView";
import { JobForm } from "./jobs/JobForm";
import { JobList, listAddress } from "./jobs/JobList";
import { JobPage } from "./jobs/JobPage";
import { Histories } from "./perf/Histories";
import { TableView } from "./table/TableView";
import { Empty, Waiting } from "./ui/states";
import { Breakable, Command } from "./ui/text";
import { Logo, ThemeSwitch } from "./ui/theme";

const KEYS = [
  ["/", "Search"],
  ["n  p", "Next and previous hit, page or suspect"],
  ["c", "Follow the selected call's trail by one call"],
  ["↑  ↓", "Move in the tree"],
  ["←  →", "Close and open a module; move along the error curve"],
  ["?", "This list"],
];

function FilePage({ file }: { file: string }) {
  useTitle(baseName(file));
  return (
    <>
      <header class="subject">
        <h1>{baseName(file)}</h1>
        <span class="inputs">
          <Breakable text={file} />
        </span>
      </header>
      <div class="view">
        {/\.(csv|xlsx)$/i.test(file) ? <TableView files={[file]} /> : <GraphView key={file} file={file} />}
      </div>
    </>
  );
}

function Content({ session }: { session: Session }) {
  const { path, query } = useRoute();
  const [section = "jobs"] = path;
  const id = numberIn(path[1]);
  if (section === "jobs" && path.length < 2) return <JobList />;
  if (section === "jobs" && id !== undefined) return <JobPage id={id} />;
  if (section === "new") return <JobForm session={session} />;
  if (section === "histories") return <Histories />;
  if (section === "file" && query.path) return <FilePage file={query.path} />;
  return (
    <Empty title="There is no such page">
      <a href={href("jobs")}>See your jobs</a>
    </Empty>
  );
}

function KeyHelp() {
  const dialog = useRef<HTMLDialogElement>(null);
  const show = () => dialog.current?.showModal();
  useKeys({ "?": show });
  return (
    <>
      <button class="quiet wide" onClick={show}>
        Keys
      </button>
      <dialog ref={dialog} aria-label="Keys" onClick={() => dialog.current?.close()}>
        <h2>Keys</h2>
        <dl class="facts">
          {KEYS.map(([key, text]) => [
            <dt key={key}>
              <kbd>{key}</kbd>
            </dt>,
            <dd key={text}>{text}</dd>,
          ])}
        </dl>
      </dialog>
    </>
  );
}

export function App() {
  const status = useStore(connection);
  const section = useRoute().path[0] === "histories" ? "histories" : "jobs";
  const session = "session" in status ? status.session : undefined;
  return (
    <>
      <header class="top">
        <a class="brand" href={href("jobs")}>
          <Logo /> drift
        </a>
        {session && (
          <nav aria-label="Sections">
            <a href={listAddress()} aria-current={section === "jobs" ? "page" : undefined}>
              Jobs
            </a>
            <a href={href("histories")} aria-current={section === "histories" ? "page" : undefined}>
              Benchmark<span class="wide"> historie</span>s
            </a>
          </nav>
        )}
        <span class="grow" />
        {session && (
          <>
            <span class="faint wide">{session.host}</span>
            <KeyHelp />
            <button class="quiet" disabled={status.state !== "live"} onClick={() => void endSession()}>
              Sign out
            </button>
          </>
        )}
        <ThemeSwitch />
      </header>
      {status.state === "lost" && (
        <div class="banner" role="alert">
          <span class="spinner" /> The daemon has stopped, or your tunnel has closed. This page goes on as soon as it is
          back; <code>drift jobs</code> starts it.
        </div>
      )}
      <main>
        {session && <Content session={session} />}
        {status.state === "signed-out" && (
          <Empty title={status.reason}>
            <p>Run this on the machine that has your dumps, and open the link that it prints.</p>
            <Command text="drift dashboard" />
          </Empty>
        )}
        {status.state === "starting" && <Waiting />}
      </main>
    </>
  );
}
