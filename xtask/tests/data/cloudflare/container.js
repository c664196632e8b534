// A stand-in for `ctx.container` under the `durable_object` policy, over a real container.
import { execFile, spawn } from "node:child_process";
import { Readable } from "node:stream";
import { buffer } from "node:stream/consumers";
import { promisify } from "node:util";

const INSTANCES = ["lite", "standard-1", "standard-2", "standard-3", "standard-4"];
/** Without an inactivity timeout, a container stops this soon after its object goes idle. */
const GRACE_MS = 200;

const docker = async (...words) => (await promisify(execFile)("docker", words)).stdout.trim();

export function only(options, keys, what) {
  const other = Object.keys(options).find((key) => !keys.includes(key));
  if (other) throw new TypeError(`${what} takes no ${other}`);
}

export class Container {
  images = {};
  running = false;
  #id;
  #readyAt;
  #timeoutMs;
  #timer;

  start(options) {
    only(options, ["image", "enableInternet", "instance", "entrypoint", "env", "labels"], "start");
    const { image, enableInternet, instance = "lite", entrypoint } = options;
    if (this.running) throw new Error("the container is running already");
    if (!Object.values(this.images).includes(image)) throw new Error(`${image} was not prepared`);
    if (typeof enableInternet !== "boolean") throw new TypeError("enableInternet is required");
    if (typeof instance === "object") only(instance, ["vcpu", "memoryMib", "diskMb"], "an instance");
    else if (!INSTANCES.includes(instance)) throw new Error(`there is no instance ${instance}`);
    const [program, ...rest] = entrypoint ?? [];
    const flags = [`--network=${enableInternet ? "bridge" : "none"}`, `--label=${process.env.LABEL}`, ...(program ? [`--entrypoint=${program}`] : [])];
    [this.running, this.#readyAt, this.#timeoutMs] = [true, Date.now() + Number(process.env.START_DELAY_MS), undefined];
    const id = (this.#id = docker("run", "--detach", "--rm", ...flags, image, ...rest));
    id.then((name) => docker("wait", name)).catch(() => {}).then(() => (this.running &&= this.#id !== id));
  }

  async exec(words, options = {}) {
    only(options, ["cwd", "env", "user", "stdin", "stdout", "stderr", "signal"], "exec");
    const { cwd = "/", env = {}, user = "0:0" } = options;
    if (!/^\d+:\d+$/.test(user)) throw new TypeError(`a user is uid:gid, not ${user}`);
    if (!Array.isArray(words) || !words.length) throw new TypeError("a command is a list");
    if ([cwd, user, ...Object.entries(env).flat()].some((text) => text.includes("\0"))) throw new TypeError("null character");
    if (!this.running) throw new Error("the container is not running");
    const id = await this.#id;
    if (Date.now() < this.#readyAt) throw new Error("the container is not ready");
    const variables = Object.entries({ PATH: "/usr/bin:/bin", ...env }).map((pair) => pair.join("="));
    await docker("exec", id, "sh", "-c", 'command -v "$0"', words[0]).catch(() => {
      throw new Error(`Command \`${words[0]}\` was not found in the container`);
    });
    const child = spawn("docker", ["exec", `--user=${user}`, `--workdir=${cwd}`, id, "env", "-i", ...variables, ...words], { stdio: ["ignore", "pipe", "pipe"] });
    const [stdout, stderr] = [child.stdout, child.stderr].map((stream) => Readable.toWeb(stream));
    const exitCode = new Promise((resolve) => child.on("exit", resolve));
    const output = async () => {
      if (stdout.locked || stderr.locked) throw new TypeError("the output is being read already");
      const [out, error] = await Promise.all([buffer(stdout), buffer(stderr)]);
      return { exitCode: await exitCode, stdout: new Uint8Array(out).buffer, stderr: new Uint8Array(error).buffer };
    };
    return { pid: child.pid, stdout, stderr, exitCode, output };
  }

  async setInactivityTimeout(ms) {
    if (!this.running) throw new Error("the container is not running");
    if (!(ms > 0 && ms <= 6 * 3600 * 1000)) throw new RangeError("at most 6 hours");
    this.#timeoutMs = ms;
  }

  async destroy() {
    if (!this.running) throw new Error("the container is not running");
    this.running = false;
    await docker("rm", "--force", await this.#id);
  }

  // The rest is the platform's side, which a Worker does not see.

  static wake(container) {
    clearTimeout(container.#timer);
    container.#timeoutMs = undefined;
  }

  static idle(container) {
    container.#timer = setTimeout(() => container.running && container.destroy(), container.#timeoutMs ?? GRACE_MS);
  }
}
