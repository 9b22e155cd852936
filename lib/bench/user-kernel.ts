// A user's module of kernels. docs/reference/bench.md has the contract.
import { basename, resolve } from 'node:path';
import { badOptions, invalid, messageOf } from '../core/errors.js';
import { importModule, MODULE_PATH } from '../envs/runtime/modules.js';
import { isRow } from '../text/record.js';

const LOSSES = ['policyLoss', 'logitsLoss', 'headLoss', 'valueLoss'];
export const CONTRACTS = ['matmul', 'attention', 'sample', 'tokenLogprobs', ...LOSSES, 'grpo', 'gae'];

/** Not timed. It returns the function that is, or nothing for inputs that it does not take. */
export type UserKernel = (input: object) => unknown;

export interface UserModule {
  name: string;
  kernels: Readonly<Record<string, UserKernel>>;
}

export async function loadUserModule(path: string): Promise<UserModule> {
  if (!MODULE_PATH.test(path)) throw invalid('`kernel`', 'the path of a .ts or .js module', path);
  const exported = await importModule<unknown>(resolve(path)).catch((cause) => {
    throw badOptions(`\`kernel\`: cannot load ${path}: ${messageOf(cause)}`, {
      cause,
    });
  });
  const expected = `a default export with functions named ${CONTRACTS.join(', ')}`;
  if (!isRow(exported) || Object.keys(exported).length === 0)
    throw invalid(`\`kernel\` ${path}`, expected, exported);
  for (const [key, kernel] of Object.entries(exported)) {
    if (!CONTRACTS.includes(key)) throw invalid(`\`kernel\` ${path}`, expected, key);
    if (typeof kernel !== 'function') throw invalid(`\`kernel\` ${path}: ${key}`, 'a function', kernel);
  }
  return { name: basename(path), kernels: exported as UserModule['kernels'] };
}
