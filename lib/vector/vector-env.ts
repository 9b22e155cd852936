import * as check from '../core/check.js';
import { CoppiceError } from '../core/errors.js';
import { seedBits } from '../kernels/sampling-options.js';
import { ActionWriter } from './actions.js';
import { type Actions, allocateResult, gather, resultOf, type VectorResult } from './arrays.js';
import { Breather } from './breather.js';
import { NativeStepper } from './native-stepper.js';
import { openStepper } from './open.js';
import { checkMask, InFlight, type Mask } from './selection.js';
import { type Autoreset, checkSettings, type Settings, type VectorEnvOptions } from './settings.js';
import type { VectorSpec } from './spec.js';
import { Order, type Stepper } from './stepper.js';

type Call = 'reset' | 'step' | 'send' | 'recv' | 'getStates' | 'setStates';

const misuse = (call: Call, reason: string) => new CoppiceError('INVALID_ARGUMENT', `${call}: ${reason}`);

/** Many copies of one environment, stepped together. The next call overwrites the arrays that a call returns. */
export class VectorEnv {
  readonly count: number;
  readonly autoreset: Autoreset;
  readonly spec: Readonly<VectorSpec>;
  private readonly result: VectorResult;
  private readonly actions: ActionWriter;
  private readonly inFlight: InFlight;
  private readonly breather = new Breather();
  private received: (VectorResult & { ids: Int32Array }) | undefined;
  private pending: Call | undefined;
  private hasStarted = false;
  private isClosed = false;

  private constructor(
    private readonly stepper: Stepper,
    { count, autoreset }: Settings,
    seed: bigint,
  ) {
    this.count = count;
    this.autoreset = autoreset;
    this.spec = stepper.spec;
    this.result = resultOf(stepper.arrays);
    this.actions = new ActionWriter(stepper.spec, stepper.arrays.actions);
    this.inFlight = new InFlight(count);
    this.writeSeeds(seed);
  }

  /** `environment` is a native one's name, or the path of a module that exports `defineVectorEnvironment`. */
  static async create(environment: string | URL, options: VectorEnvOptions = {}): Promise<VectorEnv> {
    const settings = checkSettings(options);
    const seed = seedBits(options.seed);
    return new VectorEnv(await openStepper(environment, settings), settings, seed);
  }

  /** Starts new episodes: everywhere, or in `mask`. Without a `seed`, each random series goes on. */
  async reset(options: { seed?: number | bigint; mask?: Mask } = {}): Promise<VectorResult> {
    const { seed, mask } = check.options('options', options, ['seed', 'mask']);
    const chosen = this.admitRestart('reset', mask);
    if (seed !== undefined) this.writeSeeds(seedBits(seed), chosen);
    const order = seed !== undefined || !this.hasStarted ? Order.reseed : Order.reset;
    await this.occupy('reset', this.stepper.run(order, chosen));
    this.inFlight.clear();
    this.hasStarted = true;
    return this.result;
  }

  /** `actions` is [env, agent, dimension]: an Int32Array for a discrete space, a Float32Array for a box. */
  async step(actions: Actions): Promise<VectorResult> {
    this.admitSettled('step');
    if (this.autoreset === 'disabled') this.refuseEnded('step', this.stepper.arrays.ended.indexOf(1));
    this.actions.writeAll(actions);
    await this.occupy('step', this.stepper.run(Order.step));
    return this.result;
  }

  /** Starts a step in the environments `ids`, by default all, and does not wait. `actions` has a row for each. */
  send(actions: Actions, ids?: ArrayLike<number>): void {
    if (this.pending !== 'recv' || this.isClosed) this.admitStarted('send');
    const envs = this.inFlight.add(ids);
    try {
      const { ended } = this.stepper.arrays;
      if (this.autoreset === 'disabled') this.refuseEnded('send', envs.find((env) => ended[env] === 1) ?? -1);
      this.actions.writeRows(actions, envs);
      this.stepper.send(envs);
    } catch (error) {
      this.inFlight.remove(envs);
      throw error;
    }
  }

  /** The first `count` of the sent steps to be done, by default all. Row r is of environment ids[r]. */
  async recv(count = this.inFlight.size): Promise<VectorResult & { ids: Int32Array }> {
    this.admitStarted('recv');
    if (this.inFlight.size === 0) throw misuse('recv', 'no environment is in flight: call send first');
    check.integer('count (of the environments in flight)', count, 1, this.inFlight.size);
    if (this.received?.ids.length !== count) {
      this.received = Object.freeze({ ids: new Int32Array(count), ...allocateResult(this.spec, count) });
    }
    const { received } = this;
    await this.occupy('recv', this.stepper.receive(received.ids));
    gather(this.result, received.ids, received);
    this.inFlight.remove(received.ids);
    return received;
  }

  /** A copy of a native environment's states, [env, dimension]. */
  getStates(): Float64Array {
    this.admitSettled('getStates');
    return this.native('getStates').getStates();
  }

  /** Like `reset`, but the episodes of a native environment start from `states`. */
  setStates(states: Float64Array, options: { mask?: Mask } = {}): VectorResult {
    const { mask } = check.options('options', options, ['mask']);
    const chosen = this.admitRestart('setStates', mask);
    this.native('setStates').setStates(states, chosen);
    this.inFlight.clear();
    this.hasStarted = true;
    return this.result;
  }

  /** A call that is still waiting fails with CLOSED. */
  async close(): Promise<void> {
    this.isClosed = true;
    await this.stepper.close();
  }

  private async occupy(call: Call, work: Promise<void> | void): Promise<void> {
    this.pending = call;
    try {
      await work;
      if (this.breather.isDue) await this.breather.breathe();
    } finally {
      this.pending = undefined;
    }
  }

  private admit(call: Call): void {
    if (this.isClosed) throw new CoppiceError('CLOSED', `${call}: this VectorEnv is closed`);
    if (this.stepper.failure) throw this.stepper.failure;
    if (this.pending) throw misuse(call, `the last ${this.pending} is not done: await it first`);
  }

  private admitStarted(call: Call): void {
    this.admit(call);
    if (!this.hasStarted) throw misuse(call, 'reset all the environments first');
  }

  private admitSettled(call: Call): void {
    this.admitStarted(call);
    const { size } = this.inFlight;
    if (size > 0) throw misuse(call, `${size} of the environments are in flight: recv them first`);
  }

  /** Returns the checked mask, or nothing if it is for all. */
  private admitRestart(call: Call, mask: Mask | undefined): Uint8Array | undefined {
    this.admit(call);
    const chosen = mask === undefined ? undefined : checkMask(mask, this.count);
    if (!chosen?.includes(0)) return undefined;
    this.admitSettled(call);
    return chosen;
  }

  private refuseEnded(call: Call, env: number): void {
    if (env >= 0)
      throw misuse(call, `environment ${env} has ended and autoreset is disabled: reset it first`);
  }

  private native(call: Call): NativeStepper {
    if (this.stepper instanceof NativeStepper) return this.stepper;
    throw misuse(call, "only a native environment's states can be read and set");
  }

  private writeSeeds(seed: bigint, mask?: Uint8Array): void {
    const { seeds } = this.stepper.arrays;
    for (let env = 0; env < this.count; env++) if (!mask || mask[env]) seeds[env] = seed + BigInt(env);
  }
}
