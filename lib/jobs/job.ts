// The order of every job: environments, the folder's lock, the input, the resume check, the models, the work.
// Whatever is cheap to check is checked before a model loads.
import type { SamplingOptions } from '../core/policy.js';
import * as s from '../core/schema.js';
import { NUMERICS } from '../engine/numerics.js';
import { type Context, createContext, type Observer } from './context.js';
import { type EnvironmentOptions, type JobEnvironments, openJobEnvironments } from './environments.js';
import { type Input, type InputOptions, type InputRules, openInput } from './input.js';
import type { ModelOptions } from './model-options.js';
import { type Models, openModels } from './models.js';
import { checkResumable, type Request } from './resume.js';

/** `groups` has a job's options under the headings of its help. */
export function parseOptions<G extends Record<string, s.Fields>>(
  groups: G,
  given: unknown,
): s.OutputOfGroups<G> {
  return s.parse('options', s.options(Object.assign({}, ...Object.values(groups))), given) as never;
}

export type JobOptions = InputOptions & EnvironmentOptions & ModelOptions & { out: string };
export type JobStatus = 'finished' | 'already-finished' | 'interrupted';

export interface JobContext<Stored, Progress> extends Context<Progress>, JobEnvironments, Input {
  /** The record of the folder, if this invocation resumes it. */
  stored: Stored | undefined;
}

/** How a job opens its folder, its input and its environments. */
export interface JobRules<Stored> extends InputRules {
  /** Locks the folder. The function that it gives unlocks it. */
  claim(): Promise<() => Promise<void>>;
  readRecord(folder: string): Promise<Stored | undefined>;
  /** Whether quick rewards go to their threads many at a time. */
  batchesRewards?: boolean;
}

export async function runJob<Stored, Progress, Result>(
  options: JobOptions,
  observer: Partial<Observer<Progress>>,
  rules: JobRules<Stored>,
  work: (context: JobContext<Stored, Progress>) => Promise<Result>,
): Promise<Result> {
  const context = createContext(observer);
  try {
    const environments = await openJobEnvironments(options, context, rules.batchesRewards);
    context.own({ close: await rules.claim() });
    const stored = await rules.readRecord(options.out);
    const input = await openInput(options, context, rules);
    return await work({ ...context, ...environments, ...input, stored });
  } finally {
    await context.close();
  }
}

/** Adds the models' sources to `request`, which must suit the folder both before they load and after. */
export async function openCheckedModels(
  request: Request,
  options: JobOptions,
  sampling: SamplingOptions | undefined,
  context: JobContext<Request, never>,
): Promise<Models> {
  if (context.stored) checkResumable(options.out, context.stored, request);
  const models = await openModels(options, sampling, context);
  request.sources = { ...models.sources, ...request.sources };
  if (context.stored) checkResumable(options.out, context.stored, request);
  // A server's are recorded too. From then on its fingerprint stands for them.
  else for (const name of NUMERICS) request.settings[name] ??= models.sources.model?.[name];
  return models;
}
