import type { LoggedRow } from '../../data/logs/sample.js';
import type { NewRow } from '../../data/run/columns.js';
import { addWork, type Manifest, type Work } from '../../data/run/manifest.js';
import { Parts } from '../../data/run/parts.js';
import type { DataSource } from '../../data/sources/source.js';
import { FailureStreak } from '../../rollout/failure-streak.js';
import type { Row } from '../../text/record.js';
import { type LimitBy, withinLimit } from '../limit.js';
import type { Observer, Result } from '../rollout.js';
import { openOutput } from '../run-folder.js';
import { type Summary, Tally } from '../summary.js';
import type { ScoreEstimator } from './estimator.js';
import { readGroups } from './groups.js';
import { hasModels } from './models.js';
import { fillAdvantages } from './run-advantages.js';
import type { ScoreJob } from './score.js';
import type { GroupScorer } from './score-groups.js';
import type { Survey } from './survey.js';

interface Ready {
  source: DataSource;
  survey: Survey;
  read(row: Row): LoggedRow;
  manifest: Manifest;
  scorer: GroupScorer;
  estimator: ScoreEstimator;
}

/** Scores the groups that the shard lacks, and then brings the advantages of the whole run up to date. */
export async function complete(job: ScoreJob, ready: Ready, observer: Observer): Promise<Result> {
  const { source, survey, read, manifest, scorer, estimator } = ready;
  const { shard } = job;
  const isTaken = withinLimit(survey.ids, job.limit, manifest.settings.limitBy as LimitBy);
  const tally = new Tally(survey.largestGroup);
  const output = await openOutput(job, { ...manifest, kept: survey.kept }, tally, observer.onWarning);
  const wanted = Uint8Array.from(survey.ids, (id, index) =>
    Number(isTaken(index) && index % shard.count === shard.index && !output.storedIds.has(id)),
  );
  const storedTasks = output.storedIds.size;
  const counts = { storedTasks, totalTasks: wanted.reduce((sum, bit) => sum + bit, storedTasks) };

  const startedAt = performance.now();
  const work = (): Work => ({ seconds: (performance.now() - startedAt) / 1000, ...scorer.tokenCounts() });
  const summaryOf = (done: Work): Summary => {
    const summary = tally.summary(done);
    const hasIds = hasModels(job) || !survey.has.textAlone;
    const tokensPerSecond = done.prefilledTokens > 0 ? done.prefilledTokens / done.seconds : null;
    return { ...summary, tokensPerSecond, meanTokens: hasIds ? summary.meanTokens : null };
  };
  const leaving = new AbortController();
  const interruption = observer.onStart(() => ({ summary: summaryOf(work()), ...counts }));
  const signal = AbortSignal.any([interruption, leaving.signal]);

  async function* units() {
    const groups = readGroups(source, survey, (index) => wanted[index] === 1, job.out, signal);
    for await (const { index, rows } of groups) {
      const logged = rows.map(read);
      const samples = logged.flatMap((each) => each.samples);
      yield { unit: { id: survey.ids[index], group: logged[0].group, samples }, logged };
    }
  }

  function addKeptCells(rows: NewRow[], logged: readonly LoggedRow[]): void {
    const kept = logged.flatMap((each) => each.kept);
    for (const [i, row] of rows.entries())
      for (const { name, source } of survey.kept)
        row[name] = Object.hasOwn(kept[i], source) ? kept[i][source] : null;
  }

  let status: Result['status'] = storedTasks < counts.totalTasks ? 'finished' : 'already-finished';
  try {
    if (status === 'finished') {
      const streak = new FailureStreak(job.maxFailures);
      for await (const { item, index, result: rows = [] } of scorer.run(units(), signal)) {
        addKeptCells(rows, item.logged);
        if (rows.length > 0) await output.appendRows(rows);
        streak.record(index, [rows as { error: string | null }[]]);
      }
      await output.flush();
    }
    if (summaryOf(work()).tasks < counts.totalTasks) status = 'interrupted';
    else if (estimator.scope === 'batch') {
      const outcome = await fillAdvantages(new Parts(job.out, manifest), estimator, signal);
      if (outcome !== 'unchanged') status = outcome === 'written' ? 'finished' : outcome;
    }
  } finally {
    leaving.abort();
    observer.onEnd();
    await output.flush();
  }

  const total = status === 'already-finished' ? manifest.work : await addWork(job.out, manifest, work());
  const about = {
    out: job.out,
    seed: manifest.settings.seed as number,
    ...counts,
    skippedRows: survey.skippedRows,
  };
  return { status, ...about, ...summaryOf(total) };
}
