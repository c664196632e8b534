/**
 * @typedef {{ IMAGE_TAG: string, BUILD?: string, EXEC_TOKEN?: string }} Variables
 * @typedef {{ exitCode: number, stdout: string, stderr: string, truncated?: boolean, isFresh: boolean }} Result
 * @typedef {object} Thread One container. Where an answer has `image`, it is the one that the container started from.
 * @property {(command: string) => Promise<(Result | { error: string }) & { image?: string }>} run
 * @property {() => Promise<{ image?: string }>} end
 */

const START_DEADLINE_MS = 5 * 60 * 1000;
const RETRY_MS = 100;

/**
 * @param {Request} request
 * @param {Variables} env
 * @param {(id: string) => Thread} open
 * @param {RegExp} names What a thread may be called.
 * @returns {Promise<Response>}
 */
export async function serve(request, env, open, names) {
  const [status, body] = await route(request, env, open, names).catch((error) => answer(502, { error: String(error) }));
  const headers = { "content-type": "application/json" };
  return new Response(JSON.stringify({ image: env.IMAGE_TAG, ...body }), { status, headers });
}

/** @type {(...parameters: Parameters<typeof serve>) => Promise<[number, object]>} */
const route = async (request, env, open, names) => {
  const path = new URL(request.url).pathname;
  if (path === "/healthz") return answer(200, { build: env.BUILD || null });
  if (path !== "/exec") return answer(404, { error: "there are /healthz and /exec" });
  if (!env.EXEC_TOKEN) return answer(503, { error: "no EXEC_TOKEN is configured" });
  // Digests are compared, so that the time it takes says nothing about the token.
  const offered = await sha256(request.headers.get("authorization") || "");
  if (offered !== (await sha256(`Bearer ${env.EXEC_TOKEN}`))) return answer(401, { error: "the bearer token is wrong" });
  if (request.method !== "POST" && request.method !== "DELETE") return answer(405, { error: "POST runs a command, and DELETE ends a thread" });

  const { thread, command } = (await request.json().catch(() => null)) || {};
  if (typeof thread !== "string" || !names.test(thread)) return answer(400, { error: `the body needs a \`thread\` that matches ${names}` });
  // The platform takes only short ids of plain letters.
  const container = open((await sha256(thread)).slice(0, 40));
  if (request.method === "DELETE") return answer(200, { ...(await container.end()), thread, ended: true });
  if (typeof command !== "string" || !command || command.includes("\0")) return answer(400, { error: "the body needs a `command`" });

  const began = Date.now();
  const result = await container.run(command);
  if ("error" in result) return answer(502, result);
  const { isFresh, ...output } = result;
  // With these, `sandcast records add` knows an answer that it has seen before.
  const run = { id: crypto.randomUUID(), startedAt: new Date(began).toISOString() };
  return answer(200, { ...run, thread, command, ...output, coldStartMs: isFresh ? Date.now() - began : undefined });
};

/**
 * Repeats a probe while the container starts. The caller's command is never repeated.
 * @template T
 * @param {() => Promise<T>} probe
 * @param {(error: unknown) => boolean} isStarting
 * @returns {Promise<T>}
 */
export async function whenReady(probe, isStarting) {
  for (const deadline = Date.now() + START_DEADLINE_MS; ; ) {
    try {
      return await probe();
    } catch (error) {
      if (!isStarting(error) || Date.now() > deadline) throw error;
      await new Promise((resolve) => setTimeout(resolve, RETRY_MS));
    }
  }
}

/** @type {(status: number, body: object) => [number, object]} */
const answer = (status, body) => [status, body];

/**
 * @param {string} text
 * @returns {Promise<string>}
 */
async function sha256(text) {
  const digest = await crypto.subtle.digest("SHA-256", new TextEncoder().encode(text));
  return Array.from(new Uint8Array(digest), (byte) => byte.toString(16).padStart(2, "0")).join("");
}
