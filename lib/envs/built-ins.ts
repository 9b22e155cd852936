// The table of built-in environments.
import * as s from '../core/schema.js';
import { sameName } from '../text/names.js';
import type { BuiltIn } from './built-in.js';
import * as options from './options.js';

/** For a sandbox to start, so that a loop meets its time limit, which scores 0, before the call's deadline. */
const SANDBOX_MARGIN_MS = 60_000;

const define = <F extends s.Fields, Made>(builtIn: BuiltIn<F, Made>) => builtIn;
const REWARD = ['reward'] as const;
const AGENT = ['reset', 'step', 'reward'] as const;
const MODEL = ['reward', 'describe', 'tearDown'] as const;

export const math = define({
  name: 'math',
  version: 4,
  options: options.MATH,
  operational: ['preload'],
  isPure: true,
  methods: REWARD,
  load: async () => (await import('./rewards/math/reward.js')).math,
});

export const exactMatch = define({
  name: 'exact-match',
  version: 2,
  options: options.TEXT_MATCH,
  check: options.checkTextMatch,
  isPure: true,
  methods: REWARD,
  load: async () => (await import('./rewards/text.js')).exactMatch,
});

export const tokenF1 = define({
  ...exactMatch,
  name: 'token-f1',
  version: 2,
  load: async () => (await import('./rewards/text.js')).tokenF1,
});

export const format = define({
  name: 'format',
  version: 2,
  options: options.FORMAT,
  check: ({ pattern, flags }) => options.compilePattern(pattern, flags),
  isPure: true,
  methods: REWARD,
  load: async () => (await import('./rewards/text.js')).format,
});

export const multipleChoice = define({
  name: 'multiple-choice',
  version: 2,
  options: options.MULTIPLE_CHOICE,
  isPure: true,
  methods: REWARD,
  load: async () => (await import('./rewards/choice/reward.js')).multipleChoice,
});

export const judge = define({
  name: 'judge',
  version: 2,
  options: options.JUDGE,
  check: options.checkJudge,
  operational: ['model', 'revision', 'timeoutMs'],
  folder: 'model',
  methods: MODEL,
  settings: ({ timeoutMs }) => ({ mainThread: true, timeoutMs }),
  load: async () => (await import('./rewards/judge.js')).judge,
});

export const rewardModel = define({
  name: 'reward-model',
  version: 2,
  options: options.REWARD_MODEL,
  operational: ['model', 'revision', 'device', 'cacheBytes', 'timeoutMs'],
  folder: 'model',
  methods: MODEL,
  settings: ({ timeoutMs }) => ({ mainThread: true, timeoutMs }),
  load: async () => (await import('./rewards/reward-model.js')).rewardModel,
});

export const code = define({
  name: 'code',
  version: 2,
  options: options.CODE,
  operational: ['python'],
  methods: REWARD,
  settings: ({ timeLimitMs }) => ({ timeoutMs: timeLimitMs + 2 * SANDBOX_MARGIN_MS }),
  load: async () => (await import('./rewards/code/reward.js')).code,
});

export const python = define({
  name: 'python',
  version: 2,
  options: options.PYTHON,
  operational: ['python', 'timeoutMs'],
  file: 'path',
  methods: ['reward', 'rewardGroup', 'describe', 'tearDown'],
  // The implementation adds to the weights, since only a result tells which parts there are.
  settings: ({ weights, timeoutMs }) => ({ weights: Object.assign(Object.create(null), weights), timeoutMs }),
  load: async () => (await import('./rewards/python/reward.js')).python,
});

export const countdown = define({
  name: 'countdown',
  version: 2,
  options: options.COUNTDOWN,
  methods: REWARD,
  load: async () => (await import('./agents/countdown.js')).countdown,
});

export const calculator = define({
  name: 'calculator',
  version: 2,
  scoredBy: math,
  options: options.CALCULATOR,
  methods: AGENT,
  settings: ({ maxTurns }) => ({ maxTurns }),
  load: async () => (await import('./agents/calculator.js')).calculator,
});

export const interpreter = define({
  name: 'interpreter',
  version: 1,
  scoredBy: math,
  options: options.INTERPRETER,
  operational: ['python'],
  methods: AGENT,
  settings: ({ maxTurns, maxCalls, timeLimitMs }) => ({
    maxTurns,
    callsPerWorker: 1,
    timeoutMs: Math.min(maxCalls * (timeLimitMs + SANDBOX_MARGIN_MS), s.INT32_MAX),
  }),
  load: async () => (await import('./agents/interpreter.js')).interpreter,
});

export const search = define({
  name: 'search',
  version: 2,
  scoredBy: exactMatch,
  options: options.SEARCH,
  file: 'corpus',
  methods: AGENT,
  settings: ({ maxTurns }) => ({ maxTurns }),
  load: async () => (await import('./agents/search.js')).search,
});

export const gridWorld = define({
  name: 'grid-world',
  version: 2,
  options: options.GRID_WORLD,
  methods: ['reset', 'step'],
  settings: () => ({ maxTurns: s.INT32_MAX }), // each maze sets its own
  load: async () => (await import('./agents/grid-world.js')).gridWorld,
});

export const openEnv = define({
  name: 'open-env',
  version: 2,
  options: options.OPEN_ENV,
  check: options.checkOpenEnv,
  operational: ['url', 'tokenVariable', 'connections', 'capacityWaitMs', 'timeoutMs'],
  methods: ['reset', 'step', 'release', 'tearDown'],
  settings: ({ connections, maxTurns, timeoutMs }) => ({
    mainThread: true,
    maxEpisodes: connections,
    maxTurns,
    timeoutMs,
  }),
  load: async () => (await import('./agents/open-env/environment.js')).openEnv,
});

const ALL: BuiltIn[] = [
  ...[math, exactMatch, tokenF1, format, multipleChoice, judge, rewardModel, code, python],
  ...[countdown, calculator, interpreter, search, gridWorld, openEnv],
];

/** 'token-f1' and 'tokenF1' are the same. */
export function builtInNamed(name: string): BuiltIn | undefined {
  return ALL.find((builtIn) => sameName(builtIn.name, name));
}

export function builtInNames(): string[] {
  return ALL.map(({ name }) => name).sort();
}
