// A private daemon in a folder of its own, and Chromium on its dashboard.
import assert from "node:assert/strict";
import { spawnSync } from "node:child_process";
import { existsSync, mkdtempSync, readdirSync, readFileSync, rmSync } from "node:fs";
import { delimiter, join, resolve } from "node:path";
import { test } from "node:test";
import { type Browser, chromium, firefox, type Locator, type Page } from "playwright-core";

export const EXAMPLES = resolve("examples");
const PATIENCE_MS = Number(process.env.PATIENCE_MS ?? 20_000);

export class Drift {
  readonly folder = mkdtempSync("/tmp/drift-browser-");
  private readonly env = {
    PATH: process.env.PATH,
    HOME: this.folder,
    XDG_RUNTIME_DIR: this.folder,
    ...Object.fromEntries(
      ["ASAN", "UBSAN", "TSAN"].map((name) => [`${name}_OPTIONS`, `log_path=${this.folder}/sanitizer`]),
    ),
  };

  private spawn(args: string[]) {
    const program = join(process.env.DRIFT_BUILD ?? resolve("build"), "drift");
    return spawnSync(program, ["--private", ...args], {
      cwd: this.folder,
      env: this.env,
      encoding: "utf8",
      maxBuffer: 2 ** 26,
    });
  }

  /** What the command prints for a person. */
  say(...args: string[]): string {
    return this.spawn(args).stdout;
  }

  /** The command's JSON document. Exit status 3 only means findings. */
  run<T = { id: number; outputs: string[]; kept: { survey_path: string } }>(...args: string[]): T {
    const done = this.spawn([...args, "--json"]);
    assert.ok(
      done.status === 0 || done.status === 3 || /"(FAIL|inconclusive)"/.test(done.stdout),
      done.stdout + done.stderr,
    );
    return JSON.parse(done.stdout) as T;
  }

  link(...operand: (string | number)[]): string {
    return this.run<{ link: string }>("dashboard", ...operand.map(String)).link;
  }

  close() {
    this.run("daemon", "stop");
    const reports = readdirSync(this.folder).filter((name) => name.startsWith("sanitizer"));
    const text = reports.map((name) => readFileSync(join(this.folder, name), "utf8")).join("");
    rmSync(this.folder, { recursive: true });
    assert.equal(text, "");
  }
}

function findProgram(variable: string, names: string[]): string {
  const candidates = (process.env.PATH ?? "")
    .split(delimiter)
    .flatMap((folder) => names.map((name) => join(folder, name)));
  const path = process.env[variable] ?? candidates.find(existsSync);
  assert.ok(path, `there is no ${names[0]} on the PATH, nor $${variable}; \`mk/packages.sh browser\` installs one`);
  return path;
}

export function launchBrowser(): Promise<Browser> {
  const executablePath = findProgram("CHROMIUM", ["chromium", "chromium-browser", "google-chrome"]);
  return chromium.launch({ executablePath, args: ["--disable-gpu", "--disable-quic"] });
}

/** This channel drives an unpatched Firefox, by WebDriver BiDi. */
export const launchFirefox = () =>
  firefox.launch({ channel: "moz-firefox", executablePath: findProgram("FIREFOX", ["firefox-esr", "firefox"]) });

/** For one file of tests, which calls `end` after its last. */
export async function begin(launch = launchBrowser) {
  const [browser, drift] = [await launch(), new Drift()];
  const end = () =>
    test("the daemon and its runners end cleanly", async () => {
      await browser.close();
      drift.close();
    });
  return { browser, drift, end };
}

/** Fails on any error in the console but those that `tolerated` fits, and on any request to another origin. */
export async function visit(
  browser: Browser,
  address: string,
  work: (page: Page) => Promise<void>,
  tolerated?: RegExp,
) {
  const context = await browser.newContext({ viewport: { width: 1400, height: 900 } });
  const page = await context.newPage();
  const problems: string[] = [];
  const home = address.replace(/#.*/, "");
  page.setDefaultTimeout(PATIENCE_MS);
  page.on("console", (message) => ["error", "warning"].includes(message.type()) && problems.push(message.text()));
  page.on("pageerror", (error) => problems.push(String(error.stack)));
  page.on("dialog", (dialog) => problems.push(`a dialog: ${dialog.message()}`));
  page.on(
    "request",
    (request) => request.url().startsWith(home) || /^(blob|data):/.test(request.url()) || problems.push(request.url()),
  );
  try {
    await page.goto(address);
    await work(page);
  } finally {
    await context.close();
  }
  assert.deepEqual(
    problems.filter((text) => !tolerated?.test(text)),
    [],
  );
}

/** Waits until the element is there and holds the text. */
export const shows = (element: Locator, text: string | RegExp) => element.filter({ hasText: text }).first().waitFor();

export async function downloaded(page: Page, button: string): Promise<string> {
  const [download] = await Promise.all([
    page.waitForEvent("download"),
    page.getByRole("button", { name: button }).click(),
  ]);
  return readFileSync(await download.path(), "utf8");
}

export const REFUSED = /Failed to load resource/;
export const FAULT = "Tensor.__mul__.0.forward";
export const example = ["-tp", join(EXAMPLES, "target"), "-gp", join(EXAMPLES, "golden")];
export const RECORDINGS = join(EXAMPLES, "recordings");
export const recordings = ["-tp", join(RECORDINGS, "bad"), "-gp", join(RECORDINGS, "good")];

export const region = (page: Page, name: string) => page.getByRole("region", { name, exact: true });
export const selectedCall = (page: Page) => page.getByRole("status", { name: "Selected call" });
export const selectedRow = (page: Page) => page.getByRole("treeitem", { selected: true });
export const row = (page: Page, name: string) => page.getByRole("treeitem").filter({ hasText: name });
export const details = (page: Page) => page.getByRole("article");
export const tab = (page: Page, name: string) =>
  page.getByRole("navigation", { name: "Views" }).getByRole("link", { name }).click();

/** Goes to another address of the dashboard, once the page has signed in. */
export async function open(page: Page, place: string) {
  await page.getByRole("button", { name: "Sign out" }).waitFor();
  await page.goto(`${page.url().split("#")[0]}#/${place}`);
}

/** The request that a click on the button submits. */
export async function submitted(page: Page, button: string): Promise<Record<string, unknown>> {
  const [sent] = await Promise.all([
    page.waitForRequest((request) => request.method() === "POST" && request.url().endsWith("/jobs")),
    page.getByRole("button", { name: button }).click(),
  ]);
  return (sent.postDataJSON() as { request: Record<string, unknown> }).request;
}
