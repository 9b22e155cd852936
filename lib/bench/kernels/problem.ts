// From a kernel's inputs and reference to its trials: the library's function, a native probe, or a user's kernel.
import { nativeFunction } from '../../core/addon.js';
import { describe, messageOf } from '../../core/errors.js';
import type { Matrix } from '../../kernels/arrays.js';
import { chooseDevice, type Device } from '../../kernels/device.js';
import type { Prepared, Target, Trial } from '../case.js';
import { blaming } from '../timing.js';
import type { UserKernel } from '../user-kernel.js';
import { WrongResult } from '../verify.js';

/** Each copy is an object, and a user's kernel prepares each. */
const MAX_COPIES = 4096;

export type Output = Readonly<Record<string, unknown>>;

export interface Problem<Input extends object> {
  input: Input;
  /** The arrays and matrices that a real caller would not have in the cache. */
  rotating: readonly (keyof Input)[];
  verify(output: Output): void;
  /** The library's function, on the CPU. */
  ours?(input: Input, threads: number): object;
  /** For a GPU, and for what the library has no function for. `bytes` is the size of one copy. */
  probe?(): { kind: 'linear' | 'attention' | 'sampling' | 'loss'; bytes: number; arguments: object };
}

interface NativeProbe {
  run(options: { calls: number; instructionSet: string; threads: number }): void;
  take(): Output;
  close(): void;
}

type Call = (options: { threads: number }) => unknown;

interface CallTrial extends Trial {
  /** The latest call once more, on the same copy. */
  repeat(target: Target): Promise<Output>;
}

export function prepared<Input extends object>(problem: Problem<Input>, rotationBytes: number): Prepared {
  const { input, ours, probe, verify } = problem;
  return {
    open(device) {
      if (!ours || (probe && device !== 'cpu')) return probeTrial(problem, device, rotationBytes);
      const copies = copiesOf(input, problem.rotating, rotationBytes);
      return callTrial(
        Array.from(
          copies,
          (copy) =>
            ({ threads }) =>
              ours(copy, threads),
        ),
        verify,
      );
    },
    openRival: (kernel) => rivalTrial(problem, kernel, rotationBytes).catch(asWrongResult),
  };
}

function copyCount(bytes: number, rotationBytes: number): number {
  return bytes === 0 ? 1 : Math.min(Math.ceil(rotationBytes / bytes), MAX_COPIES);
}

function* copiesOf<Input>(input: Input, rotating: readonly (keyof Input)[], rotationBytes: number) {
  const bytesOf = (key: keyof Input) => ((input[key] as Matrix).data ?? input[key]).byteLength;
  const bytes = rotating.reduce((sum, key) => sum + bytesOf(key), 0);
  for (let i = 0; i < copyCount(bytes, rotationBytes); i++) {
    const copy = { ...input };
    for (const key of rotating) copy[key] = structuredClone(input[key]);
    yield copy;
  }
}

function callTrial(copies: readonly Call[], verify: (output: Output) => void): CallTrial {
  let next = 0;
  let output: unknown;
  return {
    async run({ threads }, calls) {
      const options = { threads };
      for (let call = 0; call < calls; call++) {
        output = copies[next](options);
        if (output instanceof Promise) output = await output;
        next = (next + 1) % copies.length;
      }
    },
    verify: () => verify(resultsIn(output)),
    repeat: async ({ threads }) => resultsIn(await copies.at(next - 1)?.({ threads })),
  };
}

function resultsIn(output: unknown): Output {
  if (typeof output === 'object' && output !== null) return output as Output;
  throw new WrongResult(`expected an object of results, got ${describe(output)}`);
}

/** Verifies results, then fills the arrays that the check read with NaN, in any dtype, or with no token. */
function verifyAndSpoil(results: Output, verify: (output: Output) => void): void {
  const read = new Set<string>();
  verify(new Proxy({}, { get: (_, key: string) => read.add(key) && results[key] }));
  for (const array of Array.from(read, (key) => results[key]))
    if (ArrayBuffer.isView(array))
      new Uint8Array(array.buffer, array.byteOffset, array.byteLength).fill(0xff);
}

function probeTrial<Input extends object>(
  problem: Problem<Input>,
  device: Device,
  rotationBytes: number,
): Trial {
  const { kind, bytes, arguments: given } = (problem as Required<Problem<Input>>).probe();
  const copies = copyCount(bytes, rotationBytes);
  const open = nativeFunction<object, NativeProbe>(`${kind}Probe`);
  const probe = open({ ...given, ...chooseDevice(device), instructionSet: '', threads: 0, copies });
  return {
    run: (target, calls) => probe.run({ ...target, calls }),
    verify: () => problem.verify(probe.take()),
    close: () => probe.close(),
  };
}

/** The kernel gets arrays of its own, so nothing that it writes can reach the reference. */
async function rivalTrial<Input extends object>(
  { input, rotating, verify }: Problem<Input>,
  kernel: UserKernel,
  rotationBytes: number,
): Promise<Trial | undefined> {
  const calls: Call[] = [];
  for (const copy of copiesOf(structuredClone(input), rotating, rotationBytes)) {
    const call = await kernel(copy);
    if (call === undefined || call === null) return undefined;
    if (typeof call !== 'function')
      throw new WrongResult(`expected it to return the function to time, got ${describe(call)}`);
    calls.push(call as Call);
  }
  const trial = callTrial(calls, (results) => verifyAndSpoil(results, verify));
  return {
    run: (target, count) => Promise.resolve(trial.run(target, count)).catch(asWrongResult),
    // A copy may get only one call in a whole race, and arrays that are right already would stay so.
    async verify(target) {
      trial.verify(target);
      const label = 'at its next call on the same inputs, with its earlier results overwritten';
      await blaming(label, async () => verify(await trial.repeat(target).catch(asWrongResult)));
    },
  };
}

function asWrongResult(cause: unknown): never {
  throw cause instanceof WrongResult ? cause : new WrongResult(`it threw: ${messageOf(cause)}`, { cause });
}
