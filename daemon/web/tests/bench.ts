// node bench.js LINK WORD...: opens a graph, and prints in JSON the milliseconds until it is painted, until all of it is
// counted, until each of a few modules is opened, until each search has its hits, and until the first is revealed.
// tests/bench/dashboard.py runs it.
import { launchBrowser } from "./harness";

const EXPANSIONS = 9;

/** In the page: does something, and gives the time until a frame has been drawn in which `done` holds. */
function install() {
  const painted = (done: () => boolean) =>
    new Promise<number>((resolve, reject) => {
      setTimeout(() => reject(new Error(`never true: ${done.toString()}`)), 60_000);
      const check = () => (done() ? setTimeout(() => resolve(performance.now())) : requestAnimationFrame(check));
      requestAnimationFrame(check);
    });
  const selected = () => document.querySelector("#selected-node .name")?.textContent ?? "";
  const rows = () => document.querySelectorAll("[role=treeitem]").length;
  const time = async (act: () => void, done: () => boolean) => {
    const start = performance.now();
    act();
    return (await painted(done)) - start;
  };
  const showsFault = () => selected() !== "" && document.querySelector("article") !== null;
  // A bare vis.db opens on its first rank, which may have no fault.
  const showsNone = () => document.querySelector(".pane.scrolls")?.textContent.startsWith("Select a node") === true;
  const isCounting = () => document.querySelector(".toolbar")?.textContent.includes("Counting…") === true;
  const paint = painted(() => rows() > 0 && (showsFault() || showsNone()));
  const timers = {
    paint,
    counted: paint.then(() => painted(() => !isCounting())),
    expand() {
      const before = rows();
      return time(
        () => document.querySelector<HTMLElement>('[aria-expanded="false"] > .twist')!.click(),
        () => rows() > before,
      );
    },
    search(word: string) {
      const input = document.querySelector<HTMLInputElement>(".finder input")!;
      input.value = word;
      const address = () => new URLSearchParams(location.hash).get("node") ?? "";
      return Promise.all([
        time(
          () => input.dispatchEvent(new Event("input")),
          () => address().includes(word),
        ),
        time(
          () => {},
          () => selected().includes(word),
        ),
      ]);
    },
  };
  Object.assign(window, { timers });
  return timers;
}

declare const timers: ReturnType<typeof install>;

const [link = "", ...words] = process.argv.slice(2);
const browser = await launchBrowser();
const page = await browser.newPage({ viewport: { width: 1920, height: 1080 } });
// A browser's first page pays for its own start.
await page.goto(new URL("/healthz", link).href);
await page.addInitScript(install);
await page.goto(link);
const figures = {
  paint: await page.evaluate(() => timers.paint),
  counted: await page.evaluate(() => timers.counted),
  expand: [] as number[],
  search: [] as number[],
  reveal: [] as number[],
};
const rest = () => page.waitForTimeout(400);
for (let turn = 0; turn < EXPANSIONS; turn++)
  figures.expand.push(await rest().then(() => page.evaluate(() => timers.expand())));
for (const word of words) {
  const [found, revealed] = await rest().then(() => page.evaluate((text) => timers.search(text), word));
  figures.search.push(found);
  figures.reveal.push(revealed);
}
await browser.close();
console.log(JSON.stringify(figures));
