// The options of the built-in environments, and the rules that join them.
import { CoppiceError, invalid, messageOf } from '../core/errors.js';
import type { Policy } from '../core/policy.js';
import * as s from '../core/schema.js';
import type { DeviceOption } from '../kernels/device.js';
import type { Row } from '../text/record.js';
import { TIMEOUT_MS, type ToolCall } from './define.js';

export const MIB = 2 ** 20;
const DAY_MS = 86_400_000;

const isText = (value: unknown): value is string => typeof value === 'string';
const isFunction = (value: unknown) => typeof value === 'function';
const isNames = (value: unknown) => [value].flat().length > 0 && [value].flat().every(isText);

const someText = s.custom<string>('some text', (value) => isText(value) && value.trim() !== '');
const file = s.custom<string>('the path of a file', (value) => isText(value) && value !== '');
const command = s.custom<string>(
  'a path or the name of a command',
  (value) => isText(value) && /^[^\0]+$/.test(value),
);
const language = s.oneOf(['python', 'javascript']);
const pattern = s.custom<string>(
  'the source of a regular expression, as a string',
  (value) => isText(value) && value !== '',
);
// With g or y, a match would depend on the one before.
const flags = s.custom<string>(
  "some of the letters 'imsu', each once",
  (value) => isText(value) && /^(?!.*(.).*\1)[imsu]*$/.test(value),
);

const conflict = (message: string) => new CoppiceError('INVALID_ARGUMENT', message);

export const MATH = {
  /** Load the LaTeX parser at set-up, outside any deadline. Default false: the first formula loads it. */
  preload: s.optional(s.boolean, false),
};

export const TEXT_MATCH = {
  /** Grade only what the last <answer> tag holds. Default false. */
  answerTag: s.optional(s.boolean),
  /** Grade only the last match of this regular expression, or its first group if it has one. */
  pattern: s.optional(pattern),
  /** Of `pattern`: some of 'imsu'. */
  flags: s.optional(flags),
};

export function checkTextMatch({ answerTag, pattern, flags }: s.OutputOf<typeof TEXT_MATCH>): void {
  if (pattern !== undefined && answerTag) throw conflict('expected answerTag or pattern, got both');
  if (pattern !== undefined) compilePattern(pattern, flags);
  else if (flags !== undefined) throw invalid('flags', 'none without a pattern', flags);
}

export const FORMAT = {
  /** The source of a regular expression. It may match anywhere, unless it has ^ and $. */
  pattern,
  /** Some of 'imsu'. Default 's', so that a dot matches a line break. */
  flags: s.optional(flags, 's'),
};

/** Options are JSON data, so a regular expression comes as its source and flags. */
export function compilePattern(source: string, letters?: string): RegExp {
  s.parse('pattern', pattern, source);
  try {
    return new RegExp(source, letters);
  } catch (error) {
    throw invalid('pattern', `a regular expression (${messageOf(error)})`, source);
  }
}

export const MULTIPLE_CHOICE = {
  /** The column that lists the options. Default: `choices`, `options` or `endings`, else a column for each. */
  choicesColumn: s.optional(s.string),
  /** The index of the first option, where the answer is an index. Default 0, and 1 beside `option1`. */
  indexBase: s.optional(s.integer(0, 1)),
};

export type Scale = readonly [lowest: number, highest: number];

const scale = s.custom<Scale>(
  'the lowest and the highest score, as in [1, 5]',
  (ends) => Array.isArray(ends) && ends.length === 2 && ends.every(Number.isFinite) && ends[0] < ends[1],
);

export const JUDGE = {
  /** The judge. It stays yours to close. */
  policy: s.optional(s.custom<Policy>('a Policy', s.isObject)),
  /** Or a hub id or a folder, which is loaded at set-up and closed at the end. */
  model: s.optional(someText),
  /** Of `model`: a branch, tag or commit. */
  revision: s.optional(someText),
  /** What to decide. Default: whether the response is correct. */
  rubric: s.optional(someText),
  /** The whole question, with {{completion}} and any of {{prompt}}, {{reasoning}}, {{answer}}, {{rubric}} and {{task.COLUMN}}. */
  template: s.optional(someText),
  /** Default 'generate', which reads the judge's reply. 'probability' is that of Yes against No. */
  method: s.optional(s.oneOf(['generate', 'probability']), 'generate'),
  /** Ask in a user message, not as raw text. Default true, unless `model` has no chat template. */
  chat: s.optional(s.boolean),
  /** Default 600,000, since calls wait for the model together. */
  timeoutMs: s.optional(TIMEOUT_MS, 600_000),
  /** Ask for a score in this range, not for yes or no. The reward is scaled to run from 0 to 1. */
  scale: s.optional(scale),
  /** Default 512. */
  maxTokens: s.optional(s.count),
  /** Default 0. */
  temperature: s.optional(s.nonNegative),
  /** Default 0. */
  seed: s.optional(s.integer(0)),
};

export const PLACEHOLDER = /\{\{\s*([^{}]*?)\s*\}\}/g;
const PLACEHOLDERS = ['prompt', 'completion', 'reasoning', 'answer', 'rubric'];

export function listPlaceholders(template = ''): string[] {
  return Array.from(template.matchAll(PLACEHOLDER), ([, name]) => name);
}

export function checkJudge(options: s.OutputOf<typeof JUDGE>): void {
  const { policy, model, revision, rubric, template, method } = options;
  if (!policy === !model)
    throw conflict(`judge: expected a policy or a model, got ${model ? 'both' : 'neither'}`);
  const needed = method === 'generate' ? 'generate' : 'score';
  if (policy && !isFunction(policy[needed]))
    throw invalid('policy', `a Policy with a ${needed} method`, policy);
  if (revision && !model) throw invalid('revision', 'none without a model', revision);
  const unused = (['scale', 'maxTokens', 'temperature', 'seed'] as const).find(
    (name) => options[name] !== undefined,
  );
  if (unused && method === 'probability')
    throw invalid(unused, "none with the method 'probability'", options[unused]);
  if (!template) return;

  const names = listPlaceholders(template);
  const unknown = names.find((name) => !PLACEHOLDERS.includes(name) && !/^task\../.test(name));
  if (unknown !== undefined)
    throw invalid('template', `placeholders among ${PLACEHOLDERS.join(', ')} and task.COLUMN`, unknown);
  if (!names.includes('completion')) throw invalid('template', 'text with {{completion}} in it', template);
  if (names.includes('rubric') !== Boolean(rubric)) {
    const got = rubric ? 'a rubric without it' : 'no rubric';
    throw conflict(`template: expected {{rubric}} and a rubric together, got ${got}`);
  }
}

export const REWARD_MODEL = {
  /** A hub id or a folder. */
  model: s.string,
  /** A branch, tag or commit. */
  revision: s.nullish(s.string),
  /** Its name or index. Needed when the model has several. */
  label: s.nullish(s.union([s.string, s.integer(0)], "a label's name or index")),
  /** Default 'logit'. 'probability' is the sigmoid of a single logit, and the softmax of several. */
  output: s.optional(s.oneOf(['logit', 'probability']), 'logit'),
  /** Show it a conversation, not the prompt and the completion joined. Default: if it has a chat template. */
  chat: s.optional(s.boolean),
  /** As for `Engine.load`. */
  device: s.optional(s.custom<DeviceOption>("a device, such as 'cpu'", isText)),
  cacheBytes: s.optional(s.number(1, Number.MAX_SAFE_INTEGER)),
  /** Default 600,000, since calls wait for the model together. */
  timeoutMs: s.optional(TIMEOUT_MS, 600_000),
};

export const SANDBOX = {
  /** By the clock, from the program's first line. Default 30,000. */
  timeLimitMs: s.optional(s.integer(1, DAY_MS), 30_000),
  /** Default 256 MiB for JavaScript, and 2 GiB for Python. */
  memoryBytes: s.optional(s.integer(32 * MIB)),
  /** Of stdout and stderr together. Default 16 MiB. */
  outputBytes: s.optional(s.integer(1, 256 * MIB), 16 * MIB),
  /** Python only: the size of /tmp. Default 64 MiB. */
  scratchBytes: s.optional(s.count, 64 * MIB),
  /** Python only: processes and threads at once. Default 16. */
  maxProcesses: s.optional(s.integer(1, 4096), 16),
  /** The interpreter, as a path or a command. Default: the system's python3. */
  python: s.optional(command),
};

export const CODE = {
  /** Of every row. Default: the row's `language`, else 'python'. */
  language: s.optional(language),
  /** 'all' gives 1 when every test passes, and 'fraction' the share that does. Default 'all'. */
  scoring: s.optional(s.oneOf(['all', 'fraction']), 'all'),
  /** For each test, while `timeLimitMs` is for all of them together. Default: no limit of its own. */
  testTimeLimitMs: s.optional(s.count),
  ...SANDBOX,
};

export const PYTHON = {
  /** The reward file. */
  path: file,
  /** Default: `compute_score`, else the list `reward_funcs`, else the public functions with a known signature. */
  function: s.optional(s.custom<string | readonly string[]>('a name or a list of names', isNames)),
  /** The interpreter. Default: $COPPICE_PYTHON, else python3. */
  python: s.optional(command),
  /** Further keyword arguments for each function, like verl's `reward_kwargs`. */
  kwargs: s.optional(s.object, {}),
  /** Factors by function name. Default: the file's `reward_weights`, else 1. */
  weights: s.optional(s.record(s.number())),
  /** Default 60,000. */
  timeoutMs: s.optional(TIMEOUT_MS),
};

export const COUNTDOWN = {
  /** Whether every number must be used. Default true. None may be used twice. */
  useAll: s.optional(s.boolean, true),
};

export const CALCULATOR = {
  /** Put before a prompt that has no system message. The default asks for the answer in \boxed{}. */
  system: s.optional(s.string),
  /** Default 8. */
  maxTurns: s.optional(s.count, 8),
};

export const INTERPRETER = {
  /** Default 'python'. */
  language: s.optional(language, 'python'),
  /** Of one turn. They run one after another. Default 4. */
  maxCalls: s.optional(s.count, 4),
  /** Longer results lose their middle. Default 4,000. */
  maxResultChars: s.optional(s.count),
  ...CALCULATOR,
  ...SANDBOX,
};

export const SEARCH = {
  /** The path of a file of JSON Lines or plain text. */
  corpus: file,
  /** Default: JSON Lines by the file's name or first line, else paragraphs if a blank line parts any, else lines. */
  format: s.optional(s.oneOf(['jsonl', 'paragraphs', 'lines'])),
  /** Default: the first of text, contents, content, body and passage. */
  textField: s.optional(s.string),
  /** A longer document is cut into passages between words. Default 1,000. */
  maxPassageChars: s.optional(s.integer(20)),
  /** For each query. Default 3. */
  passages: s.optional(s.count, 3),
  /** Default true: only the last <answer> tag is graded. False grades the whole turn. */
  answerTag: s.nullish(s.boolean, true),
  /** Put before a prompt that has no system message. */
  system: s.optional(s.string),
  /** Default 4. */
  maxTurns: s.optional(s.count, 4),
};

export const GRID_WORLD = {
  /** 'progress', the default, pays each move the share of the way that it gains or loses. 'goal' pays on arrival. */
  rewards: s.optional(s.oneOf(['progress', 'goal']), 'progress'),
  /** Taken off for a turn that names no move or a blocked one. Default 0.1. */
  penalty: s.optional(s.nonNegative, 0.1),
  /** Turns beyond those of the shortest way, after which the episode is cut short. Default 8. */
  spareTurns: s.optional(s.integer(0), 8),
};

/** Gives an action, or what to tell the policy since it wrote none. */
export type ActionReader = (turn: {
  text: string;
  startsInReasoning?: boolean;
  toolCalls: ToolCall[];
  task: Row;
}) => Row | string;

const address = s.custom<string>(
  "the server's address, starting with http://, https://, ws:// or wss://",
  (url) => isText(url) && /^(http|ws)s?:\/\//i.test(url) && URL.canParse(url),
);
const resetArguments = s.union(
  [s.object, s.callback<(input: { task: Row; seed: number }) => Row>()],
  'an object or a function',
);
const actionForm = s.union(
  [s.oneOf(['text', 'json', 'tool', 'mcp']), s.callback<ActionReader>()],
  "one of 'text', 'json', 'tool', 'mcp', or a function",
);
const observationForm = s.custom<string | readonly string[] | ((observation: Row) => string)>(
  "a field's name, a list of them or a function",
  (value) => isFunction(value) || isNames(value),
);

export const OPEN_ENV = {
  /** Such as http://127.0.0.1:8000. */
  url: address,
  /** The environment variable that holds a bearer token. */
  tokenVariable: s.optional(s.string),
  /** Episodes at once: at most the server's `max_concurrent_envs`. Default 1, as is the server's. */
  connections: s.optional(s.count, 1),
  /** How long to wait for room on a full server. Default 60,000. */
  capacityWaitMs: s.optional(s.nonNegative, 60_000),
  /** Arguments of each reset, beside `seed`, which they may replace. */
  reset: s.optional(resetArguments),
  /** Fields of the row to add to those arguments. */
  resetFields: s.optional(s.list(s.string, 'a list of names')),
  /** How the policy gives an action. Default: chosen from the server's schema. */
  action: s.optional(actionForm),
  /** The field of the action that takes the policy's text. Implies `action: 'text'`. */
  field: s.optional(s.string),
  /** The fields of an observation to show, or a function that makes the text. Default: all but `metadata`. */
  observation: s.optional(observationForm),
  /** Put before the first observation. Default: for 'json', a request for an action with its schema. */
  instructions: s.optional(s.string),
  /** Taken off for each action that is unreadable or rejected. Default 0. */
  penalty: s.optional(s.nonNegative, 0),
  /** Take an exception in the server's `step` for a rejected action. Default false: the episode has an error. */
  tolerateStepErrors: s.optional(s.boolean, false),
  maxTurns: s.optional(s.count),
  timeoutMs: s.optional(TIMEOUT_MS),
};

export type OpenEnvSettings = s.OutputOf<typeof OPEN_ENV>;

export function checkOpenEnv({ url, field, action = 'text' }: OpenEnvSettings): void {
  const { username, password, search } = new URL(url);
  // A run's manifest records the options, so they must hold no secret. Nor may this message.
  if (username || password || search) {
    throw conflict('url: expected no user, password or query; for a bearer token, use tokenVariable');
  }
  if (field !== undefined && action !== 'text') throw invalid('action', "'text', since field is set", action);
}
