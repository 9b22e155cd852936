import { CoppiceError, invalid } from '../../core/errors.js';
import type { Message, Prompt } from '../../core/policy.js';
import { choicesOf, rightChoice } from '../../envs/rewards/choice/question.js';
import { atPlace, type Row } from '../../text/record.js';
import { type ColumnMap, cellNamed, findCell, missingCell } from './columns.js';
import type { PromptFlags } from './prompt-flags.js';
import { refuseMedia } from './row-messages.js';
import { DataSource } from './source.js';
import { promptOf, referenceOf } from './task.js';

export interface Example {
  prompt: string | readonly Message[];
  reply: string;
}

/** Without --shots. A whole training split in every prompt is a slip. */
const MOST_UNASKED = 64;

/** The first rows of the file of --few-shot. `fill` makes the prompt of one. */
export async function readExamples(
  { fewShot, shots, map, maxRowSize, encoding, decimalMark, promptTemplate, envOptions }: PromptFlags,
  fill: (prompt: Prompt | undefined, row: Row) => Example['prompt'],
): Promise<Example[]> {
  if (fewShot === undefined) {
    if (shots === undefined) return [];
    throw new CoppiceError('INVALID_ARGUMENT', '--shots needs --few-shot, the file of examples');
  }
  if (shots === 0) return [];
  const isLettered = promptTemplate === undefined && !envOptions?.indexBase;

  const examples: Example[] = [];
  const source = await DataSource.open(fewShot, {
    maxRowBytes: maxRowSize,
    map,
    encoding,
    decimalMark,
    purpose: 'examples',
  });
  try {
    for await (const record of source.records()) {
      const example = atPlace(record, (row) => {
        // The examples may come from another data set, with the usual names.
        const own: ColumnMap = Object.fromEntries(
          Object.entries(map).filter(([, name]) => cellNamed(row, name)),
        );
        const { prompt, reference } = promptOf(row, {
          map: own,
          needsPrompt: promptTemplate === undefined,
          lastTurn: 'reference',
        });
        refuseMedia(prompt, row, promptTemplate === undefined);
        return { prompt: fill(prompt, row), reply: reference ?? replyOf(row, own, isLettered) };
      });
      if (examples.push(example) === (shots ?? MOST_UNASKED + 1)) break;
    }
  } finally {
    await source.close();
  }

  if (examples.length < (shots ?? 1)) {
    throw invalid(
      '--few-shot',
      `at least ${shots ?? 1} rows in ${fewShot}`,
      examples.length,
      'INVALID_INPUT',
    );
  }
  if (shots === undefined && examples.length > MOST_UNASKED) {
    const problem = `${fewShot} has more than ${MOST_UNASKED} rows; say how many to use with --shots`;
    throw new CoppiceError('INVALID_ARGUMENT', `--few-shot: ${problem}`);
  }
  return examples;
}

function replyOf(row: Row, map: ColumnMap, isLettered: boolean): string {
  // A worked solution shows more than its result.
  const solution = map.answer === undefined ? cellNamed(row, 'solution') : undefined;
  const worked = typeof solution?.value === 'string' && solution.value !== '' ? solution : undefined;
  const cell = findCell(row, 'completion', map) ?? worked ?? findCell(row, 'answer', map);
  if (!cell) throw missingCell(row, 'answer', map);
  // MMLU's answer is an index, and the prompt lists letters.
  const choices = choicesOf(row, {});
  const right = typeof choices !== 'string' && choices.texts.length > 0 && rightChoice(cell.value, choices);
  const isIndex = typeof right === 'number' && /^\d+$/.test(String(cell.value)) && isLettered;
  const reply = isIndex ? String.fromCharCode(65 + right) : referenceOf(cell.value);
  if (reply !== undefined) return reply;
  throw invalid(`field '${cell.path.join('.')}'`, "text as the example's reply", cell.value, 'INVALID_INPUT');
}
