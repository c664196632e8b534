// The part of the Sandbox SDK that the Worker uses, for the type check.
declare module "@cloudflare/sandbox" {
  export class Sandbox {
    exec(command: string): Promise<{ exitCode: number; stdout: string; stderr: string }>;
    destroy(): Promise<void>;
  }
  export function getSandbox(namespace: unknown, id: string): Sandbox;
}
