// The version of the rules by which a row becomes a prompt and a completion. One folder never mixes two.
import { isDeepStrictEqual } from 'node:util';
import { CoppiceError } from '../core/errors.js';
import type { Message } from '../core/policy.js';
import { type ColumnMap, cellNamed, findCell, isFallback } from '../data/columns.js';
import { reasoningOf } from '../data/logs/conversation.js';
import type { Manifest } from '../data/run/manifest.js';
import type { DataSource } from '../data/sources/source.js';
import { type PromptShape, ROW_RULES } from '../data/tasks/prompt-shape.js';
import { messagesIn, toolsIn } from '../data/tasks/row-messages.js';
import { promptOf } from '../data/tasks/task.js';
import { isMessage } from '../text/messages.js';
import type { Row } from '../text/record.js';
import { type Origin, refuseChanges } from './resume.js';
import { isPair } from './score/logged-row.js';
import { withoutOpening } from './score/turn-spans.js';

type Kind = 'tasks' | 'log';

const ROLES_READ = {
  tasks: ['prompt', 'answer'],
  log: ['prompt', 'answer', 'completion', 'reward'],
} as const;

/**
 * The setting `rowRules` for the folder `out`. A folder without it has version 1, and goes on without it if both
 * versions read its input alike. Otherwise this throws RUN_MISMATCH.
 */
export async function rowRulesOf(
  source: DataSource,
  shape: PromptShape,
  { map, out = '' }: { map: ColumnMap; out?: string },
  stored: (Origin & Partial<Pick<Manifest, 'job' | 'chat'>>) | undefined,
  kind: Kind,
): Promise<number | undefined> {
  if (source.run) return source.run.settings.rowRules as number | undefined;
  if (!stored || stored.settings.rowRules !== undefined) return ROW_RULES;
  // Other input is named as such.
  if (stored.sources.data?.fingerprint !== source.fingerprint) return undefined;
  const hasIds = stored.job !== 'score' || stored.chat !== undefined;
  for await (const record of source.records()) {
    const change =
      'row' in record &&
      (changeIn(record.row, shape, map, kind) ?? (kind === 'log' && hasIds && reasoningIn(record.row)));
    if (!change) continue;
    const rules = `the rules for reading rows (rowRules) were version 1, now ${ROW_RULES}`;
    refuseChanges(out, [`${rules}, and they differ in ${change} of ${record.where}`]);
  }
  return undefined;
}

function changeIn(row: Row, shape: PromptShape, map: ColumnMap, kind: Kind): string | undefined {
  try {
    if (toolsIn(row)) return 'the tools';
    for (const role of ROLES_READ[kind]) {
      const cell = findCell(row, role, map);
      const isUnread = role === 'prompt' && shape.makesPrompt;
      if (
        cell &&
        !isUnread &&
        isFallback(cell, role, map) &&
        !(role === 'answer' && isSolution(cell.path[0]))
      )
        return `the column '${cell.path.join('.')}'`;
    }
    const { prompt } = promptOf(row, { map, needsPrompt: false });
    if (prompt && shape.addsTo(prompt, row)) return 'the prompt';
    if (kind === 'log' && !prompt && isPair(row, map) && !Object.values(row).some(holdsMessages))
      return 'the prompt';
    if (kind === 'log' && cellNamed(row, 'finish_reasons')) return "the column 'finish_reasons'";
    for (const [name, value] of Object.entries(row)) {
      const given = [value].flat();
      if (!holdsMessages(value)) continue;
      const read = messagesIn({ path: [name], value: given }, row);
      const isRewritten = (each: Message) => each.tool_calls || each.weight === 0 || reasoningOf(each);
      if (!isDeepStrictEqual(read, given) || (kind === 'log' && read.some(isRewritten)))
        return 'the messages';
    }
  } catch (error) {
    if (!(error instanceof CoppiceError)) throw error; // the job's own reading names a bad row
  }
  return undefined;
}

/** Whether the prompt repeats its tag depends on the template, which is not at hand yet. */
function reasoningIn(row: Row): string | undefined {
  const opens = (each: unknown) => typeof each === 'string' && withoutOpening(each) !== each;
  return Object.values(row).flat().some(opens) ? 'the reasoning' : undefined;
}

const isSolution = (name: string) => name.toLowerCase() === 'solution';
const holdsMessages = (value: unknown) => isMessage([value].flat()[0]);
