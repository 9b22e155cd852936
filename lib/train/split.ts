// Which tasks are trained on, and in what order, and which are held out.
import { CoppiceError, invalid } from '../core/errors.js';
import { seededUniforms, taskSeed } from '../core/random.js';
import type { Encoder } from '../jobs/score/encoder.js';
import { type Corpus, type Example, hashPrompt } from './corpus.js';

/** Some of the examples of a corpus. */
export interface Selection {
  corpus: Corpus;
  indices: number[];
}

export interface Split {
  training: Selection;
  heldOut: Selection | undefined;
  /** Left out of training for a prompt that is also held out. */
  leaks: number;
}

export async function splitData(
  data: Corpus,
  { evalData, holdout }: { evalData: Corpus | undefined; holdout?: number },
  encoder: Encoder | undefined,
): Promise<Split> {
  const { name } = data.scan.source;
  const all = selectAll(data);
  let heldOut = evalData && selectAll(evalData);
  if (holdout !== undefined) heldOut = { corpus: data, indices: lowestHashes(all, holdout) };
  const open = heldOut ? await without(all, heldOut, encoder) : all.indices;
  const indices = open.filter((index) => data.entries[index].isUseful);
  if (indices.length === 0) {
    const problem =
      open.length === 0 ? `every prompt of ${name} is held out` : `only held-out tasks of ${name} are of use`;
    throw new CoppiceError('INVALID_INPUT', `${problem}, which leaves nothing to train on`);
  }
  const leaks = data.entries.length - open.length - (holdout ?? 0);
  return { training: { corpus: data, indices }, heldOut, leaks };
}

/** A run holds its tasks in the order in which they finished, which must not decide the weights. */
function selectAll(corpus: Corpus): Selection {
  const ids = corpus.entries.map(({ id }) => id);
  const indices = [...ids.keys()].sort((a, b) => Number(ids[a] > ids[b]) - Number(ids[a] < ids[b]));
  return { corpus, indices };
}

/** The examples whose prompts are not held out. Text is tokenized only if the other side has a prompt without any. */
async function without(all: Selection, heldOut: Selection, encoder: Encoder | undefined): Promise<number[]> {
  async function* readHashes({ corpus, indices }: Selection, other: Selection) {
    const needsIds = other.indices.some((index) => other.corpus.entries[index].lacksText);
    for (const index of indices) {
      const { prompts, lacksText } = corpus.entries[index];
      const ids = encoder && needsIds && !lacksText && (await encodePrompt(corpus.at(index), encoder));
      yield { index, hashes: ids ? [...prompts, hashPrompt(ids)] : prompts };
    }
  }
  const barred = new Set<string>();
  for await (const { hashes } of readHashes(heldOut, all)) for (const hash of hashes) barred.add(hash);
  const open: number[] = [];
  for await (const { index, hashes } of readHashes(all, heldOut))
    if (!hashes.some((hash) => barred.has(hash))) open.push(index);
  return open;
}

/** By the prompts alone, so that every seed, order of rows and log of the same tasks holds out the same ones. */
function lowestHashes({ corpus: { entries, scan }, indices }: Selection, count: number): number[] {
  const firstOf = new Map<string, number>();
  for (const index of indices) {
    const [hash] = entries[index].prompts;
    if (!firstOf.has(hash)) firstOf.set(hash, index);
  }
  const expected = `fewer than the ${firstOf.size} different prompts of ${scan.source.name}`;
  if (count >= firstOf.size) throw invalid('`holdout`', expected, count);
  const lowest = [...firstOf.keys()].sort().slice(0, count);
  return lowest.map((hash) => firstOf.get(hash) as number);
}

async function encodePrompt({ task }: Example, encoder: Encoder): Promise<readonly number[] | undefined> {
  if (!task.prompt) return undefined;
  try {
    const sample = { task: task.row, prompt: task.prompt, completionIds: [], finishReason: 'stop' } as const;
    return (await encoder.encode(sample)).promptIds;
  } catch (error) {
    if (error instanceof CoppiceError) return undefined; // it is counted as an error when its turn comes
    throw error;
  }
}

/** An endless stream of examples: one shuffle after another. Checkpoints rely on the order never changing. */
export class ShuffledSampler {
  #epoch = -1;
  #order: number[] = [];

  constructor(
    private readonly selection: Selection,
    private readonly seed: number,
    /** How many examples have been drawn. */
    public cursor: number,
  ) {}

  get size(): number {
    return this.selection.indices.length;
  }

  draw(count: number): Example[] {
    return Array.from({ length: count }, () => {
      const epoch = Math.floor(this.cursor / this.size);
      if (epoch !== this.#epoch) this.#shuffle(epoch);
      return this.selection.corpus.at(this.#order[this.cursor++ % this.size]);
    });
  }

  #shuffle(epoch: number): void {
    const uniform = seededUniforms(taskSeed(this.seed, '', epoch));
    const order = [...this.selection.indices];
    for (let i = order.length - 1; i > 0; i--) {
      const j = Math.floor(uniform(i) * (i + 1));
      [order[i], order[j]] = [order[j], order[i]];
    }
    [this.#epoch, this.#order] = [epoch, order];
  }
}
