// The two policies of a log: their columns, their ratios, and whether the rows were really drawn with those logprobs.

import type { Vector } from '../../advantages/math/vector.js';
import { isList } from '../../core/check.js';
import type { Draw, Manifest } from '../../data/run/manifest.js';
import { NO_PENALTIES } from '../../kernels/sampling-options.js';
import { badInput, type Row } from '../../text/record.js';
import type { Episodes } from './episodes.js';
import type { Log } from './log.js';
import type { LogMap, LogRole } from './roles.js';

const TARGET: LogRole[] = ['logprob', 'probability'];
const BEHAVIOR: LogRole[] = ['sampling_logprob', 'behavior_logprob', 'logged_logprob', 'propensity'];
export const POLICY_ROLES = [...TARGET, ...BEHAVIOR];

const PLAIN = { topP: 1, minP: 0, ...NO_PENALTIES };
const BEHAVIOR_COLUMNS = ['sampling_logprobs', 'behavior_logprobs', 'logged_logprobs'];
/** In nats a token: well above rounding, and below what any filter of the vocabulary does. */
const FILTERED = 1e-3;

/** How a run's rows were sampled. A scored run has it from the run that it scored, in the source of its data. */
export function inferDraw(run: Manifest | undefined): Draw | undefined {
  if (run?.job !== 'rollout') return run?.sources.data?.drawn;
  if (run.sources.strategy) return 'selected';
  const { temperature, topK, adaptiveTemperature, ...rest } = run.settings;
  const isEdited = Object.entries(PLAIN).some(([name, plain]) => (rest[name] ?? plain) !== plain);
  return isEdited || temperature === 0 || Number(topK) > 0 || adaptiveTemperature ? 'filtered' : 'plain';
}

/** Looks at the token lists of a run's columns, wherever they are now, since their sums would not show this. */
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
    throw badInput(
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

/** The columns with the logprobs of the policy to evaluate, and of the one that acted. */
export function policyRoles(log: Log, alternative: string): [target: LogRole, behavior: LogRole] {
  const [target, behavior] = [TARGET, BEHAVIOR].map((roles) => {
    // One that the user mapped goes before those found by name.
    const present = roles.filter((role) => log.has(role));
    return present.find((role) => log.options.map[role] !== undefined) ?? present.at(0);
  });
  if (target && behavior) return [target, behavior];
  const { name, run } = log.source;
  let message = log.missing('logprob', 'probability').message;
  if (!behavior) {
    const remedy = run
      ? 'Score it again with `coppice score --model NEW`, and with its --behavior-model if it holds no logprobs'
      : log.missing('behavior_logprob', 'propensity').message;
    message = `${name} has no propensities, so what another policy would earn cannot be told from it. ${remedy}`;
  } else if (run)
    message = `${name} has no logprobs of a policy to evaluate. Score it again with \`coppice score --model NEW\``;
  throw badInput(`${message}. ${alternative}`);
}

/** For each step, in the order of `episodes`. */
export function logRatios(episodes: Episodes, roles: LogRole[]): Vector {
  const { log } = episodes;
  const [target, behavior] = roles.map((role) => {
    const values = episodes.values(role);
    if (values.every((value) => value >= 0 && value <= 1) && values.some((value) => value > 0)) {
      const other = TARGET.includes(role) ? 'probability' : 'propensity';
      log.warn(
        `'${log.used[role]}' is read as logprobs, but lies between 0 and 1; ` +
          `if it holds probabilities, pass \`map: ${other}=${log.used[role]}\``,
      );
    }
    return values;
  });
  return target.map((logprob, at) => logprob - behavior[at]);
}
