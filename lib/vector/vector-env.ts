import { existsSync } from 'node:fs';
import { resolve } from 'node:path';
import { fileURLToPath } from 'node:url';
import { CoppiceError, invalid } from '../core/errors.js';
import * as s from '../core/schema.js';
import { MODULE_PATH } from '../envs/runtime/modules.js';
import { seedBits } from '../kernels/sampling-options.js';
import { type Actions, allocateResult, gather, type VectorResult } from './arrays.js';
import type { VectorSpec } from './define.js';
import { ActionWriter, checkMask, InFlight, type Mask } from './inputs.js';
import { NATIVE_TASKS, NativeStepper } from './native-stepper.js';
import {
  type Autoreset,
  EventLoopYielder,
  Order,
  type Stepper,
  VECTOR_FIELDS,
  type VectorEnvOptions,
  type VectorSettings,
} from './stepper.js';

type Call = 'reset' | 'step' | 'send' | 'recv' | 'getStates' | 'setStates';

const RESET_OPTIONS = s.options(s.unchecked('seed', 'mask'));
const SET_STATES_OPTIONS = s.options(s.unchecked('mask'));

const misuse = (call: Call, reason: string) => new CoppiceError('INVALID_ARGUMENT', `${call}: ${reason}`);

/** Many copies of one environment, stepped together. The next call overwrites the arrays that a call returns. */
export class VectorEnv {
  readonly count: number;
  readonly autoreset: Autoreset;
  readonly spec: Readonly<VectorSpec>;
  readonly #stepper: Stepper;
  readonly #result: VectorResult;
  readonly #actions: ActionWriter;
  readonly #inFlight: InFlight;
  readonly #yielder = new EventLoopYielder();
  #received: (VectorResult & { ids: Int32Array }) | undefined;
  #pending: Call | undefined;
  #hasStarted = false;
  #isClosed = false;

  private constructor(stepper: Stepper, { count, autoreset }: VectorSettings, seed: bigint) {
    this.#stepper = stepper;
    this.count = count;
    this.autoreset = autoreset;
    this.spec = stepper.spec;
    const { observations, rewards, terminated, truncated, finalObservations } = stepper.arrays;
    this.#result = Object.freeze({ observations, rewards, terminated, truncated, finalObservations });
    this.#actions = new ActionWriter(stepper.spec, stepper.arrays.actions);
    this.#inFlight = new InFlight(count);
    this.#writeSeeds(seed);
  }

  /** `environment` is a native one's name, or the path of a module that exports `defineVectorEnvironment`. */
  static async create(environment: string | URL, options: VectorEnvOptions = {}): Promise<VectorEnv> {
    const settings = s.parse('options', s.options(VECTOR_FIELDS), options);
    const seed = seedBits(options.seed);
    return new VectorEnv(await openStepper(environment, settings), settings, seed);
  }

  /** Starts new episodes: everywhere, or in `mask`. Without a `seed`, each random series goes on. */
  async reset(options: { seed?: number | bigint; mask?: Mask } = {}): Promise<VectorResult> {
    const { seed, mask } = s.parse('options', RESET_OPTIONS, options);
    const chosen = this.#checkRestart('reset', mask);
    if (seed !== undefined) this.#writeSeeds(seedBits(seed), chosen);
    const order = seed !== undefined || !this.#hasStarted ? Order.reseed : Order.reset;
    await this.#waitFor('reset', this.#stepper.run(order, chosen));
    this.#inFlight.clear();
    this.#hasStarted = true;
    return this.#result;
  }

  /** `actions` is [env, agent, dimension]: an Int32Array for a discrete space, a Float32Array for a box. */
  async step(actions: Actions): Promise<VectorResult> {
    this.#checkNoneInFlight('step');
    if (this.autoreset === 'disabled') this.#refuseEnded('step', this.#stepper.arrays.ended.indexOf(1));
    this.#actions.writeAll(actions);
    await this.#waitFor('step', this.#stepper.run(Order.step));
    return this.#result;
  }

  /** Starts a step in the environments `ids`, by default all, and does not wait. `actions` has a row for each. */
  send(actions: Actions, ids?: ArrayLike<number>): void {
    if (this.#pending !== 'recv' || this.#isClosed) this.#checkStarted('send');
    const envs = this.#inFlight.add(ids);
    try {
      const { ended } = this.#stepper.arrays;
      if (this.autoreset === 'disabled')
        this.#refuseEnded('send', envs.find((env) => ended[env] === 1) ?? -1);
      this.#actions.writeRows(actions, envs);
      this.#stepper.send(envs);
    } catch (error) {
      this.#inFlight.remove(envs);
      throw error;
    }
  }

  /** The first `count` of the sent steps to be done, by default all. Row r is of environment ids[r]. */
  async recv(count = this.#inFlight.size): Promise<VectorResult & { ids: Int32Array }> {
    this.#checkStarted('recv');
    const { size } = this.#inFlight;
    if (size === 0) throw misuse('recv', 'no environment is in flight: call send first');
    if (!Number.isInteger(count) || count < 1 || count > size)
      throw invalid('count (of the environments in flight)', `an integer from 1 to ${size}`, count);
    if (this.#received?.ids.length !== count) {
      this.#received = Object.freeze({ ids: new Int32Array(count), ...allocateResult(this.spec, count) });
    }
    const received = this.#received;
    await this.#waitFor('recv', this.#stepper.receive(received.ids));
    gather(this.#result, received.ids, received);
    this.#inFlight.remove(received.ids);
    return received;
  }

  /** A copy of a native environment's states, [env, dimension]. */
  getStates(): Float64Array {
    this.#checkNoneInFlight('getStates');
    return this.#native('getStates').getStates();
  }

  /** Like `reset`, but the episodes of a native environment start from `states`. */
  setStates(states: Float64Array, options: { mask?: Mask } = {}): VectorResult {
    const { mask } = s.parse('options', SET_STATES_OPTIONS, options);
    const chosen = this.#checkRestart('setStates', mask);
    this.#native('setStates').setStates(states, chosen);
    this.#inFlight.clear();
    this.#hasStarted = true;
    return this.#result;
  }

  /** A call that is still waiting fails with CLOSED. */
  async close(): Promise<void> {
    this.#isClosed = true;
    await this.#stepper.close();
  }

  async #waitFor(call: Call, work: Promise<void> | void): Promise<void> {
    this.#pending = call;
    try {
      await work;
      if (this.#yielder.isDue) await this.#yielder.yield();
    } finally {
      this.#pending = undefined;
    }
  }

  #checkIdle(call: Call): void {
    if (this.#isClosed) throw new CoppiceError('CLOSED', `${call}: this VectorEnv is closed`);
    if (this.#stepper.failure) throw this.#stepper.failure;
    if (this.#pending) throw misuse(call, `the last ${this.#pending} is not done: await it first`);
  }

  #checkStarted(call: Call): void {
    this.#checkIdle(call);
    if (!this.#hasStarted) throw misuse(call, 'reset all the environments first');
  }

  #checkNoneInFlight(call: Call): void {
    this.#checkStarted(call);
    const { size } = this.#inFlight;
    if (size > 0) throw misuse(call, `${size} of the environments are in flight: recv them first`);
  }

  /** Returns the checked mask, or nothing if it is for all. */
  #checkRestart(call: Call, mask: unknown): Uint8Array | undefined {
    this.#checkIdle(call);
    const chosen = mask === undefined ? undefined : checkMask(mask, this.count);
    if (!chosen?.includes(0)) return undefined;
    this.#checkNoneInFlight(call);
    return chosen;
  }

  #refuseEnded(call: Call, env: number): void {
    if (env >= 0)
      throw misuse(call, `environment ${env} has ended and autoreset is disabled: reset it first`);
  }

  #native(call: Call): NativeStepper {
    if (this.#stepper instanceof NativeStepper) return this.#stepper;
    throw misuse(call, "only a native environment's states can be read and set");
  }

  #writeSeeds(seed: bigint, mask?: Uint8Array): void {
    const { seeds } = this.#stepper.arrays;
    for (let env = 0; env < this.count; env++) if (!mask || mask[env]) seeds[env] = seed + BigInt(env);
  }
}

/** For a native environment's name, or a module's path or file URL. */
async function openStepper(environment: string | URL, settings: VectorSettings): Promise<Stepper> {
  const name =
    environment instanceof URL && environment.protocol === 'file:' ? fileURLToPath(environment) : environment;
  if (typeof name === 'string' && Object.hasOwn(NATIVE_TASKS, name)) {
    if (settings.config !== undefined) throw invalid('config', `none for ${name}`, settings.config);
    return new NativeStepper(name, settings);
  }
  if (typeof name !== 'string' || !MODULE_PATH.test(name)) {
    const expected = `one of ${Object.keys(NATIVE_TASKS).join(', ')}, or the path of a .ts or .js module`;
    throw invalid('environment', expected, name, 'INVALID_ENVIRONMENT');
  }
  const path = resolve(name);
  if (!existsSync(path))
    throw new CoppiceError('INVALID_ENVIRONMENT', `environment: there is no file ${path}`);
  const { PoolStepper } = await import('./pool/pool-stepper.js');
  return PoolStepper.create(path, settings);
}
