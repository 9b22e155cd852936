// Coppice and huggingface_hub each use a cache that the other filled.

import { afterEach, beforeEach, expect, test, vi } from 'vitest';
import { openCheckpoint } from '../../lib/model/checkpoint.js';
import { MockHub, REPO } from '../model/mock-hub.js';
import { fixture, temporaryFolder } from '../model/support.js';
import { requirePython, runPython } from './python.js';

const SCAN = `
import json, sys
from huggingface_hub import hf_hub_download, scan_cache_dir

paths = [hf_hub_download("${REPO}", file) for file in json.load(sys.stdin)]
scan = scan_cache_dir()
refs = {ref: revision.commit_hash for repo in scan.repos for ref, revision in repo.refs.items()}
json.dump({"paths": paths, "refs": refs, "warnings": [str(warning) for warning in scan.warnings]}, sys.stdout)
`;
const FILES = ['config.json', 'model.safetensors', 'tokenizer.json', 'tokenizer_config.json'];

let hub: MockHub;
let commit: string;

beforeEach(async () => {
  hub = await MockHub.start();
  commit = hub.publish(fixture('gpt2'));
  for (const name of ['HF_HUB_CACHE', 'HUGGINGFACE_HUB_CACHE', 'HF_HUB_OFFLINE', 'HF_TOKEN'])
    vi.stubEnv(name, undefined);
  vi.stubEnv('HF_HOME', temporaryFolder());
  vi.stubEnv('HF_ENDPOINT', hub.url);
});

afterEach(() => vi.unstubAllEnvs());

test('huggingface_hub reads our download offline', async (context) => {
  const python = requirePython(context);
  const { folder } = await openCheckpoint(REPO);
  vi.stubEnv('HF_HUB_OFFLINE', '1');
  expect(await runPython(python, ['-c', SCAN], FILES)).toEqual({
    paths: FILES.map((file) => `${folder}/${file}`),
    refs: { main: commit },
    warnings: [],
  });
});

test("we read huggingface_hub's download offline", async (context) => {
  await runPython(requirePython(context), ['-c', SCAN], FILES);
  vi.stubEnv('HF_HUB_OFFLINE', '1');
  const [cached, plain] = [await openCheckpoint(REPO), await openCheckpoint(fixture('gpt2'))];
  expect(cached.revision).toBe(commit);
  expect(await cached.fingerprint()).toBe(await plain.fingerprint());
});
