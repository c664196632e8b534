// The part of the Sandbox SDK that the Worker uses, for the type check.
declare module "@cloudflare/sandbox" {
  type Output = { exitCode: number; stdout: string; stderr: string };
  export class Sandbox {
    /** Up to 0.12. */
    exec(command: string): Promise<Output>;
    /** From 0.13. */
    exec(command: string[]): Promise<{ output(options: { encoding: "utf8" }): Promise<Output> }>;
    destroy(): Promise<void>;
  }
  export function getSandbox(namespace: unknown, id: string): Sandbox;
}
