// The installed package. Its code runs from lib/ in tests and from bundles in dist/ otherwise.
import { createRequire } from 'node:module';
import { dirname, join } from 'node:path';

const require = createRequire(import.meta.url);
const ROOT = dirname(require.resolve('coppice/package.json'));

export const VERSION: string = require('coppice/package.json').version;

export function packagePath(path: string): string {
  return join(ROOT, path);
}
