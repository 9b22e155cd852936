// Runs inside QuickJS, from its source text: it may use nothing from outside itself.

/** What a test needs and the sandbox lacks. Any other unknown name may be one for the program to define. */
export function findUnsupported(
  source: string,
  load: (name: string) => unknown,
  assert: object,
): string | undefined {
  // Without comments, and with each string as "its index".
  const strings: string[] = [];
  const code = source.replace(
    /\/\/.*|\/\*[\s\S]*?\*\/|"[^"\\\n]*(?:\\.[^"\\\n]*)*"|'[^'\\\n]*(?:\\.[^'\\\n]*)*'|`[^`]*`/g,
    (text) => (text[0] === '/' ? ' ' : `"${strings.push(text.slice(1, -1)) - 1}"`),
  );
  const uses = (pattern: string) =>
    Array.from(code.matchAll(new RegExp(`(?<![\\w$.])${pattern}`, 'g')), (match) => match[1]);
  const declares = (name: string) =>
    uses(`(?:(?:function|class|const|let|var)\\s+(?:\\{[^}]*)?${name}\\b|${name}\\s*=(?!=))`).length > 0;

  for (const index of uses('require\\(\\s*"(\\d+)"\\s*\\)')) {
    try {
      load(strings[Number(index)]);
    } catch {
      return `the sandbox has no module '${strings[Number(index)]}'`;
    }
  }
  const method = uses('assert\\.(\\w+)\\(').find((name) => !(name in assert));
  if (method && !/\b(?:function|class)\s+assert\b|\bassert\s*=\s*\{/.test(code)) {
    return `the sandbox has no assert.${method}`;
  }
  const global = [
    ...uses('(test|it|describe|suite)\\(\\s*"\\d+"\\s*,\\s*(?:async\\b|function\\b|\\(?\\w*\\)?\\s*=>)'),
    // Beside other checks, `expect` may be the function under test.
    ...(/\b(?:assert|throw)\b/.test(code) ? [] : uses('(expect)\\(')),
    ...uses('(jest|Buffer|TextEncoder|TextDecoder|URL|URLSearchParams|structuredClone|performance)[.(]'),
  ].find((name) => !(name in globalThis) && !declares(name));
  return global && `the sandbox has no global '${global}'`;
}
