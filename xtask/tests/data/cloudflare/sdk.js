// A stand-in for @cloudflare/sandbox 0.12: real containers, which refuse calls for a while after they start.
// Each has one lasting shell, and its thread is dead once that has ended.
import { execFileSync, spawn } from "node:child_process";
import { createInterface } from "node:readline";

const sessions = new Map();

export class Sandbox {}

export function getSandbox(_binding, id) {
  if (!/^[a-z0-9]([a-z0-9-]{0,61}[a-z0-9])?$/.test(id)) throw new Error("invalid sandbox id");
  const docker = (...words) => execFileSync("docker", words, { encoding: "utf8" });
  return {
    async exec(command) {
      if (typeof command !== "string") throw new TypeError("a command is a string");
      if (!sessions.has(id)) {
        const name = docker("run", "-di", "--network=none", `--label=${process.env.LABEL}`, process.env.IMAGE_TAG, "sh").trim();
        const shell = spawn("docker", ["exec", "-i", name, "sh"]);
        shell.stdin.on("error", () => {});
        const lines = createInterface({ input: shell.stdout })[Symbol.asyncIterator]();
        sessions.set(id, { name, shell, lines, readyAt: Date.now() + Number(process.env.START_DELAY_MS) });
      }
      const { name, shell, lines, readyAt } = sessions.get(id);
      if (Date.now() < readyAt) throw new Error("503: the container is starting");
      shell.stdin.write(`{ ${command}\n} < /dev/null > /tmp/out 2> /tmp/err; echo $?\n`);
      const { done, value } = await lines.next();
      if (done) throw new Error("the session has ended");
      const [stdout, stderr] = ["out", "err"].map((file) => docker("exec", name, "cat", `/tmp/${file}`));
      return { exitCode: Number(value), stdout, stderr };
    },
    async destroy() {
      if (sessions.has(id)) docker("rm", "--force", sessions.get(id).name);
      sessions.delete(id);
    },
  };
}
