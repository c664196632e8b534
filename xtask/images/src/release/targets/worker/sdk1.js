// A Worker that runs commands in one sandbox for each thread, and names the image in every answer.
// It refuses every command until it has a token: wrangler secret put EXEC_TOKEN
import { DurableObject } from "cloudflare:workers";
import { serve, whenReady } from "./routes.js";
import { SETTINGS } from "sandcast:settings";

/** For each of the two streams. The rest is read and dropped. */
const MAX_OUTPUT_BYTES = 1 << 20;
/** How long a stream may stay open after the command, held by something that it left running. */
const LINGER_MS = 1000;
/** The container ends with its main process. A shell that waits also collects what commands leave behind. */
const KEEP_ALIVE = ["sh", "-c", "while :; do sleep 3600 & wait; done"];
/** Sets HOME as an engine does, and runs $2 for at most $1 seconds. */
const LAUNCH = `export HOME="\${HOME:-$(awk -F: -v uid="$(id -u)" '$3 == uid { print $6; exit }' /etc/passwd)}"
exec timeout -k 5 "$1" "$(command -v bash || echo sh)" -c "$2"`;
/** Prints `uid:gid` for $1, which is `USER` or `USER:GROUP`, each a name or a number. */
const FIND_IDS = `user=\${1%%:*}; group=\${1#"$user"}; group=\${group#:}
field() { awk -F: -v it="$2" -v at="$3" '$1 == it || $3 == it { print $at; found = 1; exit } END { exit !found }' "/etc/$1"; }
uid=$(field passwd "$user" 3) || uid=$user
if [ -n "$group" ]; then gid=$(field group "$group" 3) || gid=$group; else gid=$(field passwd "$user" 4) || gid=0; fi
echo "$uid:$gid"`;

export default {
  /** @type {(request: Request, env: { IMAGE_TAG: string, Sandbox: { getByName(id: string): Sandbox } }) => Promise<Response>} */
  fetch: (request, env) => serve(request, env, (id) => env.Sandbox.getByName(id), /^\P{Cc}{1,256}$/u),
};

export class Sandbox extends DurableObject {
  /** @param {ConstructorParameters<typeof DurableObject>} parameters */
  constructor(...parameters) {
    super(...parameters);
    const { container } = this.ctx;
    // The platform forgets the timeout with the object, and the container can outlive that.
    if (container.running) this.ctx.blockConcurrencyWhile(() => container.setInactivityTimeout(SETTINGS.inactivityMs));
  }

  /** @param {string} command */
  async run(command) {
    const { container, storage } = this.ctx;
    const isFresh = !container.running;
    if (isFresh) {
      const image = container.images.sandbox;
      container.start({ image, entrypoint: KEEP_ALIVE, instance: SETTINGS.instance, enableInternet: SETTINGS.internet });
      // A deploy changes neither a running container nor what its image asks for.
      await Promise.all([storage.put("started", { image, process: SETTINGS.process, user: SETTINGS.user }), container.setInactivityTimeout(SETTINGS.inactivityMs)]);
    }
    const { image, process, user } = await this.started();
    try {
      await whenReady(async () => (await container.exec(["sh", "-c", ":"])).output(), () => container.running);
      const options = user ? { ...process, user: await this.idsOf(user) } : process;
      const running = await container.exec(["sh", "-c", LAUNCH, "sh", String(SETTINGS.timeoutSeconds), command], options);
      const isOver = running.exitCode.then(() => new Promise((resolve) => setTimeout(resolve, LINGER_MS)));
      const [exitCode, out, error] = await Promise.all([running.exitCode, read(running.stdout, isOver), read(running.stderr, isOver)]);
      return { image, exitCode, stdout: out.text, stderr: error.text, truncated: out.isCut || error.isCut || undefined, isFresh };
    } catch (error) {
      return { image, error: String(error) };
    }
  }

  /**
   * The platform takes a user only as `uid:gid`.
   * @param {string} user
   */
  async idsOf(user) {
    const { stdout } = await (await this.ctx.container.exec(["sh", "-c", FIND_IDS, "sh", user])).output();
    const ids = new TextDecoder().decode(stdout).trim();
    if (!/^\d+:\d+$/.test(ids)) throw new Error(`the image has no user ${user}`);
    return ids;
  }

  async end() {
    if (!this.ctx.container.running) return {};
    const { image } = await this.started();
    await this.ctx.container.destroy();
    await this.ctx.storage.delete("started");
    return { image };
  }

  /** @returns {Promise<{ image: string, process: typeof SETTINGS.process, user?: string }>} */
  started() {
    return this.ctx.storage.get("started");
  }
}

/**
 * @param {ReadableStream<Uint8Array>} stream
 * @param {Promise<unknown>} isOver
 * @returns {Promise<{ text: string, isCut: boolean }>}
 */
async function read(stream, isOver) {
  const [reader, decoder] = [stream.getReader(), new TextDecoder()];
  isOver.then(() => reader.cancel()).catch(() => {});
  let [text, room] = ["", MAX_OUTPUT_BYTES];
  for (let chunk = await reader.read(); !chunk.done; chunk = await reader.read()) {
    if (room > 0) text += decoder.decode(chunk.value.subarray(0, room), { stream: true });
    room -= chunk.value.length;
  }
  return { text: text + decoder.decode(), isCut: room < 0 };
}
