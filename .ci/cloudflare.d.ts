// What the Workers use of the platform and of the Sandbox SDK, for the type check.
declare module "@cloudflare/sandbox" {
  export class Sandbox {
    exec(command: string): Promise<{ exitCode: number; stdout: string; stderr: string }>;
    destroy(): Promise<void>;
  }
  export function getSandbox(namespace: unknown, id: string): Sandbox;
}

type Instance = string | { vcpu: number; memoryMib: number; diskMb: number };
type ExecOptions = { cwd?: string; env?: Record<string, string>; user?: string };

declare module "cloudflare:workers" {
  type Output = ReadableStream<Uint8Array>;
  interface Container {
    running: boolean;
    images: Record<string, string>;
    start(options: { image: string; enableInternet: boolean; instance?: Instance; entrypoint?: string[] }): void;
    exec(words: string[], options?: ExecOptions): Promise<{ stdout: Output; stderr: Output; exitCode: Promise<number>; output(): Promise<{ stdout: ArrayBuffer }> }>;
    setInactivityTimeout(ms: number): Promise<void>;
    destroy(): Promise<void>;
  }
  interface State {
    container: Container;
    storage: { get<T>(key: string): Promise<T>; put(key: string, value: unknown): Promise<void>; delete(key: string): Promise<boolean> };
    blockConcurrencyWhile(work: () => Promise<void>): Promise<void>;
  }
  export class DurableObject {
    constructor(ctx: State, env: unknown);
    protected ctx: State;
  }
}

// `init` puts the value in place of the import.
declare module "sandcast:settings" {
  export const SETTINGS: { instance: Instance; internet: boolean; inactivityMs: number; timeoutSeconds: number; process: ExecOptions; user?: string };
}
