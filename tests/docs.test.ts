// Follows the docs' links, and runs their code against the built package and tiny models.
import { execFile } from 'node:child_process';
import { existsSync, mkdirSync, readdirSync, readFileSync, symlinkSync, writeFileSync } from 'node:fs';
import { delimiter, dirname, join } from 'node:path';
import { fileURLToPath } from 'node:url';
import { promisify } from 'node:util';
import { expect, test } from 'vitest';
import { scratchFolder } from './data/scratch.js';
import { fixture } from './model/support.js';

const ROOT = fileURLToPath(new URL('..', import.meta.url));
const BLOCK = /^```(\w*)\n(.*?)^```$/gms;
const DOCS = readdirSync(join(ROOT, 'docs'), { recursive: true, encoding: 'utf8' })
  .filter((name) => name.endsWith('.md'))
  .map((name) => `docs/${name}`);

const read = (page: string) => readFileSync(join(ROOT, page), 'utf8');
const prose = (page: string) => read(page).replace(BLOCK, '');

/** As GitHub makes them from headings. */
function listAnchors(page: string): string[] {
  return Array.from(prose(page).matchAll(/^#+ (.*)/gm), ([, heading]) =>
    heading
      .toLowerCase()
      .replace(/[^\w -]/g, '')
      .replaceAll(' ', '-'),
  );
}

test('every relative link and anchor resolves', () => {
  const broken: string[] = [];
  for (const page of ['README.md', 'CHANGELOG.md', 'CONTRIBUTING.md', ...DOCS]) {
    const text = prose(page).replace(/`[^`]*`/g, '');
    for (const [link, path, anchor] of text.matchAll(/\]\((?!https?:)([^)#]*)(?:#([^)]*))?\)/g)) {
      const target = path ? join(dirname(page), path) : page;
      const resolves = existsSync(join(ROOT, target)) && (!anchor || listAnchors(target).includes(anchor));
      if (!resolves) broken.push(`${page}: ${link}`);
    }
  }
  expect(broken).toEqual([]);
});

test('the README links to every page', () => {
  expect(DOCS.filter((page) => !read('README.md').includes(`](${page})`))).toEqual([]);
});

/** A page's code blocks, with tiny models and short runs in place of the real ones. */
function readBlocks(page: string): { language: string; code: string }[] {
  const text = read(page)
    .replaceAll('HuggingFaceTB/SmolLM2-135M-Instruct', fixture('llama'))
    .replaceAll('Qwen/Qwen3-0.6B', fixture('qwen3'))
    .replaceAll('npx coppice', 'coppice')
    .replace(/--(steps|batch-size|holdout) \d+/g, '--$1 2');
  return Array.from(text.matchAll(BLOCK), ([, language, code]) => ({ language, code }));
}

/** An empty project that has installed the package. */
function createProject() {
  const cwd = scratchFolder();
  const bin = join(cwd, 'node_modules/.bin');
  mkdirSync(bin, { recursive: true });
  symlinkSync(ROOT, join(cwd, 'node_modules/coppice'));
  const command = `#!/bin/sh\nexec "${process.execPath}" "${ROOT}/dist/cli/main.js" "$@"\n`;
  writeFileSync(join(bin, 'coppice'), command, { mode: 0o755 });

  const paths = { PATH: bin + delimiter + process.env.PATH, PYTHONPATH: join(ROOT, 'python') };
  const env = { ...process.env, ...paths, HF_HUB_OFFLINE: '1' };
  return {
    cwd,
    run: (program: string, ...args: string[]) => promisify(execFile)(program, args, { cwd, env }),
  };
}

const programs = ['README.md', ...DOCS].flatMap((page) =>
  readBlocks(page)
    .filter(({ language, code }) => language === 'ts' && code.startsWith('import '))
    .map(({ code }, index) => ({ page, index, code })),
);

test('the README has a program', () => expect(programs[0].page).toBe('README.md'));

// A line that ends in `console.log(...); // text` promises that text.
test.each(programs)('$page, program $index', async ({ code }) => {
  const { stdout, stderr } = await createProject().run(process.execPath, '--input-type=module', '-e', code);
  expect(stderr).toBe('');
  for (const [, promised] of code.matchAll(/console\.log\(.*\); \/\/ (.*)/g)) {
    expect(stdout.split('\n')).toContain(promised);
  }
});

// A block that starts with `// NAME.ts` is saved, and a text block shows part of the last output.
// Fragments of Python that need torch are left out.
test.each(['README.md', ...DOCS.filter((page) => page.includes('/guides/'))])(
  'the steps of %s',
  async (page) => {
    const { cwd, run } = createProject();
    let output = '';
    for (const { language, code } of readBlocks(page)) {
      const file = code.match(/^\/\/ (\w+\.ts)\n/)?.[1];
      const isCommand = language === 'sh' && !code.startsWith('npm ');
      if (file) {
        writeFileSync(join(cwd, file), code);
      } else if (isCommand || code.startsWith('import coppice_rl')) {
        const { stdout, stderr } = await (isCommand ? run('sh', '-ec', code) : run('python3', '-c', code));
        output = stdout + stderr;
        expect(output).not.toMatch(/^ +errors +[1-9]/m);
      } else if (language === 'text') {
        // Figures depend on the model, so a line counts up to its first figure, comma or gap.
        for (const line of code.split('\n'))
          expect(output).toContain(line.split(/[\d,]|(?<=\S) {2}/)[0].trim());
      }
    }
    expect(output).not.toBe('');
  },
  180_000,
);
