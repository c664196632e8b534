// Stands in for `wrangler deploy` and the runtime: serves the current folder's Worker on loopback, and deploys again
// when its files change. An object is evicted whenever it is idle; its storage and its container stay.
import { execFileSync } from "node:child_process";
import { readFileSync } from "node:fs";
import { createServer } from "node:http";
import { registerHooks } from "node:module";
import { text } from "node:stream/consumers";
import { pathToFileURL } from "node:url";
import { Container, only } from "./container.js";

const MODULES = {
  "cloudflare:workers": "data:text/javascript,export class DurableObject { constructor(ctx, env) { Object.assign(this, { ctx, env }); } }",
  "@cloudflare/sandbox": new URL("sdk.js", import.meta.url).href,
};
registerHooks({ resolve: (name, context, next) => next(MODULES[name] ?? name, context) });

const objects = new Map();
const versions = new Map();

async function deploy(source) {
  const config = JSON.parse(source.replace(/^\s*\/\/.*/gm, ""));
  const [{ class_name: name, ...entry }] = config.containers;
  const worker = await import(`${pathToFileURL(config.main)}?${Date.now()}`);
  if (!worker[name] || !config.migrations[0].new_sqlite_classes.includes(name)) throw new Error(`no class ${name}`);
  const env = { ...config.vars, ...process.env };
  if (entry.scheduling_policy === "durable_object") {
    only(entry, ["name", "scheduling_policy", "images"], "this policy");
    const images = Object.fromEntries(Object.entries(entry.images).map(([key, image]) => [key, prepare(image)]));
    const binding = config.durable_objects.bindings.find((one) => one.class_name === name);
    env[binding.name] = { getByName: (id) => stub(id, worker[name], images, env) };
  }
  return { env, worker };
}

function prepare({ image, dockerfile }) {
  if (!image === !dockerfile) throw new Error("an image has exactly one source");
  if (dockerfile) return execFileSync("docker", ["build", "--quiet", "--file", dockerfile, "."], { encoding: "utf8" }).trim();
  const own = `${process.env.CLOUDFLARE_CONTAINER_REGISTRY}/${process.env.CLOUDFLARE_ACCOUNT_ID}/`;
  if (!image.startsWith(own) || !/^[^:@]+@sha256:[0-9a-f]{64}$/.test(image.slice(own.length))) throw new Error(`${image} is not pinned in the account`);
  execFileSync("docker", ["pull", image]);
  return image;
}

function stub(id, Class, images, env) {
  const object = objects.get(id) ?? objects.set(id, { container: new Container(), kept: new Map(), calls: 0 }).get(id);
  const call = async (method, parameters) => {
    if (object.calls++ === 0) {
      const { container, kept } = object;
      Container.wake(Object.assign(container, { images }));
      const storage = { get: async (key) => kept.get(key), put: async (key, value) => void kept.set(key, structuredClone(value)), delete: async (key) => kept.delete(key) };
      object.instance = new Class({ container, storage, blockConcurrencyWhile: (work) => (object.gate = work()) }, env);
    }
    try {
      await object.gate;
      return structuredClone(await object.instance[method](...structuredClone(parameters)));
    } finally {
      if (--object.calls === 0) Container.idle(object.container);
    }
  };
  return new Proxy({}, { get: (_, method) => (...parameters) => call(method, parameters) });
}

createServer(async (incoming, outgoing) => {
  const source = `${readFileSync("wrangler.jsonc")}\n// ${JSON.stringify(readFileSync("worker.js", "utf8"))}`;
  const deployed = await (versions.get(source) ?? versions.set(source, deploy(source)).get(source));
  const { method, headers, url } = incoming;
  const body = (await text(incoming)) || undefined;
  const response = await deployed.worker.default.fetch(new Request(`http://localhost${url}`, { method, headers, body }), deployed.env);
  outgoing.writeHead(response.status).end(await response.text());
}).listen(Number(process.env.PORT), "127.0.0.1");
