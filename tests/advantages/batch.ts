// Seeded batches as plain objects, which the formulas read, and as the typed arrays that the methods take.
import { seeded } from '../random.js';

export type Row = ReturnType<typeof makeRow>;
export type Token = Row['all'][number];
export interface Node {
  parent: Node | undefined;
  children: Node[];
  reward: number;
  length: number;
  training: boolean;
}
export interface Batch {
  rows: Row[];
  nodes: Node[];
}

type Random = ReturnType<typeof seeded>;
const float = Math.fround;

function makeRow(random: Random, group: number, reward: number) {
  const size = random.below(12);
  const all = Array.from({ length: size }, () => {
    const logprob = float(-3 * random.uniform());
    return {
      masked: random.uniform() < 0.2,
      id: random.below(2),
      logprob,
      oldLogprob: float(logprob + 0.2 * random.normal()),
      refLogprob: float(logprob + random.normal() - 0.1),
      entropy: float(1.2 * random.uniform()),
      value: float(random.normal()),
      reward: float(random.normal()),
      flag: random.below(2),
      state: random.below(4),
    };
  });
  const tokens = all.filter((token) => !token.masked);
  if (Number.isNaN(reward) && tokens.length > 0) tokens[random.below(tokens.length)].reward = NaN;
  const candidates = 1 + random.below(5);
  return {
    group,
    reward,
    all,
    /** The unmasked ones. */
    tokens,
    length: 1 + random.below(group % 2 ? 9000 : 3000) + (group % 5 === 0 ? 4000 : 0),
    answer: random.below(5) - 1,
    flag: random.below(2),
    subgroup: random.below(3),
    extra: float(random.uniform()),
    parts: [reward, float(random.normal()), float(random.normal())].map((x) =>
      random.uniform() < 0.2 ? NaN : x,
    ),
    budgetRewards: [0, 1, 2, 3].map(() => (Number.isNaN(reward) ? NaN : random.below(5) / 4)),
    codePosition: random.below(3) ? random.below(2000) : -1,
    candidates,
    rank: random.below(candidates + 1),
  };
}

/** Binary, graded, equal and unscored groups of 1 to 12 rows, shuffled together, under arbitrary labels. */
function makeRows(random: Random): Row[] {
  const rows = Array.from({ length: 38 }, (_, index) => {
    const accuracy = random.uniform();
    const reward = () => {
      if (index === 7 || random.uniform() < 0.08) return NaN;
      if (index % 9 === 0) return [0, 1, float(0.1)][(index / 9) % 3];
      if (random.uniform() < accuracy) return 1;
      return index % 2 ? 0 : float(random.uniform());
    };
    const size = index % 13 === 3 ? 1 : 2 + random.below(11);
    return Array.from({ length: size }, () => makeRow(random, index * 37 - 100, reward()));
  }).flat();
  const places = new Map(rows.map((row) => [row, random.uniform()]));
  return rows.sort((a, b) => (places.get(a) as number) - (places.get(b) as number));
}

/** Six trees whose nodes are interleaved, and a root without children. */
function makeNodes(random: Random): Node[] {
  const nodes: Node[] = [];
  for (let index = 0; index <= 120; index++) {
    const parent = index < 6 || index === 120 ? undefined : nodes[random.below(index)];
    const reward = random.uniform() < 0.1 ? NaN : random.below(3) / 2;
    nodes.push({
      parent,
      children: [],
      reward,
      length: 1 + random.below(50),
      training: random.uniform() < 0.7,
    });
    parent?.children.push(nodes[index]);
  }
  return nodes;
}

export function makeBatch(seed: number): Batch {
  const random = seeded(seed);
  return { rows: makeRows(random), nodes: makeNodes(random) };
}

export type Columns = ReturnType<typeof columnsOf>;

/** Every masked token holds NaN. */
export function columnsOf({ rows, nodes }: Batch) {
  const tokens = rows.flatMap((row) => row.all);
  const perToken = (of: (token: Token) => number) =>
    Float32Array.from(tokens, (token) => (token.masked ? NaN : of(token)));
  const floats = (of: (row: Row) => number) => Float32Array.from(rows, of);
  const integers = (of: (row: Row) => number) => Int32Array.from(rows, of);
  const offsets = new Int32Array(rows.length + 1);
  rows.forEach((row, i) => {
    offsets[i + 1] = offsets[i] + row.all.length;
  });
  return {
    floats,
    integers,
    grouped: { rewards: floats((row) => row.reward), groups: integers((row) => row.group) },
    groups: integers((row) => row.group),
    lengths: integers((row) => row.length),
    answers: integers((row) => row.answer),
    flags: Uint8Array.from(rows, (row) => row.flag),
    parts: Object.fromEntries(['a', 'b', 'c'].map((name, k) => [name, floats((row) => row.parts[k])])),
    packed: { offsets, mask: Uint8Array.from(tokens, (token) => (token.masked ? 0 : 1)) },
    tokens: Int32Array.from(tokens, (token) => token.id),
    states: Int32Array.from(tokens, (token) => token.state),
    tokenFlags: Uint8Array.from(tokens, (token) => token.flag),
    tokenRewards: perToken((token) => token.reward),
    values: perToken((token) => token.value),
    entropy: perToken((token) => token.entropy),
    logprobs: perToken((token) => token.logprob),
    oldLogprobs: perToken((token) => token.oldLogprob),
    refLogprobs: perToken((token) => token.refLogprob),
    budgetRewards: Float32Array.from(rows.flatMap((row) => row.budgetRewards)),
    forest: {
      parents: Int32Array.from(nodes, (node) => nodes.indexOf(node.parent as Node)),
      rewards: Float32Array.from(nodes, (node) => node.reward),
      lengths: Int32Array.from(nodes, (node) => node.length),
    },
    training: Uint8Array.from(nodes, (node) => Number(node.training)),
  };
}
