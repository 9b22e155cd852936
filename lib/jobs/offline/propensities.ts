// Whether the logprobs in use are those that a log's rows were drawn with. Their sums no longer show it.
import { isList } from '../../core/check.js';
import { CoppiceError } from '../../core/errors.js';
import type { Draw, Manifest } from '../../data/run/manifest.js';
import type { Row } from '../../text/record.js';
import type { LogMap, LogRole } from './roles.js';

const PLAIN = { topP: 1, minP: 0, repetitionPenalty: 1, presencePenalty: 0, frequencyPenalty: 0 };
const BEHAVIOR_COLUMNS = ['sampling_logprobs', 'behavior_logprobs', 'logged_logprobs'];
/** In nats a token: well above rounding, and below what any filter of the vocabulary does. */
const FILTERED = 1e-3;

/** How a run's rows were sampled. A scored run has it from the run that it scored, in the source of its data. */
export function drawOf(run: Manifest | undefined): Draw | undefined {
  if (run?.job !== 'rollout') return run?.sources.data?.drawn;
  if (run.sources.strategy) return 'selected';
  const { temperature, topK, adaptiveTemperature, ...rest } = run.settings;
  const isEdited = Object.entries(PLAIN).some(([name, plain]) => (rest[name] ?? plain) !== plain);
  return isEdited || temperature === 0 || Number(topK) > 0 || adaptiveTemperature ? 'filtered' : 'plain';
}

/** For the columns of a run, wherever they are now. */
export class PropensityChecks {
  private readonly misaligned = new Map<string, number>();

  constructor(private draw: Draw | undefined) {}

  add(row: Row): void {
    const { logprobs, sampling_logprobs: drawn, logged_logprobs: logged } = row;
    if (Array.isArray(drawn) && row.parent != null) this.draw = 'selected';
    if (this.draw !== 'selected' && Array.isArray(drawn) && Array.isArray(logged)) {
      if (drawn.some((each, t) => Math.abs(each - logged[t]) > FILTERED)) this.draw = 'filtered';
    }
    for (const name of BEHAVIOR_COLUMNS) {
      const behavior = row[name];
      // A list of one may be the total.
      if (isList(logprobs) && isList(behavior) && ![1, logprobs.length].includes(behavior.length))
        this.misaligned.set(name, (this.misaligned.get(name) ?? 0) + 1);
    }
  }

  get isFiltered(): boolean {
    return this.draw === 'filtered';
  }

  /** Throws if filtered rows are to be weighed by other logprobs than they were drawn with. */
  requirePropensities(source: string, role: LogRole): void {
    if (!this.isFiltered || role === 'sampling_logprob') return;
    throw new CoppiceError(
      'INVALID_INPUT',
      `${source} was sampled greedily, through a filter or with penalties, so only sampling_logprobs are its ` +
        `propensities, and not its ${role}s. Sample without those, or from a server that reports them`,
    );
  }

  /** Why the ratios of these columns are not exactly importance weights, if they are not. */
  flaw(used: LogMap): string | undefined {
    if (this.draw === 'selected')
      return 'a strategy branched, guided or dropped the samples, so they are not draws from their logprobs';
    const name = used.sampling_logprob ?? used.behavior_logprob ?? used.logged_logprob ?? '';
    const count = this.misaligned.get(name);
    if (!count) return undefined;
    return (
      `in ${count} rows, ${name} and logprobs differ in length, so one may lack a token such as the EOS. ` +
      '`coppice score --behavior-model` aligns them'
    );
  }
}
