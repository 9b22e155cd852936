// Flags from a JSON or YAML file. A value goes through its flag's own parser, so the two accept the same.
import { type Command, InvalidArgumentError, type Option } from 'commander';
import { CoppiceError, describe, invalid, messageOf } from '../core/errors.js';
import { readWholeText } from '../text/decode.js';
import { sameName } from '../text/names.js';
import { isRow } from '../text/record.js';

/** Sets the options of `command` that the command line did not. */
export async function applyConfig(command: Command, path: string): Promise<void> {
  const seen = new Map<Option, string>();
  for (const [key, value] of Object.entries(await readConfig(path))) {
    const where = `${path}: '${key}'`;
    const option = command.options.find(
      (each) =>
        each.name() !== 'config' && (sameName(each.name(), key) || sameName(each.attributeName(), key)),
    );
    if (!option) {
      const problem = `is not a flag that a config file can set; see coppice ${command.name()} --help`;
      throw new CoppiceError('INVALID_ARGUMENT', `${where} ${problem}`);
    }
    if (seen.has(option))
      throw new CoppiceError('INVALID_ARGUMENT', `${where} repeats '${seen.get(option)}'`);
    seen.set(option, key);
    if (value === null) continue;

    const name = option.attributeName();
    const parsed = option.required ? argumentOf(option, value, where) : switchOf(option, key, value, where);
    if (command.getOptionValueSource(name) !== 'cli')
      command.setOptionValueWithSource(name, parsed, 'config');
  }
}

async function readConfig(path: string): Promise<Record<string, unknown>> {
  const { parse } = await import('yaml'); // of which JSON is a subset
  let config: unknown;
  try {
    config = parse(await readWholeText(path), { logLevel: 'error' }) ?? {};
  } catch (cause) {
    throw new CoppiceError('INVALID_ARGUMENT', `--config: cannot read ${path}: ${messageOf(cause)}`, {
      cause,
    });
  }
  if (isRow(config)) return config;
  throw invalid(`--config: ${path}`, 'flags and their values, such as "steps: 50"', config);
}

/** `no-chat: true` and `chat: false` say the same. */
function switchOf(option: Option, key: string, value: unknown, where: string): boolean {
  if (typeof value !== 'boolean') throw invalid(where, 'true or false', value);
  return option.negate && sameName(option.name(), key) ? !value : value;
}

function argumentOf(option: Option, value: unknown, where: string): unknown {
  let parsed = option.defaultValue;
  for (const text of textsOf(option, value, where)) {
    try {
      parsed = option.parseArg ? option.parseArg(text, parsed) : text;
    } catch (error) {
      if (!(error instanceof InvalidArgumentError)) throw error;
      throw new CoppiceError('INVALID_ARGUMENT', `${where}: ${describe(value)} is invalid. ${error.message}`);
    }
  }
  if (Array.isArray(value) && !Array.isArray(parsed))
    throw invalid(where, value.length > 0 ? 'one value' : 'a value', value);
  return parsed;
}

/** As they would stand on the command line. A list repeats the flag. */
function textsOf(option: Option, value: unknown, where: string): string[] {
  if (isRow(value) && option.flags.endsWith('<json>')) return [JSON.stringify(value)];
  if (isRow(value) && /<(pairs|name\[=weight\])>$/.test(option.flags))
    return Object.entries(value).map((pair) => pair.join('='));
  return [value].flat().map((item) => {
    // YAML reads 007 as the number 7, which text must not become.
    const isText = !option.parseArg || option.flags.endsWith('<text>');
    if (typeof item === 'string' || (typeof item === 'number' && !isText)) return String(item);
    throw invalid(where, isText ? 'text, in quotes if need be' : `a value for ${option.flags}`, item);
  });
}
