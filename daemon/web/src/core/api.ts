// Calls to the daemon. The token lives in this origin's storage, never in a cookie, which every port would receive.

export type Parameters = Record<string, string | number | boolean | null | undefined>;

export class ApiError extends Error {
  /** The status is 0 when the daemon could not be reached. */
  constructor(
    readonly status: number,
    message: string,
  ) {
    super(message);
  }
}

export const isAbsent = (error: unknown) => error instanceof ApiError && error.status === 404;

const TOKEN_KEY = "drift.token";
let onSignedOut = () => {};
let gate = Promise.resolve();
let openGate: (() => void) | undefined;

export const token = () => localStorage.getItem(TOKEN_KEY);

export function setToken(value: string | null) {
  if (value === null) localStorage.removeItem(TOKEN_KEY);
  else localStorage.setItem(TOKEN_KEY, value);
}

export function whenSignedOut(handler: () => void) {
  onSignedOut = handler;
}

/** No request carries the token until `releaseRequests`. */
export function holdRequests() {
  if (!openGate) gate = new Promise((resolve) => (openGate = resolve));
}

export function releaseRequests() {
  openGate?.();
  openGate = undefined;
}

export function queryString(parameters: Parameters): string {
  const query = new URLSearchParams();
  for (const [name, value] of Object.entries(parameters)) {
    if (value !== undefined && value !== null && value !== "" && value !== false) query.set(name, String(value));
  }
  return query.toString() && `?${query.toString().replaceAll("%2F", "/")}`;
}

export async function send(route: string, init: RequestInit): Promise<Response> {
  let response: Response;
  try {
    response = await fetch(`api/v1/${route}`, { cache: "no-store", ...init });
  } catch (error) {
    throw init.signal?.aborted ? error : new ApiError(0, "The daemon does not answer.");
  }
  if (response.ok) return response;
  const body = (await response.json().catch(() => ({}))) as { error?: string };
  throw new ApiError(response.status, body.error ?? `The daemon answered ${response.status}.`);
}

export async function request(route: string, init: RequestInit = {}): Promise<Response> {
  await gate;
  try {
    return await send(route, { ...init, headers: { Authorization: `Bearer ${token() ?? ""}` } });
  } catch (error) {
    if (error instanceof ApiError && error.status === 401) onSignedOut();
    throw error;
  }
}

export async function get<T>(route: string, parameters: Parameters = {}, signal?: AbortSignal): Promise<T> {
  return (await (await request(route + queryString(parameters), { signal })).json()) as T;
}

export async function post<T>(route: string, body: object = {}): Promise<T> {
  return (await (await request(route, { method: "POST", body: JSON.stringify(body) })).json()) as T;
}

export async function getFile(route: string, parameters: Parameters): Promise<Blob> {
  return (await request(route + queryString(parameters))).blob();
}

export function saveFile(name: string, parts: Blob[]) {
  const link = document.createElement("a");
  link.href = URL.createObjectURL(new Blob(parts));
  link.download = name;
  link.click();
  setTimeout(() => URL.revokeObjectURL(link.href), 60_000);
}
