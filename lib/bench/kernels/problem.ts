// From a kernel's inputs and reference to its trials: the library's function, a native probe, or a user's kernel.

import { nativeFunction } from '../../core/addon.js';
import { describe, messageOf } from '../../core/errors.js';
import { sumBy } from '../../core/lists.js';
import type { Matrix } from '../../kernels/arrays.js';
import { chooseDevice, type Device } from '../../kernels/device.js';
import type { Case, Opener, Resources, Target, Trial } from '../case.js';
import type { UserKernel } from '../user-kernel.js';
import { type Expectation, inContext, verifyOutput, WrongResult } from '../verify.js';

/** Each copy is an object, and a user's kernel prepares each. */
const MAX_COPIES = 4096;
const SECOND_CALL = 'at its next call on the same inputs, with its earlier results overwritten';

export interface Problem<Input> {
  input: Input;
  /** The arrays and matrices that a real caller would not have in the cache. */
  rotating: readonly (keyof Input)[];
  expect: Expectation;
  /** The library's function, on the CPU. */
  ours?(input: Input, threads: number): object;
  /** For a GPU, and for what the library has no function for. `bytes` is the size of one copy. */
  probe?(): { kind: 'linear' | 'attention' | 'sampling' | 'loss'; bytes: number; arguments: object };
}

interface NativeProbe {
  run(options: { calls: number; instructionSet: string; threads: number }): void;
  take(): unknown;
  close(): void;
}

type Call = (options: { threads: number }) => unknown;

export function fromProblem<Input>(create: () => Problem<Input>): Case['prepare'] {
  return (resources) => {
    const problem = create();
    // The targets of one device share its copies of the inputs.
    const openers: Partial<Record<Device, Opener>> = {};
    return {
      open(target) {
        const open = openers[target.device] ?? ourOpener(problem, target.device, resources);
        openers[target.device] = open;
        return open(target);
      },
      openUser: (kernel) => userOpener(problem, kernel, resources.rotationBytes).catch(asWrongResult),
    };
  };
}

function ourOpener<Input>(problem: Problem<Input>, device: Device, resources: Resources): Opener {
  const { input, rotating, ours, expect } = problem;
  if (ours && device === 'cpu') {
    const copies = Array.from(copyInputs(input, rotating, resources.rotationBytes));
    const rotation = new Rotation(copies.map((copy) => (options) => ours(copy, options.threads)));
    return ({ threads }) => ({
      run: (calls) => rotation.run(calls, threads),
      verify: () => verifyOutput(rotation.output, expect),
    });
  }
  const { kind, bytes, arguments: given } = (problem as Required<Problem<Input>>).probe();
  const copies = countCopies(bytes, resources.rotationBytes);
  const openProbe = nativeFunction<object, NativeProbe>(`${kind}Probe`);
  const probe = openProbe({ ...given, ...chooseDevice(device), instructionSet: '', threads: 0, copies });
  resources.onClose(() => probe.close());
  return (target) => ({
    run: (calls) => probe.run({ ...target, calls }),
    verify: () => verifyOutput(probe.take(), expect),
  });
}

/** The kernel gets arrays of its own, so nothing that it writes can reach the reference. */
async function userOpener<Input>(problem: Problem<Input>, kernel: UserKernel, rotationBytes: number) {
  const calls: Call[] = [];
  for (const copy of copyInputs(structuredClone(problem.input), problem.rotating, rotationBytes)) {
    const call = await kernel(copy as object);
    if (call === undefined || call === null) return undefined;
    if (typeof call !== 'function')
      throw new WrongResult(`expected it to return the function to time, got ${describe(call)}`);
    calls.push(call as Call);
  }
  const rotation = new Rotation(calls);
  return ({ threads }: Target): Trial => ({
    run: (count) => rotation.run(count, threads).catch(asWrongResult),
    // A copy may get only one call in all the rounds, and arrays that are right already would stay so.
    async verify() {
      verifyOutput(rotation.output, problem.expect).forEach(spoil);
      await inContext(SECOND_CALL, async () => {
        await rotation.repeatLatest(threads).catch(asWrongResult);
        verifyOutput(rotation.output, problem.expect);
      });
    },
  });
}

function countCopies(bytes: number, rotationBytes: number): number {
  return bytes === 0 ? 1 : Math.min(Math.ceil(rotationBytes / bytes), MAX_COPIES);
}

function* copyInputs<Input>(input: Input, rotating: readonly (keyof Input)[], rotationBytes: number) {
  const bytes = sumBy(rotating, (key) => ((input[key] as Matrix).data ?? input[key]).byteLength);
  for (let i = 0; i < countCopies(bytes, rotationBytes); i++) {
    const copy = { ...input };
    for (const key of rotating) copy[key] = structuredClone(input[key]);
    yield copy;
  }
}

/** Takes turns over calls, each on its own copy of the inputs. */
class Rotation {
  /** Of the latest call. */
  output: unknown;
  private next = 0;

  constructor(private readonly copies: readonly Call[]) {}

  async run(calls: number, threads: number): Promise<void> {
    const options = { threads };
    for (let call = 0; call < calls; call++) {
      this.output = this.copies[this.next](options);
      if (this.output instanceof Promise) this.output = await this.output;
      this.next = (this.next + 1) % this.copies.length;
    }
  }

  async repeatLatest(threads: number): Promise<void> {
    this.output = await this.copies.at(this.next - 1)?.({ threads });
  }
}

/** Fills an array with NaN, in any dtype, or with no token. */
function spoil(array: unknown): void {
  if (ArrayBuffer.isView(array)) new Uint8Array(array.buffer, array.byteOffset, array.byteLength).fill(0xff);
}

function asWrongResult(cause: unknown): never {
  throw cause instanceof WrongResult ? cause : new WrongResult(`it threw: ${messageOf(cause)}`, { cause });
}
