// `coppice score` on a queue, from both ends. A unit is one group.

import type { LoggedGroup } from '../data/logs/sample.js';
import type { NewRow } from '../data/run/columns.js';
import type { Manifest } from '../data/run/manifest.js';
import { openJobEnvironments } from '../jobs/environments.js';
import type { PolicyObserver } from '../jobs/models.js';
import { checkModelFlags, hasModels, openModels } from '../jobs/score/models.js';
import type { ScoreJob } from '../jobs/score/score.js';
import { type GroupScorer, localScorer } from '../jobs/score/score-groups.js';
import { openScorer, type ScorerOptions } from '../jobs/score/scorer.js';
import { Dispatcher, type QueueObserver } from './dispatcher.js';
import { ANY, type UnitRunner } from './protocol.js';

export function queueScorer(job: ScoreJob, manifest: Manifest, observer: QueueObserver): GroupScorer {
  return new Dispatcher<LoggedGroup, NewRow[]>(job, manifest, observer, ({ id }) => `group '${id}'`);
}

export async function openScoreUnits(
  job: ScoreJob & ScorerOptions,
  startedAt: string | undefined,
  observer: PolicyObserver,
): Promise<UnitRunner<LoggedGroup, NewRow[]>> {
  checkModelFlags(job);
  const { environments, source: env } = await openJobEnvironments(job, { batches: true });
  const models = await openModels(job, observer).catch(async (error) => {
    await environments?.close();
    throw error;
  });
  if (models.tokenizer && startedAt) models.tokenizer.now = new Date(startedAt);

  return {
    sources: { ...models.sources, env },
    instructionSet: hasModels(job) ? models.instructionSet : ANY,
    tokenCounts: models.tokenCounts,
    async *run(units, signal) {
      const scorer = localScorer(await openScorer(job, models, environments), models, job.concurrency);
      for await (const { item, result } of scorer.run(units, signal)) if (result) yield [item, result];
    },
    close: () => models.close().finally(() => environments?.close()),
  };
}
