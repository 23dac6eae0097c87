// Signing in, and the event stream that keeps the list of jobs alive and notices a restart.
//
// A browser allows six connections to one server, so its tabs share one stream. The tab that was shown last holds it,
// and passes on what it hears.
import { ApiError, get, holdRequests, releaseRequests, request, send, setToken, token, whenSignedOut } from "./api";
import { hex, randomHex } from "./format";
import { reconnections } from "./hooks";
import { applyEvent, jobs, refreshJobs } from "./jobs";
import { change, route } from "./router";
import { Store } from "./store";
import type { JobEvent, Session } from "./types";

export type Connection =
  { state: "starting" } | { state: "signed-out"; reason: string } | { state: "live" | "lost"; session: Session };

export const connection = new Store<Connection>({ state: "starting" });

interface Note {
  /** The later claim holds the stream. */
  claim?: number;
  offer?: "to a shown tab" | "to any tab";
  state?: "live" | "lost";
  event?: JobEvent;
}

const RETRY_MS = 500;
const tabs = new BroadcastChannel("drift.tabs");
const tell = (note: Note) => tabs.postMessage(note);
let stream: { claim: number; control: AbortController } | undefined;

function letGo() {
  stream?.control.abort();
  stream = undefined;
}

function leave() {
  if (stream) tell({ offer: "to any tab" });
  letGo();
}

function signOut(reason: string) {
  leave();
  connection.set({ state: "signed-out", reason });
}

export async function endSession() {
  await request("session", { method: "DELETE" });
  setToken(null);
  signOut("You have signed out.");
}

/** While the daemon is down anyone can take its port, so whoever answers must show that they know the token. */
async function provesItself(): Promise<boolean> {
  if (!isSecureContext) return (await send("proof", {})).ok;
  const encode = (text: string) => new TextEncoder().encode(text);
  const key = await crypto.subtle.digest("SHA-256", encode(token() ?? ""));
  const challenge = randomHex();
  const id = hex(await crypto.subtle.digest("SHA-256", key));
  const { proof } = (await (await send(`proof?id=${id}&challenge=${challenge}`, {})).json()) as { proof: unknown };
  const signer = await crypto.subtle.importKey("raw", key, { name: "HMAC", hash: "SHA-256" }, false, ["sign"]);
  return proof === hex(await crypto.subtle.sign("HMAC", signer, encode(challenge)));
}

function setState(state: "live" | "lost") {
  const before = connection.value;
  if (!("session" in before)) return;
  (state === "live" ? releaseRequests : holdRequests)();
  if (state !== before.state) connection.set({ ...before, state });
  if (state === "live" && before.state === "lost") reconnections.set(reconnections.value + 1);
  // A job may have ended between two streams. A hidden tab catches up when it is shown.
  if (state === "live" && (stream || !document.hidden)) refreshJobs().catch(() => {});
}

function announce(state: "live" | "lost") {
  setState(state);
  tell({ state });
}

async function readEvents(signal: AbortSignal) {
  const response = await request("events", { signal });
  const reader = response.body!.pipeThrough(new TextDecoderStream()).getReader();
  let pending = "";
  announce("live");
  for (let piece = await reader.read(); !piece.done; piece = await reader.read()) {
    const records = (pending + piece.value).split("\n\n");
    pending = records.pop()!;
    for (const record of records.filter((each) => each.startsWith("data: "))) {
      const event = JSON.parse(record.slice("data: ".length)) as JobEvent;
      applyEvent(event);
      tell({ event });
    }
  }
}

async function holdStream(signal: AbortSignal, isProven: boolean) {
  for (let proven: boolean | undefined = isProven; !signal.aborted; proven = false) {
    if (!proven) {
      holdRequests();
      proven = await provesItself().catch(() => undefined);
    }
    if (signal.aborted) return;
    if (proven === false) return signOut("The daemon that answers here does not know your session.");
    if (proven) {
      releaseRequests();
      await readEvents(signal).catch(() => {});
    }
    if (signal.aborted) return;
    announce("lost");
    await new Promise((resolve) => setTimeout(resolve, RETRY_MS));
  }
}

function takeStream(isProven = false) {
  if (stream || !("session" in connection.value)) return;
  stream = { claim: Date.now() + Math.random() / 2, control: new AbortController() };
  tell({ claim: stream.claim });
  void holdStream(stream.control.signal, isProven);
}

function hear({ claim, offer, state, event }: Note) {
  if (claim && stream && claim > stream.claim) letGo();
  else if (claim && stream) tell({ claim: stream.claim });
  if (offer === "to any tab" || (offer && !document.hidden)) takeStream();
  if (state && !stream) setState(state);
  if (event && !stream) applyEvent(event);
}

async function redeem(code: string) {
  const response = await send("session", { method: "POST", body: JSON.stringify({ code }) });
  setToken(((await response.json()) as { token: string }).token);
}

async function connect() {
  const { code } = route.value.query;
  letGo();
  releaseRequests();
  try {
    if (code) {
      change({ code: null }, { replace: true });
      // A link that was used before still works in the browser that used it.
      await redeem(code).catch((error: unknown) => {
        if (!token()) throw error;
      });
    }
    if (!token()) return signOut("This page needs a link from your own shell.");
    const session = await get<Session>("session");
    jobs.set({ ...jobs.value, uid: session.uid });
    connection.set({ state: "live", session });
    takeStream(true);
  } catch (error) {
    const refused = error instanceof ApiError && error.status === 401;
    if (!refused) signOut((error as Error).message);
    else if (code) signOut("This link has been used, or has expired.");
  }
}

export function startSession() {
  whenSignedOut(() => {
    setToken(null);
    signOut("Your session has expired.");
  });
  route.subscribe(() => route.value.query.code && void connect());
  tabs.onmessage = ({ data }: MessageEvent<Note>) => hear(data);
  document.addEventListener("visibilitychange", () =>
    document.hidden ? stream && tell({ offer: "to a shown tab" }) : takeStream(),
  );
  for (const shown of ["focus", "pageshow"]) addEventListener(shown, () => takeStream());
  addEventListener("pagehide", leave);
  void connect();
}
