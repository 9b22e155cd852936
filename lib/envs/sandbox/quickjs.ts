// An instance of QuickJS with the guest's code compiled in it. Compiling takes longer than most tests do, so the
// instance is used again, with all of its memory put back as it was before any program ran.

import { readFile } from 'node:fs/promises';
import { createRequire } from 'node:module';
import type { QuickJSContext, QuickJSHandle, QuickJSRuntime } from 'quickjs-emscripten';
import { makeAssert } from './guest/assert.js';
import { makeChannel } from './guest/channel.js';
import { makeGuard } from './guest/distrust.js';
import { connect, serveProgram } from './guest/handles.js';
import { makeInspect } from './guest/inspect.js';
import { installNode } from './guest/node.js';
import { makeTester } from './guest/tester.js';
import { MIB } from './sandbox.js';

/** Node has it, but its types come only with the DOM's. */
declare const WebAssembly: {
  compile(bytes: Uint8Array): Promise<object>;
  Memory: new (pages: { initial: number; maximum: number }) => { buffer: ArrayBuffer };
};

const PAGE_BYTES = 65_536;
const INITIAL_BYTES = 16 * MIB;
const STACK_BYTES = MIB;

/** Each guest function is self-contained, so that its source can be evaluated in QuickJS. The bundler must add no helper to it. */
const guest = (more: string) => `(print, stop, send) => (settings) => {
  const { outputBytes, stdin, isMain, isTested, test } = JSON.parse(settings);
  const inspect = (${makeInspect})();
  const assertWith = (observer) => (${makeAssert})(inspect, observer);
  const node = (${installNode})({ print, outputBytes, stop, stdin, inspect, assert: assertWith(), isMain });
  const peer = { isTest: test !== undefined, send, stop() { stop(1); throw new Error('stopped'); } };
  const connect = (guard) => (${connect})(peer, ${makeChannel}, guard);
  return { ...node, ...(${more}) };
}`;
const GUESTS = {
  program: guest(`isTested && (${serveProgram})(connect())`),
  test: guest(`(${makeTester})(test, { peer, assertWith, connect, guard: (${makeGuard})() })`),
};
export type Side = keyof typeof GUESTS;

/** All that a guest can call. */
export interface Host {
  print(isError: boolean, text: string): void;
  stop(code: number): void;
  send(from: Side, message: QuickJSHandle): QuickJSHandle | undefined;
  mustStop(): boolean;
}

export class Instance {
  host: Host | undefined;
  /** Each side has a realm, with globals and built-in objects of its own, and a function that sets it up. */
  readonly realms: Record<Side, { context: QuickJSContext; setUp: QuickJSHandle }>;
  private readonly image: Uint8Array;

  constructor(
    readonly runtime: QuickJSRuntime,
    private readonly memory: { buffer: ArrayBuffer },
  ) {
    this.realms = { program: this.newRealm('program'), test: this.newRealm('test') };
    runtime.setInterruptHandler(() => this.host?.mustStop());
    this.image = new Uint8Array(memory.buffer).slice();
  }

  /** Ends every handle made since the constructor. False if the memory has grown, since it cannot shrink. */
  reset(): boolean {
    this.host = undefined;
    if (this.memory.buffer.byteLength !== this.image.length) return false;
    new Uint8Array(this.memory.buffer).set(this.image);
    return true;
  }

  private newRealm(side: Side) {
    const context = this.runtime.newContext();
    const calls = [
      context.newFunction('print', (isError, text) =>
        this.host?.print(context.getNumber(isError) !== 0, context.getString(text)),
      ),
      context.newFunction('stop', (code) => this.host?.stop(context.getNumber(code))),
      context.newFunction('send', (message) => this.host?.send(side, message)),
    ];
    const bind = context.evalCode(GUESTS[side], 'node', 0).unwrap();
    return { context, setUp: context.callFunction(bind, context.undefined, calls).unwrap() };
  }
}

/** Gives what makes instances. Nothing in one is ever freed: it is reset, or dropped whole. */
export async function loadQuickJS(memoryBytes: number): Promise<() => Promise<Instance>> {
  const { newQuickJSWASMModuleFromVariant, newVariant, RELEASE_SYNC } = await import('quickjs-emscripten');
  const fromQuickJS = createRequire(createRequire(import.meta.url).resolve('quickjs-emscripten'));
  const binary = await readFile(fromQuickJS.resolve('@jitl/quickjs-wasmfile-release-sync/wasm'));
  const wasmModule = await WebAssembly.compile(binary);
  return async () => {
    // QuickJS's own memory limit is not a total.
    const maximum = Math.floor(memoryBytes / PAGE_BYTES);
    const memory = new WebAssembly.Memory({ initial: INITIAL_BYTES / PAGE_BYTES, maximum });
    const emscriptenModule = { printErr() {} } as object;
    const variant = newVariant(RELEASE_SYNC, { wasmModule, wasmMemory: memory as never, emscriptenModule });
    const quickJS = await newQuickJSWASMModuleFromVariant(variant);
    return new Instance(quickJS.newRuntime({ maxStackSizeBytes: STACK_BYTES }), memory);
  };
}
