// Joins a compiled module and those that it imports into one script, so that a page needs no bundler.
import { readFile } from 'node:fs/promises';
import { CoppiceError } from '../../../errors.js';

const IMPORT = /^import \{([^}]*)\} from '(\.[^']+)';$/gm;
const EXPORT = /^export (?=(?:function|const|class) (\w+))/gm;

/** The modules may import names by relative paths, without cycles, and export declarations. */
export async function inlineScript(entry: URL): Promise<string> {
  const names = new Map<string, string>();
  const modules: string[] = [];
  const include = async (url: URL): Promise<void> => {
    if (names.has(url.href)) return;
    const name = `module${names.size}`;
    names.set(url.href, name);
    const source = await readFile(url, 'utf8');
    for (const [, , path] of source.matchAll(IMPORT)) await include(new URL(path, url));
    const exported = Array.from(source.matchAll(EXPORT), ([, declared]) => declared);
    const body = source
      .replace(
        IMPORT,
        (_, list, path) =>
          `const {${list.replaceAll(' as ', ': ')}} = ${names.get(new URL(path, url).href)};`,
      )
      .replace(EXPORT, '');
    if (/^(?:import|export) |<\/script|<!--/im.test(body))
      throw new CoppiceError('INTERNAL', `${url.pathname} cannot be put into a page`);
    modules.push(`const ${name} = (() => {\n${body}return { ${exported.join(', ')} };\n})();`);
  };
  await include(entry);
  return modules.join('\n');
}
