export const count = (number: number) => number.toLocaleString("en-US");

export const plural = (number: number, noun: string) => `${count(number)} ${noun}${number === 1 ? "" : "s"}`;

/** Few digits, and an exponent only where it is shorter. */
export function brief(number: number, digits = 3): string {
  if (!Number.isFinite(number)) return String(number);
  const size = Math.abs(number);
  if (size !== 0 && (size < 1e-3 || size >= 1e6)) return number.toExponential(digits - 1).replace(/\.?0*e\+?/, "e");
  return String(size >= 10 ** digits ? Math.round(number) : Number(number.toPrecision(digits)));
}

/** A relative error, as base/percent.c spells it for the CLI. */
export function relative(error: number | null | undefined): string {
  if (error === null || error === undefined) return "–";
  if (error >= 0.0995) return `${(error * 100).toFixed(0)}%`;
  if (error >= 1e-4 || error === 0) return `${Number((error * 100).toPrecision(2))}%`;
  return error.toExponential(1).replace(/e-(\d)$/, "e-0$1");
}

/** A cell of a result with its number shortened. Integers and anything else stay as they are, as a checksum like 235e7152 does. */
export function shortCell(text: string, digits = 5): string {
  const match = /^(-?\d+(?:\.\d+(?:e[-+]\d+)?|e[-+]\d+))(%?)$/i.exec(text.trim());
  return match ? brief(Number(match[1]), match[2] ? 3 : digits) + match[2] : text;
}

export function duration(milliseconds: number): string {
  const seconds = Math.max(milliseconds, 0) / 1000;
  if (seconds < 1) return `${Math.round(seconds * 1000)} ms`;
  if (seconds < 60) return `${brief(seconds, 2)} s`;
  const minutes = Math.floor(seconds / 60);
  return minutes < 60
    ? `${minutes} min ${Math.floor(seconds % 60)} s`
    : `${Math.floor(minutes / 60)} h ${minutes % 60} min`;
}

export function moment(milliseconds: number): string {
  const date = new Date(milliseconds);
  const time = date.toLocaleTimeString("en-GB");
  const day = date.toLocaleDateString("en-GB", { day: "numeric", month: "short" });
  return date.toDateString() === new Date().toDateString() ? time : `${day}, ${time.slice(0, 5)}`;
}

export function bytes(size: number): string {
  const power = Math.max(Math.min(Math.floor(Math.log2(size) / 10), 4), 0);
  return `${brief(size / 1024 ** power)} ${["B", "KiB", "MiB", "GiB", "TiB"][power]}`;
}

export function microseconds(time: number): string {
  return time >= 1e6 ? `${brief(time / 1e6)} s` : time >= 1e3 ? `${brief(time / 1e3)} ms` : `${brief(time)} µs`;
}

export const signed = (ratio: number) => `${ratio < 0 ? "−" : "+"}${(Math.abs(ratio) * 100).toFixed(1)}%`;

/** Empty where neither is known. */
export const whereOf = ({ step, rank }: { step: number | null; rank: number | null }) =>
  [step !== null && `step ${step}`, rank !== null && `rank ${rank}`].filter(Boolean).join(", ");

export const hex = (bytes: ArrayBuffer | Uint8Array) =>
  [...new Uint8Array(bytes)].map((byte) => byte.toString(16).padStart(2, "0")).join("");

export const randomHex = () => hex(crypto.getRandomValues(new Uint8Array(16)));

export const baseName = (path: string) => path.slice(path.lastIndexOf("/") + 1);

export const capital = (text: string) => text.charAt(0).toUpperCase() + text.slice(1);

/** With a capital, unless it starts with a name. */
export const sentence = (text: string) => (/^[a-z]+ /.test(text) ? capital(text) : text);
