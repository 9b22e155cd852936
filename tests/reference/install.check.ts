// The package as a user gets it. Each install compiles the addon.
import { execFile } from 'node:child_process';
import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { fileURLToPath, pathToFileURL } from 'node:url';
import { promisify } from 'node:util';
import { expect, test } from 'vitest';
import { fixture, temporaryFolder } from '../model/support.js';

const root = fileURLToPath(new URL('../..', import.meta.url));

// Without what `npm run` adds for this repository, which a user's project does not have.
const env = {
  ...Object.fromEntries(Object.entries(process.env).filter(([name]) => !/^npm_/i.test(name))),
  PATH: process.env.PATH.split(':')
    .filter((folder) => !folder.includes('node_modules'))
    .join(':'),
};
const run = async (cwd: string, program: string, ...args: string[]) =>
  (await promisify(execFile)(program, args, { cwd, env })).stdout.trim();

async function expectJobRuns(project: string, source: string): Promise<void> {
  writeFileSync(join(project, 'package.json'), '{ "private": true }');
  await run(project, 'npm', 'install', source);
  const examples = 'node_modules/coppice/examples';
  const flags = `--data ${examples}/arithmetic.jsonl --env ${examples}/reward.ts --limit 3 --n 4 --max-tokens 8`;
  writeFileSync(join(project, 'reward.py'), 'def compute_score(solution_str, **_): return len(solution_str)');
  const command = [
    'coppice',
    'rollout',
    '--model',
    fixture('llama'),
    '--reward',
    'reward.py',
    ...flags.split(' '),
  ];
  const summary = JSON.parse(await run(project, 'npx', '--no', ...command, '--out', 'run', '--json'));
  expect(summary).toMatchObject({ status: 'finished', tasks: 3, samples: 12, errors: 0 });

  const bench = `coppice bench --kernel ${examples}/kernel.ts --batch 2 --shrink 256 --rounds 1 --rotate 64K`;
  expect(await run(project, 'npx', '--no', ...bench.split(' '), '--html', 'bench.html')).toContain(
    'kernel.ts',
  );
}

test('installed from npm pack, it runs the job', async () => {
  const project = temporaryFolder();
  const tarball = await run(root, 'npm', 'pack', '--silent', '--pack-destination', project);
  await expectJobRuns(project, `./${tarball}`);
});

// npm builds a git dependency twice, so this one is on request. It installs the last commit.
test.runIf(process.env.COPPICE_CHECK_GIT_INSTALL)('installed from a git URL, it runs the job', async () => {
  await expectJobRuns(temporaryFolder(), `git+${pathToFileURL(root)}`);
});
