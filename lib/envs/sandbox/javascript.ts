import { Script } from 'node:vm';
import type { QuickJSContext, QuickJSHandle } from 'quickjs-emscripten';
import { CoppiceError, messageOf } from '../../core/errors.js';
import { type Host, type Instance, loadQuickJS, type Side } from './quickjs.js';
import { type ReadTest, readTest } from './read-test.js';
import {
  aborted,
  badTest,
  type Limits,
  type Outcome,
  Output,
  type Program,
  type Sandbox,
  type Stream,
} from './sandbox.js';

/** QuickJS's JS_EVAL_FLAG_ASYNC: a script that may await, and gives a promise of `{ value }`. */
const ASYNC_SCRIPT = 1 << 7;

/** V8's timeout also ends QuickJS's built-in functions, some of which never poll its interrupt handler. */
const TIMED = new Script('work()');

export async function openJavaScript(limits: Limits): Promise<Sandbox> {
  const newInstance = await loadQuickJS(limits.memoryBytes);
  let spare: Instance | undefined;

  return {
    trial: '',
    async run(program, timeLimitMs, signal) {
      // A run blocks its thread, so let an abort in first.
      await new Promise(setImmediate);
      if (signal?.aborted) throw aborted();
      const test = program.test && readTest(program.test);
      let instance = spare;
      let run: Run;
      spare = undefined;
      try {
        instance ??= await newInstance();
        run = new Run(instance, program, test, limits.outputBytes);
      } catch (cause) {
        if (cause instanceof CoppiceError) throw cause;
        const message = `the JavaScript sandbox failed: ${messageOf(cause)}`;
        throw new CoppiceError('UNAVAILABLE', message, { cause });
      }
      const outcome = run.within(timeLimitMs);
      if (!run.wasBrokenOff && instance.reset()) spare = instance;
      return outcome;
    },
  };
}

/** Unwinds a run whose status is settled. */
class Stopped extends Error {}

/** No object of one is ever given to the other. */
interface Realm {
  context: QuickJSContext;
  /** What the guest's set-up returned. */
  guest: QuickJSHandle;
}

class Run implements Host {
  /** The engine was left in the middle of a call, with its stack pointer anywhere. */
  wasBrokenOff = false;
  private readonly output: Output;
  /** The program's, then any test's. */
  private readonly realms: Realm[] = [];
  /** The first one holds, even if the program catches what was thrown to stop it. */
  private status: Outcome['status'] | undefined;

  constructor(
    private readonly instance: Instance,
    private readonly program: Program,
    test: ReadTest | undefined,
    outputBytes: number,
  ) {
    this.output = new Output(outputBytes);
    const { stdin = '', call } = program;
    instance.host = this;
    this.setUp('program', { outputBytes, stdin, isMain: !test && !call, isTested: !!test });
    if (test) {
      const { context, guest } = this.setUp('test', { outputBytes, stdin, isMain: false, test });
      const problem = context.dump(context.getProp(guest, 'problem'));
      if (problem) throw badTest(problem);
    }
  }

  private setUp(side: Side, settings: object): Realm {
    const { context, setUp } = this.instance.realms[side];
    const given = context.newString(JSON.stringify(settings));
    const realm = { context, guest: context.callFunction(setUp, context.undefined, given).unwrap() };
    this.realms.push(realm);
    return realm;
  }

  print(isError: boolean, text: string): void {
    this.write(isError ? 'stderr' : 'stdout', text);
  }

  stop(code: number): void {
    this.status ??= !this.program.test && code === 0 ? 'ok' : 'failed';
  }

  mustStop(): boolean {
    return this.status !== undefined;
  }

  /** Only strings cross: an object, even an error, would lead to the other realm's `Function`. */
  send(from: Side, message: QuickJSHandle): QuickJSHandle | undefined {
    const to = this.realms[from === 'program' ? 1 : 0];
    try {
      const reply = to.context.typeof(message) === 'string' && this.call(to, 'answer', message);
      if (reply && to.context.typeof(reply) === 'string') return reply;
    } catch (error) {
      this.wasBrokenOff ||= !(error instanceof Stopped);
    }
    this.status ??= 'failed';
    return undefined;
  }

  within(timeLimitMs: number): Outcome {
    const startedAt = performance.now();
    try {
      TIMED.runInNewContext({ work: () => this.execute() }, { timeout: Math.ceil(timeLimitMs) });
    } catch (error) {
      this.wasBrokenOff ||= !(error instanceof Stopped);
      if ((error as { code?: string }).code === 'ERR_SCRIPT_EXECUTION_TIMEOUT') this.status ??= 'time-limit';
      // Otherwise the program has run the engine out of stack or memory.
      else if (!(error instanceof Stopped)) this.write('stderr', `${error}\n`);
    }
    const durationMs = performance.now() - startedAt;
    return { status: this.status ?? 'failed', ...this.output.texts(), durationMs };
  }

  private execute(): void {
    const [realm, tester] = this.realms;
    const { context } = realm;
    const { code, preamble, call, echo } = this.program;
    if (preamble) this.call(realm, 'runPreamble', context.newString(preamble));
    const script = code.replace(/^export (default )?(?=async|function|class|const|let|var)/gm, '');
    const result = this.settle(realm, this.unwrap(realm, context.evalCode(script, 'main.js', ASYNC_SCRIPT)));
    const last = context.getProp(result, 'value');
    // QuickJS does not tell of unhandled rejections, but the usual one is that of a closing `main()`.
    const state = context.getPromiseState(last);
    if (state.type === 'rejected') this.fail(realm, state.error);
    if (echo) this.call(realm, 'echo', last);
    if (call) {
      const given = [call.name, call.arguments].map((text) => context.newString(text));
      this.settle(realm, this.call(realm, 'printCall', ...given));
    }
    if (tester) {
      this.settle(tester, this.call(tester, 'runTest'));
      this.call(tester, 'finish');
    }
    this.status ??= 'ok';
  }

  /** Runs the event loop until it is empty, and gives the promise's value. */
  private settle(realm: Realm, promise: QuickJSHandle): QuickJSHandle {
    const { context } = realm;
    do {
      const { error } = this.instance.runtime.executePendingJobs();
      if (error) this.fail(this.realms[0], error);
    } while (this.runNextTimer());
    const state = context.getPromiseState(promise);
    if (state.type === 'fulfilled') return state.value;
    if (state.type === 'rejected') this.fail(realm, state.error);
    return this.fail(realm, context.newError('an await never ended'));
  }

  private runNextTimer(): boolean {
    const times = this.realms.map((realm) =>
      this.call(realm, 'nextTimerAt').consume((at) => realm.context.getNumber(at)),
    );
    const soonest = Math.min(...times.filter((at) => at >= 0));
    const due = this.realms[times.indexOf(soonest)];
    if (!due) return false;
    for (const realm of this.realms) {
      realm.context.newNumber(soonest).consume((at) => this.call(realm, 'setClock', at).dispose());
    }
    this.call(due, 'runNextTimer').dispose();
    return true;
  }

  private call(realm: Realm, name: string, ...args: QuickJSHandle[]): QuickJSHandle {
    const { context, guest } = realm;
    const result = context
      .getProp(guest, name)
      .consume((f) => context.callFunction(f, context.undefined, args));
    return this.unwrap(realm, result);
  }

  private unwrap(realm: Realm, result: ReturnType<QuickJSContext['callFunction']>): QuickJSHandle {
    if (this.status !== undefined) throw new Stopped();
    return result.error ? this.fail(realm, result.error) : result.value;
  }

  /** Under test the error may be of either realm, so neither is shown it. */
  private fail({ context, guest }: Realm, error: QuickJSHandle): never {
    if (this.program.test) this.status ??= 'failed';
    else if (context.callFunction(context.getProp(guest, 'report'), guest, error).error) {
      this.write('stderr', 'InternalError: out of memory\n');
    }
    throw new Stopped();
  }

  private write(stream: Stream, text: string): void {
    if (this.status !== undefined) return;
    this.output.add(stream, Buffer.from(text));
    if (this.output.hasOverflowed) this.status = 'output-limit';
  }
}
