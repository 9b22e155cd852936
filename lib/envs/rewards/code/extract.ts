// Finds the program in a completion.
import type { Language } from '../../sandbox/sandbox.js';
import { entryName, languageNamed, type Problem } from './row.js';

interface Block {
  /** The word after the opening fence, or ''. */
  tag: string;
  code: string;
}

/** A block that is never closed runs to the end. */
export function fencedBlocks(text: string): Block[] {
  const blocks: { tag: string; lines: string[] }[] = [];
  let open: { indent: number; fence: string } | undefined;
  for (const line of text.split(/\r?\n/)) {
    const indent = line.length - line.trimStart().length;
    const bare = line.trim();
    if (!open) {
      // A tagged fence may follow a sentence on its line.
      const [, fence, tag] = /^(`{3,}|~{3,}) ?([\w+#-]*)[^`]*$/.exec(bare) ?? /(```)(\w+)$/.exec(bare) ?? [];
      if (fence === undefined) continue;
      open = { indent, fence };
      blocks.push({ tag, lines: [] });
    } else if (bare.startsWith(open.fence) && indent < open.indent + 4) open = undefined;
    else blocks.at(-1)?.lines.push(line.slice(Math.min(indent, open.indent)));
  }
  return blocks.map(({ tag, lines }) => ({ tag, code: lines.join('\n') }));
}

const DEFINITIONS: Record<Language, RegExp> = {
  python: /^(?:(?:async )?def|class) +([\p{ID_Continue}]+)|^([\p{ID_Continue}]+) *= *lambda\b/gmu,
  javascript:
    /^(?:export )?(?:default )?(?:(?:async )?function\*?|class|const|let|var) +([\p{ID_Continue}$]+)/gmu,
};

const COMMENTS: Record<Language, RegExp> = {
  python: /#.*/g,
  javascript: /\/\/.*|\/\*[\s\S]*?(?:\*\/|$)/g,
};

/** The names that code defines at its top level, each with where it last does. */
function definitions(code: string, language: Language): Map<string, number> {
  return new Map(
    [...code.matchAll(DEFINITIONS[language])].map((match) => [match[1] ?? match[2], match.index]),
  );
}

export interface Extracted {
  code: string;
  /** The prompt's code, where `code` does not hold it. */
  preamble?: string;
  /** The prompt's code, whole and up to the function that the tests call. */
  prompts: string[];
}

/** `text` is a reply without its reasoning. `prompt` counts only if it is code, or holds the start of the function. */
export function extractProgram(text: string, prompt: string, problem: Problem): Extracted {
  const { language } = problem;
  const wanted = wantedNames(problem);
  const definedAt = (code: string) =>
    [...definitions(code, language)].findLast(([name]) => wanted.has(name))?.[1];
  const isSolution = (code: string) => definedAt(code) !== undefined;

  const stub = fencedBlocks(prompt).findLast(({ code }) => isSolution(code))?.code ?? prompt;
  const stubAt = definedAt(stub);
  const beforeFence = text.split(/^```/m, 1)[0];
  const block = chooseBlock(text, language, isSolution);
  const isIndented = /^(\r?\n)*( {2}|\t)(?!\s*```)/.test(text);
  const continuesStub = stubAt !== undefined && isIndented && !isSolution(block ?? '');
  const code = continuesStub ? beforeFence : (block ?? beforeFence);

  // LeetCode's rows keep their imports and helpers in a prompt that is only code.
  if (stubAt === undefined) {
    return problem.entryPoint === undefined
      ? { code, prompts: [] }
      : { code, preamble: prompt, prompts: [prompt] };
  }
  const preamble = stub.slice(0, stubAt).replace(/^@.*\n$/m, '');
  const prompts = [stub, preamble];
  // The prompt's function may work as it stands.
  if (code.replace(COMMENTS[language], '').trim() === '') return { code: '', prompts };
  if (!continuesStub && isSolution(code)) return { code, preamble, prompts };
  const startsLine = !stub.endsWith('\n') && stub !== prompt;
  return { code: stub + (startsLine ? '\n' : '') + code, prompts };
}

/** The last block that defines what the tests call, since an example of its use often follows. */
function chooseBlock(text: string, language: Language, isSolution: (code: string) => boolean) {
  const blocks = fencedBlocks(text).filter(({ code }) => code.trim() !== '');
  const tagged = blocks.filter(({ tag }) => languageNamed(tag) === language);
  const untagged = blocks.filter(({ tag }) => tag === '');
  const solves = ({ code }: Block) => isSolution(code);
  const solution = tagged.findLast(solves) ?? untagged.findLast(solves);
  // The prompt may have opened a block, which the completion only closes.
  if (!solution && isSolution(text.split(/^```/m, 1)[0])) return undefined;
  return (solution ?? tagged.at(-1) ?? untagged.at(-1))?.code;
}

function wantedNames({ entryPoint, tests }: Problem): Set<string> {
  if (entryPoint !== undefined) return new Set([entryName(entryPoint)]);
  const calls = tests.flatMap((test) => ('call' in test ? [test.call.name] : []));
  if (calls.length > 0) return new Set([...calls, 'Solution']);
  const source = tests.map((test) => ('source' in test ? test.source : '')).join('\n');
  // Called, or given another name, as in `let candidate = add;`.
  const used = source.matchAll(
    /(?<![\p{ID_Continue}$.])([\p{ID_Continue}$]+)\(|candidate = ([\p{ID_Continue}$]+)/gu,
  );
  return new Set([...used].map((match) => match[1] ?? match[2]));
}
