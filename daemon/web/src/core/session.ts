// Signing in, and the one event stream that keeps the list of jobs alive and notices a restart.
import { ApiError, get, holdRequests, request, send, setToken, token, whenSignedOut } from "./api";
import { reconnections } from "./hooks";
import { applyEvent, jobs, refreshJobs } from "./jobs";
import { change, route } from "./router";
import { Store } from "./store";
import type { JobEvent, Session } from "./types";

export type Connection =
  { state: "starting" } | { state: "signed-out"; reason: string } | { state: "live" | "lost"; session: Session };

export const connection = new Store<Connection>({ state: "starting" });

const RETRY_MS = 500;
let stream = new AbortController();

function signOut(reason: string) {
  stream.abort();
  connection.set({ state: "signed-out", reason });
}

export async function endSession() {
  await request("session", { method: "DELETE" });
  setToken(null);
  signOut("You have signed out.");
}

const hex = (bytes: ArrayBuffer | Uint8Array) =>
  [...new Uint8Array(bytes)].map((byte) => byte.toString(16).padStart(2, "0")).join("");

/** While the daemon is down anyone can take its port, so whoever answers must show that they know the token. */
async function provesItself(): Promise<boolean> {
  if (!isSecureContext) return (await send("proof", {})).ok;
  const encode = (text: string) => new TextEncoder().encode(text);
  const key = await crypto.subtle.digest("SHA-256", encode(token() ?? ""));
  const challenge = hex(crypto.getRandomValues(new Uint8Array(16)));
  const id = hex(await crypto.subtle.digest("SHA-256", key));
  const { proof } = (await (await send(`proof?id=${id}&challenge=${challenge}`, {})).json()) as { proof: unknown };
  const signer = await crypto.subtle.importKey("raw", key, { name: "HMAC", hash: "SHA-256" }, false, ["sign"]);
  return proof === hex(await crypto.subtle.sign("HMAC", signer, encode(challenge)));
}

async function awaitDaemon(signal: AbortSignal): Promise<void> {
  while (!signal.aborted) {
    await new Promise((resolve) => setTimeout(resolve, RETRY_MS));
    const proven = await provesItself().catch(() => undefined);
    if (proven) return;
    if (proven === false) signOut("The daemon that answers here does not know your session.");
  }
  return new Promise(() => {});
}

async function readEvents(response: Response) {
  const reader = response.body!.pipeThrough(new TextDecoderStream()).getReader();
  let pending = "";
  for (let piece = await reader.read(); !piece.done; piece = await reader.read()) {
    const records = (pending + piece.value).split("\n\n");
    pending = records.pop()!;
    for (const record of records) {
      if (record.startsWith("data: ")) applyEvent(JSON.parse(record.slice("data: ".length)) as JobEvent);
    }
  }
}

/** A browser allows six connections to one server, so a hidden tab gives up its stream unless it is the last one. */
async function whileHolding(signal: AbortSignal, work: (signal: AbortSignal) => Promise<void>): Promise<boolean> {
  const own = new AbortController();
  const tabs = new BroadcastChannel("drift.stream");
  const abort = () => own.abort();
  tabs.postMessage("streaming");
  tabs.onmessage = () => document.hidden && abort();
  signal.addEventListener("abort", abort);
  await work(own.signal).catch(() => {});
  signal.removeEventListener("abort", abort);
  tabs.close();
  return own.signal.aborted;
}

const untilVisible = () =>
  new Promise<void>((resolve) => {
    if (document.hidden) document.addEventListener("visibilitychange", () => resolve(), { once: true });
    else resolve();
  });

async function follow(session: Session, signal: AbortSignal) {
  for (let again = false; !signal.aborted; again = true) {
    const gaveUp = await whileHolding(signal, async (own) => {
      const response = await request("events", { signal: own });
      connection.set({ state: "live", session });
      if (again) reconnections.set(reconnections.value + 1);
      await Promise.all([refreshJobs(), readEvents(response)]);
    });
    if (signal.aborted) return;
    if (!gaveUp) connection.set({ state: "lost", session });
    const back = (gaveUp ? untilVisible() : Promise.resolve()).then(() => awaitDaemon(signal));
    holdRequests(back);
    await back;
  }
}

async function redeem(code: string) {
  const response = await send("session", { method: "POST", body: JSON.stringify({ code }) });
  setToken(((await response.json()) as { token: string }).token);
}

async function connect() {
  const { code } = route.value.query;
  stream.abort();
  stream = new AbortController();
  holdRequests(Promise.resolve());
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
    await follow(session, stream.signal);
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
  void connect();
}
