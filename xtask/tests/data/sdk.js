// A stand-in for @cloudflare/sandbox: real containers, which refuse calls for a while after they start.
import { spawnSync } from "node:child_process";

const containers = new Map();

export class Sandbox {}

export function getSandbox(_binding, id) {
  if (!/^[a-z0-9]([a-z0-9-]{0,61}[a-z0-9])?$/.test(id)) throw new Error("invalid sandbox id");
  const docker = (...words) => spawnSync("docker", words, { encoding: "utf8" });
  return {
    async exec(command) {
      if (!containers.has(id)) {
        const readyAt = Date.now() + Number(process.env.START_DELAY_MS);
        const started = docker("run", "-di", "--network=none", `--label=${process.env.LABEL}`, process.env.IMAGE_TAG, "sh");
        containers.set(id, { readyAt, name: started.stdout.trim() });
      }
      const { readyAt, name } = containers.get(id);
      if (Date.now() < readyAt) throw new Error("503: the container is starting");
      const { status, stdout, stderr } = docker("exec", name, "sh", "-c", command);
      return { success: status === 0, exitCode: status, stdout, stderr, command };
    },
    async destroy() {
      if (containers.has(id)) docker("rm", "--force", containers.get(id).name);
      containers.delete(id);
    },
  };
}
