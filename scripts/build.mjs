// Usage: node scripts/build.mjs [OUTDIR]. The result runs without node_modules.
import { chmod, cp, readdir, rm, writeFile } from "node:fs/promises";
import { join, resolve } from "node:path";
import { fileURLToPath } from "node:url";
import { build } from "esbuild";
import { writeLicenses } from "./licenses.mjs";

const root = fileURLToPath(new URL("..", import.meta.url));
const outdir = resolve(process.argv[2] ?? join(root, "dist"));

// Libraries import these for HTTP clients of their own, which we never make. They would cost tens of MiB of memory.
const KUBECONFIG = /client-node[\\/]dist[\\/]config\.js$/;
const UNUSED = {
  "./gen/index.js": { by: KUBECONFIG, names: ["createConfiguration", "ServerConfiguration"] },
  undici: { by: KUBECONFIG, names: ["Agent", "ProxyAgent"] },
  "../http": { by: /soap[\\/]lib[\\/]wsdl[\\/]index\.js$/, names: ["HttpClient"] },
};

const withoutUnused = {
  name: "without-unused",
  setup(bundler) {
    bundler.onResolve({ filter: /^(undici|\.\/gen\/index\.js|\.\.\/http)$/ }, ({ path, importer }) =>
      UNUSED[path].by.test(importer) ? { path, namespace: "left-out" } : undefined,
    );
    bundler.onLoad({ filter: /./, namespace: "left-out" }, ({ path }) => ({
      contents: UNUSED[path].names
        .map((name) => `export function ${name}() { throw new Error("${name} is left out of this build"); }`)
        .join("\n"),
    }));
  },
};

// Only what an earlier build wrote is removed, as OUTDIR may be any folder.
for (const name of await readdir(outdir).catch(() => [])) {
  if (/^nodebridge-.*\.js$/.test(name)) await rm(join(outdir, name));
}

const { metafile } = await build({
  absWorkingDir: root,
  entryPoints: { nodebridge: "src/main.ts" },
  chunkNames: "nodebridge-[name]-[hash]",
  outdir,
  bundle: true,
  splitting: true,
  minify: true,
  format: "esm",
  platform: "node",
  target: "node20",
  legalComments: "eof",
  // CommonJS packages call require() for Node's own modules.
  banner: { js: 'import{createRequire as __require}from"node:module";const require=__require(import.meta.url);' },
  plugins: [withoutUnused],
  metafile: true,
  logLevel: "warning",
});

writeLicenses(metafile, root, outdir);
await writeFile(join(outdir, "package.json"), '{ "type": "module" }\n', { flag: "wx" }).catch((error) => {
  if (error.code !== "EEXIST") throw error;
});
await cp(join(root, "providers/vsphere/wsdl"), join(outdir, "wsdl"), { recursive: true });
await chmod(join(outdir, "nodebridge.js"), 0o755);
