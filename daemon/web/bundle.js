// node bundle.js FOLDER: writes the page (app.js, app.css) and the report's template (report.html) there.
// The libraries come from $NODE_PATH, which keeps them out of the source tree.
import { createHash } from "node:crypto";
import { readdirSync, readFileSync, writeFileSync } from "node:fs";
import { createRequire } from "node:module";
import { join } from "node:path";
import { argv, env } from "node:process";
import { fileURLToPath } from "node:url";

const { buildSync } = createRequire(`${env.NODE_PATH}/`)("esbuild");

/** The licences of the libraries in a bundle, which must travel with it. */
function licences(inputs) {
  const folders = new Set(
    Object.keys(inputs).flatMap((path) => /node_modules\/((?:@[^/]+\/)?[^/]+)/.exec(path)?.[1] ?? []),
  );
  return [...folders]
    .sort()
    .map((name) => {
      const file = readdirSync(join(env.NODE_PATH, name)).find((entry) => /^licen[cs]e/i.test(entry));
      return `/*! ${name}\n${readFileSync(join(env.NODE_PATH, name, file), "utf8")}*/\n`;
    })
    .join("");
}

function bundle(entry) {
  const { outputFiles, metafile } = buildSync({
    entryPoints: [fileURLToPath(new URL(entry, import.meta.url))],
    nodePaths: [env.NODE_PATH],
    target: ["chrome111", "firefox115", "safari16.4"],
    bundle: true,
    minify: true,
    metafile: true,
    legalComments: "none",
    write: false,
  });
  return outputFiles[0].text + licences(Object.values(metafile.outputs)[0].inputs);
}

function reportTemplate() {
  const [script, style] = [bundle("src/report.tsx"), bundle("styles/report.css")];
  const hash = (text) => `'sha256-${createHash("sha256").update(text).digest("base64")}'`;
  return `<!doctype html>
<html lang="en"><head><meta charset="utf-8"><meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; script-src ${hash(script)}; style-src ${hash(style)}; img-src data:">
<title>drift diagnose</title><link rel="icon" href="data:,"><style>${style}</style></head>
<body><noscript>This report needs JavaScript. It loads nothing and sends nothing.</noscript>
<script type="application/json" id="report">@REPORT@</script>
<script>${script}</script></body></html>
`;
}

const files = {
  "app.css": bundle("styles/app.css"),
  "report.html": reportTemplate(),
  "app.js": bundle("src/main.tsx"),
};
for (const [name, text] of Object.entries(files)) writeFileSync(join(argv[2], name), text);
