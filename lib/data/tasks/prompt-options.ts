// Reads the files that --system, --prompt-template and --few-shot name.

import { CoppiceError, invalid } from '../../core/errors.js';
import type { Message, Prompt } from '../../core/policy.js';
import { readChoices, rightChoice } from '../../envs/rewards/choice/question.js';
import { readWholeText } from '../../text/decode.js';
import { atPlace, type Row } from '../../text/record.js';
import type { ColumnMap } from '../columns.js';
import { cellNamed, findCell, missingCell } from '../columns.js';
import type { ReaderOptions } from '../formats/reader-options.js';
import { DataSource } from '../sources/source.js';
import { type PromptShape, shapeOf } from './prompt-shape.js';
import { refuseMedia } from './row-messages.js';
import { promptOf, referenceOf } from './task.js';

export interface PromptFlags extends Pick<ReaderOptions, 'encoding' | 'decimalMark'> {
  /** Text, or @file. */
  system?: string;
  /** Text, or @file. */
  promptTemplate?: string;
  fewShot?: string;
  shots?: number;
  chat?: boolean;
  map: ColumnMap;
  maxRowSize: number;
  /** Of the rewards. The multiple-choice reward's may name the column of options. */
  envOptions?: Record<string, unknown>;
  rewardOptions?: Record<string, unknown>;
}

export async function openPromptShape(flags: PromptFlags): Promise<PromptShape> {
  const system = await textOf('--system', flags.system, flags.encoding);
  const promptTemplate = await textOf('--prompt-template', flags.promptTemplate, flags.encoding);
  const choicesColumn = [flags.envOptions, flags.rewardOptions?.['multiple-choice']]
    .map((options) => Object(options).choicesColumn)
    .find((column) => typeof column === 'string');
  const bare = shapeOf({ system: null, promptTemplate, choicesColumn, examples: [] }, flags);
  const examples = await readExamples(flags, bare.exampleOf);
  return shapeOf({ system, promptTemplate, choicesColumn, examples }, flags);
}

async function textOf(flag: string, value: string | undefined, encoding?: string): Promise<string | null> {
  if (value === undefined) return null;
  if (value.startsWith('@@')) return value.slice(1);
  // An editor's last newline, and Windows' line ends, are no part of what was meant.
  const text = value.startsWith('@')
    ? (await readWholeText(value.slice(1), encoding)).replaceAll('\r\n', '\n').replace(/\n$/, '')
    : value;
  if (text.trim() === '') throw invalid(flag, 'text, or @FILE with text in it', value);
  return text;
}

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
  const choices = readChoices(row, {});
  const right = typeof choices !== 'string' && choices.texts.length > 0 && rightChoice(cell.value, choices);
  const isIndex = typeof right === 'number' && /^\d+$/.test(String(cell.value)) && isLettered;
  const reply = isIndex ? String.fromCharCode(65 + right) : referenceOf(cell.value);
  if (reply !== undefined) return reply;
  throw invalid(`field '${cell.path.join('.')}'`, "text as the example's reply", cell.value, 'INVALID_INPUT');
}
