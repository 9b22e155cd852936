// Flags from a JSON or YAML file. A value goes through its flag's own parser, so the two accept the same.
import type { Command, Option } from 'commander';
import { badOptions, describe, invalid, messageOf } from '../core/errors.js';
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
      throw badOptions(`${where} ${problem}`);
    }
    if (seen.has(option)) throw badOptions(`${where} repeats '${seen.get(option)}'`);
    seen.set(option, key);
    if (value === null) continue;

    const name = option.attributeName();
    const parsed = option.required
      ? parseArgument(option, value, where)
      : parseSwitch(option, key, value, where);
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
    throw badOptions(`--config: cannot read ${path}: ${messageOf(cause)}`, { cause });
  }
  if (isRow(config)) return config;
  throw invalid(`--config: ${path}`, 'flags and their values, such as "steps: 50"', config);
}

/** `no-chat: true` and `chat: false` say the same. */
function parseSwitch(option: Option, key: string, value: unknown, where: string): boolean {
  if (typeof value !== 'boolean') throw invalid(where, 'true or false', value);
  return option.negate && sameName(option.name(), key) ? !value : value;
}

function parseArgument(option: Option, value: unknown, where: string): unknown {
  let parsed = option.defaultValue;
  for (const item of listItems(option, value)) {
    if (typeof item !== 'string' && typeof item !== 'number')
      throw invalid(where, `a value for ${option.flags}`, item);
    try {
      parsed = option.parseArg?.(String(item), parsed);
    } catch (error) {
      throw badOptions(`${where}: ${describe(value)} is invalid. ${messageOf(error)}`);
    }
    // YAML reads 007 as the number 7, which text must not become. A name in a list, such as the folder 2024, may.
    if (typeof item === 'number' && (typeof parsed === 'string' || option.flags.endsWith('<text>')))
      throw invalid(where, 'text, in quotes if need be', item);
  }
  if (Array.isArray(value) && !Array.isArray(parsed))
    throw invalid(where, value.length > 0 ? 'one value' : 'a value', value);
  return parsed;
}

/** As they would stand on the command line. A list repeats the flag. */
function listItems({ flags }: Option, value: unknown): unknown[] {
  if (isRow(value) && flags.endsWith('<json>')) return [JSON.stringify(value)];
  if (isRow(value) && /<(pairs|name\[=weight\])>$/.test(flags))
    return Object.entries(value).map((pair) => pair.join('='));
  return [value].flat();
}
