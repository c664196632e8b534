// A Worker that runs commands in one sandbox for each thread, and names the image in every answer.
// It refuses every command until it has a token: wrangler secret put EXEC_TOKEN
import { getSandbox } from "@cloudflare/sandbox";

export { Sandbox } from "@cloudflare/sandbox";

/**
 * @typedef {object} Env
 * @property {Parameters<typeof getSandbox>[0]} Sandbox
 * @property {string} IMAGE_TAG
 * @property {string} [BUILD]
 * @property {string} [EXEC_TOKEN]
 */

/** A file in the container: it outlives this Worker's memory, and goes when the container does. */
const STARTED = "/tmp/.sandcast-started";
const START_DEADLINE_MS = 5 * 60 * 1000;
const RETRY_MS = 250;

export default {
  /**
   * @param {Request} request
   * @param {Env} env
   * @returns {Promise<Response>}
   */
  async fetch(request, env) {
    const [status, body] = await route(request, env).catch((error) => answer(502, { error: String(error) }));
    const headers = { "content-type": "application/json" };
    return new Response(JSON.stringify({ image: env.IMAGE_TAG, ...body }), { status, headers });
  },
};

/**
 * @param {Request} request
 * @param {Env} env
 * @returns {Promise<[number, object]>}
 */
async function route(request, env) {
  const path = new URL(request.url).pathname;
  if (path === "/healthz") return answer(200, { build: env.BUILD || null });
  if (path !== "/exec") return answer(404, { error: "there are /healthz and /exec" });
  if (!env.EXEC_TOKEN) return answer(503, { error: "no EXEC_TOKEN is configured" });
  // Digests are compared, so that the time it takes says nothing about the token.
  const offered = await sha256(request.headers.get("authorization") || "");
  if (offered !== (await sha256(`Bearer ${env.EXEC_TOKEN}`))) return answer(401, { error: "the bearer token is wrong" });
  if (request.method !== "POST" && request.method !== "DELETE") return answer(405, { error: "POST runs a command, and DELETE ends a thread" });

  const { thread, command } = (await request.json().catch(() => null)) || {};
  if (typeof thread !== "string" || !thread) return answer(400, { error: "the body needs a thread key in `thread`" });
  // Any text can be a key, but the SDK takes only short ids of plain letters.
  const sandbox = getSandbox(env.Sandbox, (await sha256(thread)).slice(0, 40));
  if (request.method === "DELETE") {
    await sandbox.destroy();
    return answer(200, { thread, ended: true });
  }
  if (typeof command !== "string" || !command) return answer(400, { error: "the body needs a `command`" });

  const began = Date.now();
  const isFresh = await start(sandbox, began + START_DEADLINE_MS);
  const { exitCode, stdout, stderr } = await exec(sandbox, command);
  // With these, `sandcast records add` knows an answer that it has seen before.
  const run = { id: crypto.randomUUID(), startedAt: new Date(began).toISOString() };
  return answer(200, { ...run, thread, command, exitCode, stdout, stderr, coldStartMs: isFresh ? Date.now() - began : undefined });
}

/**
 * Waits until the container answers, and tells whether this call is its first. The SDK gives up on
 * a slow start after a while; only this probe is repeated then, never the caller's command.
 * @param {ReturnType<typeof getSandbox>} sandbox
 * @param {number} deadline
 * @returns {Promise<boolean>}
 */
async function start(sandbox, deadline) {
  for (;;) {
    try {
      return (await exec(sandbox, `mkdir ${STARTED}`)).exitCode === 0;
    } catch (error) {
      if (!/starting|provisioning|503/i.test(String(error)) || Date.now() > deadline) throw error;
      await new Promise((resolve) => setTimeout(resolve, RETRY_MS));
    }
  }
}

/**
 * From 0.13 the SDK refuses a string before it runs anything. It takes a list, and gives a process.
 * @param {ReturnType<typeof getSandbox>} sandbox
 * @param {string} command
 * @returns {Promise<{ exitCode: number, stdout: string, stderr: string }>}
 */
async function exec(sandbox, command) {
  try {
    return await sandbox.exec(command);
  } catch (error) {
    if (!/requires argv/.test(String(error))) throw error;
    return (await sandbox.exec(["sh", "-c", command])).output({ encoding: "utf8" });
  }
}

/**
 * @param {number} status
 * @param {object} body
 * @returns {[number, object]}
 */
function answer(status, body) {
  return [status, body];
}

/**
 * @param {string} text
 * @returns {Promise<string>}
 */
async function sha256(text) {
  const digest = await crypto.subtle.digest("SHA-256", new TextEncoder().encode(text));
  return Array.from(new Uint8Array(digest), (byte) => byte.toString(16).padStart(2, "0")).join("");
}
