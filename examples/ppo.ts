// PPO on CartPole-v1, until the last 100 episodes have a mean return of 475: npx jiti examples/ppo.ts [SEED]
import { advantages, logitsLoss, objectives, sample, VectorEnv, valueLoss } from 'coppice';

const SEED = Number(process.argv[2] ?? 0);
const ENVS = 32;
const HORIZON = 64; // steps of each environment between updates
const BATCH = ENVS * HORIZON;
const MINIBATCH = 256;
const EPOCHS = 4;
const HIDDEN = 32;
const LEARNING_RATE = 3e-3;
const REWARD_SCALE = 0.05; // keeps the critic's targets small
const TARGET_RETURN = 475;
const MAX_UPDATES = 500;

// A seeded generator, for the first weights and the order of minibatches.
let randomState = SEED;
function random(): number {
  randomState = (Math.imul(randomState, 1664525) + 1013904223) >>> 0;
  return randomState / 2 ** 32;
}

/** y = W x + b, for rows of x, trained by Adam. */
class Linear {
  private readonly weights: Float64Array; // [output, input + 1], the bias last
  private readonly gradient: Float64Array;
  private readonly mean: Float64Array;
  private readonly square: Float64Array;
  private updates = 0;

  constructor(
    private readonly inputs: number,
    private readonly outputs: number,
    gain: number,
  ) {
    const zeros = () => new Float64Array(outputs * (inputs + 1));
    this.weights = zeros().map(() => (2 * random() - 1) * gain * Math.sqrt(3 / inputs));
    [this.gradient, this.mean, this.square] = [zeros(), zeros(), zeros()];
  }

  forward(x: Float32Array): Float32Array {
    const { inputs, outputs, weights } = this;
    const y = new Float32Array((x.length / inputs) * outputs);
    for (let row = 0; row < x.length / inputs; row++) {
      for (let out = 0, first = 0; out < outputs; out++, first += inputs + 1) {
        let sum = weights[first + inputs];
        for (let i = 0; i < inputs; i++) sum += weights[first + i] * x[row * inputs + i];
        y[row * outputs + out] = sum;
      }
    }
    return y;
  }

  /** Takes one step down the loss whose gradient at y is `gradY`, and returns its gradient at x. */
  learn(x: Float32Array, gradY: Float32Array): Float32Array {
    const { inputs, outputs, weights, gradient, mean, square } = this;
    const gradX = new Float32Array(x.length);
    gradient.fill(0);
    for (let row = 0; row < x.length / inputs; row++) {
      for (let out = 0, first = 0; out < outputs; out++, first += inputs + 1) {
        const slope = gradY[row * outputs + out];
        gradient[first + inputs] += slope;
        for (let i = 0; i < inputs; i++) {
          gradient[first + i] += slope * x[row * inputs + i];
          gradX[row * inputs + i] += slope * weights[first + i];
        }
      }
    }
    this.updates++;
    const rate = (LEARNING_RATE * Math.sqrt(1 - 0.999 ** this.updates)) / (1 - 0.9 ** this.updates);
    for (let i = 0; i < weights.length; i++) {
      mean[i] += 0.1 * (gradient[i] - mean[i]);
      square[i] += 0.001 * (gradient[i] ** 2 - square[i]);
      weights[i] -= (rate * mean[i]) / (Math.sqrt(square[i]) + 1e-8);
    }
    return gradX;
  }
}

/** One hidden layer of ReLUs. Its result can `learn` from the gradient of a loss at `output`. */
function network(inputs: number, outputs: number, gain: number) {
  const first = new Linear(inputs, HIDDEN, 1);
  const second = new Linear(HIDDEN, outputs, gain);
  return (x: Float32Array) => {
    const hidden = first.forward(x);
    for (let i = 0; i < hidden.length; i++) if (hidden[i] < 0) hidden[i] = 0;
    const learn = (gradOutput: Float32Array): void => {
      const gradHidden = second.learn(hidden, gradOutput);
      for (let i = 0; i < hidden.length; i++) if (hidden[i] === 0) gradHidden[i] = 0;
      first.learn(x, gradHidden);
    };
    return { output: second.forward(hidden), learn };
  };
}

const envs = await VectorEnv.create('CartPole-v1', { count: ENVS, seed: SEED, autoreset: 'same-step' });
const WIDTH = envs.spec.observationSize;
const CHOICES = 2;
const actor = network(WIDTH, CHOICES, 0.01);
const critic = network(WIDTH, 1, 1);
const rowOf = (rows: Float32Array, row: number) => rows.subarray(row * WIDTH, (row + 1) * WIDTH);

const { observations } = await envs.reset(); // Every step writes into this same array.
const runningReturns = new Float64Array(ENVS);
const episodeReturns: number[] = [];
let position = 0;

/** Runs the policy for HORIZON steps. The arrays are [env, time], so that an episode's steps are neighbours. */
async function collect() {
  const seen = new Float32Array(BATCH * WIDTH);
  const actions = new Int32Array(BATCH);
  const logprobs = new Float32Array(BATCH);
  const rewards = new Float32Array(BATCH);
  const valuesAfter = new Map<number, number>(); // by the last step of each stretch of an episode
  for (let time = 0; time < HORIZON; time++) {
    const logits = { data: actor(observations).output, rows: ENVS, cols: CHOICES };
    const drawn = sample(logits, { seed: SEED, position: position++ });
    for (let env = 0; env < ENVS; env++) seen.set(rowOf(observations, env), (env * HORIZON + time) * WIDTH);
    const step = await envs.step(drawn.tokens);
    for (let env = 0; env < ENVS; env++) {
      const at = env * HORIZON + time;
      actions[at] = drawn.tokens[env];
      logprobs[at] = drawn.logprobs[env];
      rewards[at] = REWARD_SCALE * step.rewards[env];
      runningReturns[env] += step.rewards[env];
      // Only a terminated episode has no future. One cut by the time limit or the horizon is bootstrapped.
      if (step.terminated[env]) valuesAfter.set(at, 0);
      else if (step.truncated[env]) valuesAfter.set(at, critic(rowOf(step.finalObservations, env)).output[0]);
      else if (time === HORIZON - 1) valuesAfter.set(at, critic(rowOf(observations, env)).output[0]);
      if (step.terminated[env] || step.truncated[env]) {
        episodeReturns.push(runningReturns[env]);
        runningReturns[env] = 0;
      }
    }
  }
  const cuts = [...valuesAfter].sort(([a], [b]) => a - b);
  const estimates = advantages.gae(
    {
      offsets: Int32Array.of(0, ...cuts.map(([last]) => last + 1)),
      bootstrap: Float32Array.from(cuts, ([, value]) => value),
      values: critic(seen).output,
      rewards,
    },
    { gamma: 0.99, lambda: 0.95 },
  );
  return { seen, actions, logprobs, ...estimates };
}

const objective = objectives.ppo({ clipLow: 0.2, clipHigh: 0.2 });
const offsets = Int32Array.of(0, MINIBATCH); // The losses average over steps, so one sequence will do.

function train(batch: Awaited<ReturnType<typeof collect>>): void {
  const order = new Int32Array(BATCH).map((_, i) => i);
  for (let epoch = 0; epoch < EPOCHS; epoch++) {
    for (let i = BATCH - 1; i > 0; i--) {
      const other = Math.floor(random() * (i + 1));
      [order[i], order[other]] = [order[other], order[i]];
    }
    for (let start = 0; start < BATCH; start += MINIBATCH) {
      const chosen = order.subarray(start, start + MINIBATCH);
      const pick = (values: Float32Array) => new Float32Array(MINIBATCH).map((_, row) => values[chosen[row]]);
      const seen = new Float32Array(MINIBATCH * WIDTH).map(
        (_, i) => batch.seen[chosen[Math.floor(i / WIDTH)] * WIDTH + (i % WIDTH)],
      );

      const policy = actor(seen);
      const { gradLogits } = logitsLoss(
        { data: policy.output, rows: MINIBATCH, cols: CHOICES },
        chosen.map((at) => batch.actions[at]),
        { offsets, oldLogprobs: pick(batch.logprobs), advantages: pick(batch.advantages) },
        objective,
      );
      policy.learn(gradLogits as Float32Array);

      const value = critic(seen);
      value.learn(valueLoss({ offsets, values: value.output, returns: pick(batch.returns) }).gradValues);
    }
  }
}

const started = performance.now();
let isSolved = false;
for (let update = 1; update <= MAX_UPDATES && !isSolved; update++) {
  train(await collect());
  const recent = episodeReturns.slice(-100);
  const meanReturn = recent.reduce((sum, value) => sum + value, 0) / recent.length;
  isSolved = recent.length === 100 && meanReturn >= TARGET_RETURN;
  if (update % 10 === 0 || isSolved) {
    const seconds = (performance.now() - started) / 1000;
    console.log(`${update * BATCH} steps, ${seconds.toFixed(1)} s: mean return ${meanReturn.toFixed(1)}`);
  }
}
await envs.close();
if (!isSolved) process.exitCode = 1;
