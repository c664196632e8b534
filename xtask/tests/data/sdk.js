// A stand-in for @cloudflare/sandbox: real containers, which refuse calls for a while after they start.
import { spawnSync } from "node:child_process";

const containers = new Map();

export class Sandbox {}

export function getSandbox(_binding, id) {
  if (!/^[a-z0-9]([a-z0-9-]{0,61}[a-z0-9])?$/.test(id)) throw new Error("invalid sandbox id");
  const docker = (...words) => spawnSync("docker", words, { encoding: "utf8" });
  return {
    async exec(command) {
      const takesList = process.env.SDK === "0.13";
      if (takesList && !Array.isArray(command)) throw new Error("exec() requires argv as an array of strings.");
      if (!containers.has(id)) {
        const readyAt = Date.now() + Number(process.env.START_DELAY_MS);
        const started = docker("run", "-di", "--network=none", `--label=${process.env.LABEL}`, process.env.IMAGE_TAG, "sh");
        containers.set(id, { readyAt, name: started.stdout.trim() });
      }
      const { readyAt, name } = containers.get(id);
      if (Date.now() < readyAt) throw new Error("503: the container is starting");
      const { status, stdout, stderr } = docker("exec", name, ...(takesList ? command : ["sh", "-c", command]));
      const output = { exitCode: status, stdout, stderr };
      return takesList ? { output: async () => output } : output;
    },
    async destroy() {
      if (containers.has(id)) docker("rm", "--force", containers.get(id).name);
      containers.delete(id);
    },
  };
}
