// The order of every job: environments, the folder's lock, the input, the resume check, the models, the work.
// Whatever is cheap to check is checked before a model loads.
import type { SamplingOptions } from '../core/policy.js';
import * as s from '../core/schema.js';
import { type Context, createContext, type Observer } from './context.js';
import { type EnvironmentOptions, type JobEnvironments, openJobEnvironments } from './environments.js';
import { type Input, type InputOptions, type InputRules, openInput } from './input.js';
import type { ModelOptions } from './model-options.js';
import { identifyModels, type Models, openModels } from './models.js';
import { checkResumable, type Request } from './resume.js';

/** A job's options, under the headings of its help. */
type OptionGroups = Record<string, s.Fields>;

export function parseOptions<Groups extends OptionGroups>(
  groups: Groups,
  given: unknown,
): s.OutputOfGroups<Groups> {
  return s.parse('options', s.options(Object.assign({}, ...Object.values(groups))), given) as never;
}

export type JobOptions = InputOptions & EnvironmentOptions & ModelOptions & { out: string; queue?: unknown };
export type JobStatus = 'finished' | 'already-finished' | 'interrupted';

export interface JobContext<Stored, Progress> extends Context<Progress>, JobEnvironments, Input {
  /** The record of the folder, if this invocation resumes it. */
  stored: Stored | undefined;
}

/** What is particular to a job. */
export interface Job<Stored extends Request, Progress, Result> extends InputRules {
  /** Locks the folder. The function that it gives unlocks it. */
  claim(): Promise<() => Promise<void>>;
  readRecord(folder: string): Promise<Stored | undefined>;
  /** Whether quick rewards go to their threads many at a time. */
  batchesRewards?: boolean;
  /** Reads the input through. */
  plan(context: JobContext<Stored, Progress>): Promise<JobPlan<Result>>;
}

export interface JobPlan<Result> {
  /** All that is known without the models. */
  request: Request;
  /** Default: as the job's options say. */
  modelOptions?: ModelOptions;
  /** Undefined if the job samples nothing. */
  sampling?: SamplingOptions;
  /** Here the request has the models' sources too. */
  run(models: Models, request: Request): Promise<Result>;
}

export async function runJob<Stored extends Request, Progress, Result>(
  options: JobOptions,
  observer: Partial<Observer<Progress>>,
  job: Job<Stored, Progress, Result>,
): Promise<Result> {
  const context = createContext(observer);
  try {
    const environments = await openJobEnvironments(options, context, job.batchesRewards);
    context.own({ close: await job.claim() });
    const stored = await job.readRecord(options.out);
    const input = await openInput(options, context, job);
    const plan = await job.plan({ ...context, ...environments, ...input, stored });
    if (stored) checkResumable(options.out, stored, plan.request);

    const open = options.queue ? identifyModels : openModels;
    const models = await open(plan.modelOptions ?? options, plan.sampling, context);
    const request = { ...plan.request, sources: { ...models.sources, ...plan.request.sources } };
    if (stored) checkResumable(options.out, stored, request);
    return await plan.run(models, request);
  } finally {
    await context.close();
  }
}
