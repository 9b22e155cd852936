// Data sets by their id, from a hub on loopback.
import { mkdirSync, readFileSync, writeFileSync } from 'node:fs';
import { dirname, join } from 'node:path';
import { afterEach, expect, test, vi } from 'vitest';
import type { SourceOptions } from '../../lib/data/sources/source.js';
import { newFolder, start } from '../cli/coppice.js';
import { MockHub, REPO } from '../model/mock-hub.js';
import { scratchFolder } from './scratch.js';
import { rowsIn } from './sources.js';

afterEach(() => vi.unstubAllEnvs());

/** Each file holds one row, whose prompt is the file's name. */
function repoOf(names: string[], frontMatter?: string): string {
  const folder = scratchFolder();
  for (const name of names) {
    mkdirSync(dirname(join(folder, name)), { recursive: true });
    writeFileSync(join(folder, name), JSON.stringify({ prompt: name, episode: 1, reward: 1 }));
  }
  if (frontMatter) writeFileSync(join(folder, 'README.md'), `---\n${frontMatter}\n---\n# A card\n`);
  return folder;
}

async function hubWith(names: string[], frontMatter?: string) {
  const hub = await MockHub.start();
  const variables = { HF_ENDPOINT: hub.url, HF_HOME: scratchFolder(), HF_HUB_CACHE: scratchFolder() };
  for (const [name, value] of Object.entries(variables)) vi.stubEnv(name, value);
  for (const name of ['HF_TOKEN', 'HF_HUB_OFFLINE', 'https_proxy', 'HTTPS_PROXY', 'http_proxy', 'HTTP_PROXY'])
    vi.stubEnv(name, '');
  return { hub, commit: hub.publish(repoOf(names, frontMatter)) };
}

const read = async (spec: string, options?: Partial<SourceOptions>) =>
  (await rowsIn(spec, options)).map(({ prompt }) => prompt);

const FILES = [
  'main/train-2.parquet',
  'main/train-10.parquet',
  'main/test-0.parquet',
  'hard/a.jsonl',
  'x/dev.csv',
];
const CONFIGS = `configs:
- config_name: main
  data_files:
  - split: test
    path: main/test-*
  - split: train
    path: [main/train-*]
- config_name: 2024
  data_dir: hard`;

test("a card's configs and splits name the files, and no others are fetched", async () => {
  const { hub } = await hubWith(FILES, CONFIGS);
  const onWarning = vi.fn();
  expect(await read(`${REPO}:main`, { onWarning })).toEqual(FILES.slice(0, 2));
  expect(onWarning.mock.calls).toEqual([
    [`reading the split 'train' of ${REPO}:main; for another, write ${REPO}:main:test`],
  ]);
  expect(hub.requests.filter(({ path }) => /test|hard|dev/.test(path ?? ''))).toEqual([]);
  expect(await read(`${REPO}:main:test`)).toEqual([FILES[2]]);
  expect(await read(`${REPO}:main`, { purpose: 'evaluation' })).toEqual([FILES[2]]);
  expect(await read(`${REPO}:2024`)).toEqual([FILES[3]]);
  expect(await read(`hf://datasets/${REPO}/**/*-2.*`)).toEqual([FILES[0]]);
  await expect(read(REPO)).rejects.toThrow(`several configs; name one of main, 2024, as in ${REPO}:main`);
  await expect(read(`${REPO}:main:dev`)).rejects.toThrow("has no 'dev'; name one of test, train");
  await expect(read(`${REPO}:easy:test`)).rejects.toThrow("no config called 'easy'");

  hub.publish(repoOf(FILES, CONFIGS.replace('main\n', 'main\n  default: true\n')));
  expect(await read(`${REPO}:test`)).toEqual([FILES[2]]);
});

test.each<[string[], string, string[]]>([
  [['test.jsonl', '.gitattributes', 'dataset_infos.json'], '', ['test.jsonl']],
  [['a.jsonl', 'more/b.jsonl'], ':train', ['a.jsonl', 'more/b.jsonl']],
  [['train/a.jsonl', 'valid/a.jsonl'], ':validation', ['valid/a.jsonl']],
  [['my_train.csv', 'my_test.csv'], '', ['my_train.csv']],
  [
    ['data/train_sft-00000-of-00001.parquet', 'data/train_gen-00000-of-00001.parquet'],
    ':train_sft',
    ['data/train_sft-00000-of-00001.parquet'],
  ],
])('without configs, %j are split by their names', async (files, split, expected) => {
  await hubWith(files, 'license: mit');
  expect(await read(REPO + split)).toEqual(expected);
});

test('a commit stays as it was, and a cached copy is read without the hub', async () => {
  const { hub, commit } = await hubWith(['old.jsonl']);
  expect(await read(REPO)).toEqual(['old.jsonl']);
  hub.publish(repoOf(['new.jsonl']));
  expect(await read(REPO)).toEqual(['new.jsonl']);
  expect(await read(`${REPO}@${commit}`)).toEqual(['old.jsonl']);
  await expect(read(`${REPO}@v2`)).rejects.toThrow("no such data set at 'v2'");
  hub.stop();
  expect(await read(REPO)).toEqual(['new.jsonl']);
  vi.stubEnv('HF_HUB_OFFLINE', '1');
  expect(await read(REPO)).toEqual(['new.jsonl']);
  await expect(read('tiny/other')).rejects.toThrow(/not a file or folder.*HF_HUB_OFFLINE/);
});

test('a mistyped path never reaches the hub', async () => {
  const { hub } = await hubWith(['model.py']);
  for (const path of [
    'nowhere/tasks.jsonl',
    'nowhere/tasks.xlsx:a',
    'tests/nothing',
    './tiny/model',
    'tasks',
  ])
    await expect(read(path)).rejects.toThrow('ENOENT');
  expect(hub.requests).toEqual([]);
  await expect(read('tiny/other')).rejects.toThrow(/not a file or folder.*refused it.*HF_TOKEN/);
  await expect(read(REPO)).rejects.toThrow('only a loading script, which is never run');
});

test('a command takes an id, and says which split it reads', async () => {
  await hubWith(['train.jsonl', 'test.jsonl']);
  const out = `${newFolder()}.jsonl`;
  const { stderr } = await start('returns', { data: REPO, out }, { env: { HF_HUB_OFFLINE: '' } }).exit;
  expect(stderr).toContain("warning: reading the split 'train'");
  expect(JSON.parse(readFileSync(out, 'utf8'))).toMatchObject({ prompt: 'train.jsonl' });
});
