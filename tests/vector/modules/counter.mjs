// Observes its number of steps, is rewarded with its action, and ends at 3.
// `config.fault` strikes environment 3 at its second step. Environment 0 waits while config.gate[0] is 0.
const FAULTS = {
  throw() {
    throw new RangeError('the pole broke');
  },
  hang() {
    for (;;);
  },
  exit: () => process.exit(7),
  timer() {
    setTimeout(() => {
      throw new Error('a stray timer');
    });
    return { reward: 0 };
  },
  nanReward: () => ({ reward: Number.NaN }),
  twoRewards: () => ({ reward: [1, 2] }),
  numericFlag: () => ({ reward: 0, terminated: 1 }),
  done: () => ({ reward: 0, done: true }),
  nothing() {},
  promise: async () => ({ reward: 0 }),
  nanObservation(observation) {
    observation[0] = Number.NaN;
    return { reward: 0 };
  },
};

export default {
  observationSpace: { type: 'discrete', n: 4 },
  actionSpace: { type: 'discrete', n: 10 },
  reset({ index, config }) {
    if (config?.fault === 'reset' && index === 3) throw new Error('no board');
    return { steps: 0 };
  },
  step({ index, config, state, action, observation }) {
    if (config?.gate && index === 0) Atomics.wait(config.gate, 0, 0);
    if (config?.says) console.log(`step ${state.steps}`);
    observation[0] = ++state.steps;
    if (config?.fault === 'misspelt') return { reward: 0, terminal: false };
    if (config?.fault && index === 3 && state.steps === 2) return FAULTS[config.fault](observation);
    return { reward: action[0], terminated: state.steps === 3 };
  },
};
