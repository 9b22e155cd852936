import { readFile } from 'node:fs/promises';
import { createRequire } from 'node:module';
import { Script } from 'node:vm';
import type { QuickJSContext, QuickJSHandle } from 'quickjs-emscripten';
import { CoppiceError, messageOf } from '../../../errors.js';
import { makeAssert } from './guest/assert.js';
import { makeInspect } from './guest/inspect.js';
import { installNode } from './guest/node.js';
import { makeTester } from './guest/tester.js';
import { findUnsupported } from './guest/unsupported.js';
import { makeWriter } from './guest/writer.js';
import { Output, type Stream } from './output.js';
import {
  aborted,
  badTest,
  type Limits,
  MIB,
  NOTHING_ASSERTED,
  type Outcome,
  type Program,
  type Sandbox,
} from './sandbox.js';

/** Node has it, but its types come only with the DOM's. */
declare const WebAssembly: {
  compile(bytes: Uint8Array): Promise<object>;
  Memory: new (pages: { initial: number; maximum: number }) => never;
};

const PAGE_BYTES = 65_536;
const INITIAL_BYTES = 16 * MIB;
const STACK_BYTES = MIB;
/** QuickJS's JS_EVAL_FLAG_ASYNC: a script that may await, and gives a promise of `{ value }`. */
const ASYNC_SCRIPT = 1 << 7;

/** Each guest function is self-contained, so that its source can be evaluated in QuickJS. */
const GUEST = `(send, stop, outputBytes, stdin, test) => {
  const write = (${makeWriter})(send, outputBytes);
  const inspect = (${makeInspect})();
  const assertWith = (observer) => (${makeAssert})(inspect, observer);
  const node = (${installNode})({ write, stop, stdin, inspect, assert: assertWith(), isMain: test === undefined });
  return { ...node, ...(test !== undefined && (${makeTester})(test, assertWith, stop, ${findUnsupported})) };
}`;

/** V8's timeout also ends QuickJS's built-in functions, some of which never poll its interrupt handler. */
const TIMED = new Script('work()');

export async function openJavaScript(limits: Limits): Promise<Sandbox> {
  const { newQuickJSWASMModuleFromVariant, newVariant, RELEASE_SYNC } = await import('quickjs-emscripten');
  const fromQuickJS = createRequire(createRequire(import.meta.url).resolve('quickjs-emscripten'));
  const binary = await readFile(fromQuickJS.resolve('@jitl/quickjs-wasmfile-release-sync/wasm'));
  const wasmModule = await WebAssembly.compile(binary);

  // Each program gets an instance that is dropped whole, so nothing is freed, and it may end in any state.
  async function newContext(): Promise<QuickJSContext> {
    // QuickJS's own memory limit is not a total.
    const maximum = Math.floor(limits.memoryBytes / PAGE_BYTES);
    const wasmMemory = new WebAssembly.Memory({ initial: INITIAL_BYTES / PAGE_BYTES, maximum });
    const emscriptenModule = { printErr() {} } as object;
    const variant = newVariant(RELEASE_SYNC, { wasmModule, wasmMemory, emscriptenModule });
    const quickJS = await newQuickJSWASMModuleFromVariant(variant);
    return quickJS.newRuntime({ maxStackSizeBytes: STACK_BYTES }).newContext();
  }

  const sandbox: Sandbox = {
    async run(program, timeLimitMs, signal) {
      // A run blocks its thread, so let an abort in first.
      await new Promise(setImmediate);
      if (signal?.aborted) throw aborted();
      let run: Run;
      try {
        run = new Run(await newContext(), program, limits.outputBytes);
      } catch (cause) {
        if (cause instanceof CoppiceError) throw cause;
        throw new CoppiceError('UNAVAILABLE', `the JavaScript sandbox failed: ${messageOf(cause)}`, {
          cause,
        });
      }
      return run.within(timeLimitMs);
    },
  };
  const { status, stderr } = await sandbox.run({ code: '' }, 30_000);
  if (status !== 'ok') throw new Error(`a trial program ended with '${status}': ${stderr.trim()}`);
  return sandbox;
}

/** Unwinds a run whose status is settled. */
class Stopped extends Error {}

class Run {
  private readonly output: Output;
  private readonly guest: QuickJSHandle;
  /** The first one holds, even if the program catches what was thrown to stop it. */
  private status: Outcome['status'] | undefined;
  private isUnchecked = false;

  constructor(
    private readonly context: QuickJSContext,
    private readonly program: Program,
    outputBytes: number,
  ) {
    this.output = new Output(outputBytes);
    const { stdin = '', test } = program;
    const write = context.newFunction('write', (isError, text) => {
      this.write(context.getNumber(isError) ? 'stderr' : 'stdout', context.getString(text));
    });
    const stop = context.newFunction('stop', (code) => {
      this.status ??= test === undefined && context.getNumber(code) === 0 ? 'ok' : 'failed';
    });
    const inputs = [
      context.newNumber(outputBytes),
      context.newString(stdin),
      test === undefined ? context.undefined : context.newString(test),
    ];
    const setUp = context.evalCode(GUEST, 'node', 0).unwrap();
    this.guest = context.callFunction(setUp, context.undefined, write, stop, ...inputs).unwrap();
    const problem = context.dump(context.getProp(this.guest, 'problem'));
    if (problem) throw badTest(problem);
    context.runtime.setInterruptHandler(() => this.status !== undefined);
  }

  within(timeLimitMs: number): Outcome {
    const startedAt = performance.now();
    try {
      TIMED.runInNewContext({ work: () => this.execute() }, { timeout: Math.ceil(timeLimitMs) });
    } catch (error) {
      if ((error as { code?: string }).code === 'ERR_SCRIPT_EXECUTION_TIMEOUT') this.status ??= 'time-limit';
      // Otherwise the program has run the engine out of stack or memory.
      else if (!(error instanceof Stopped)) this.write('stderr', `${error}\n`);
    }
    if (this.isUnchecked) throw badTest(NOTHING_ASSERTED);
    const [stdout, stderr] = [this.output.text('stdout'), this.output.text('stderr')];
    return { status: this.status ?? 'failed', stdout, stderr, durationMs: performance.now() - startedAt };
  }

  private execute(): void {
    const { context } = this;
    const { code, preamble, test, echo } = this.program;
    if (preamble) this.call('runPreamble', context.newString(preamble));
    const script = code.replace(/^export (default )?(?=async|function|class|const|let|var)/gm, '');
    const result = this.settle(this.valueOf(context.evalCode(script, 'main.js', ASYNC_SCRIPT)));
    const last = context.getProp(result, 'value');
    // QuickJS does not tell of unhandled rejections, but the usual one is that of a closing `main()`.
    const state = context.getPromiseState(last);
    if (state.type === 'rejected') this.fail(state.error);
    if (echo) this.call('echo', last);
    if (test !== undefined) {
      this.settle(this.call('runTest'));
      this.isUnchecked = context.dump(this.call('isUnchecked'));
    }
    this.status ??= 'ok';
  }

  /** Runs the event loop until it is empty, and gives the promise's value. */
  private settle(promise: QuickJSHandle): QuickJSHandle {
    const { context } = this;
    do {
      const { error } = context.runtime.executePendingJobs();
      if (error) this.fail(error);
    } while (this.call('runNextTimer').consume(context.getNumber.bind(context)));
    const state = context.getPromiseState(promise);
    if (state.type === 'fulfilled') return state.value;
    return this.fail(state.type === 'rejected' ? state.error : context.newError('an await never ended'));
  }

  private call(name: string, ...args: QuickJSHandle[]): QuickJSHandle {
    const { context } = this;
    const method = context.getProp(this.guest, name);
    return this.valueOf(method.consume((f) => context.callFunction(f, context.undefined, args)));
  }

  private valueOf(result: ReturnType<QuickJSContext['callFunction']>): QuickJSHandle {
    if (this.status !== undefined) throw new Stopped();
    return result.error ? this.fail(result.error) : result.value;
  }

  private fail(error: QuickJSHandle): never {
    const { context } = this;
    const { error: again } = context.callFunction(context.getProp(this.guest, 'report'), this.guest, error);
    if (again) this.write('stderr', 'InternalError: out of memory\n');
    throw new Stopped();
  }

  private write(stream: Stream, text: string): void {
    if (this.status !== undefined) return;
    this.output.add(stream, Buffer.from(text));
    if (this.output.hasOverflowed) this.status = 'output-limit';
  }
}
