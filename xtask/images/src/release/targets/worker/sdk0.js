// A Worker that runs commands in one sandbox for each thread, and names the image in every answer.
// It refuses every command until it has a token: wrangler secret put EXEC_TOKEN
import { getSandbox } from "@cloudflare/sandbox";
import { serve, whenReady } from "./routes.js";

export { Sandbox } from "@cloudflare/sandbox";

/** A file in the container: it outlives this Worker's memory, and goes when the container does. */
const STARTED = "/tmp/.sandcast-started";

export default {
  /** @type {(request: Request, env: { IMAGE_TAG: string, Sandbox: unknown }) => Promise<Response>} */
  fetch: (request, env) => serve(request, env, (id) => threadOf(getSandbox(env.Sandbox, id)), /./s),
};

/** @param {ReturnType<typeof getSandbox>} sandbox */
function threadOf(sandbox) {
  return {
    /** @param {string} command */
    async run(command) {
      const mark = await whenReady(() => sandbox.exec(`mkdir ${STARTED}`), (error) => /starting|provisioning|503/i.test(String(error)));
      // A session is one lasting shell, which `exit` or a syntax error would end.
      const { exitCode, stdout, stderr } = await sandbox.exec(`(eval '${command.replace(/'/g, "'\\''")}')`);
      return { exitCode, stdout, stderr, isFresh: mark.exitCode === 0 };
    },
    end: () => sandbox.destroy().then(() => ({})),
  };
}
