// Flags, derived from the schemas of the options that they set.
import { type Command, InvalidArgumentError, Option } from 'commander';
import * as v from 'valibot';
import { messageOf } from '../core/errors.js';
import * as s from '../core/schema.js';

/** What valibot's schemas show of themselves. */
type Node = s.Schema & { wrapped?: Node; item?: Node; options?: string[] };

const kebab = (name: string) => name.replace(/[A-Z]/g, (letter) => `-${letter.toLowerCase()}`);

/** Adds a group of flags: `--max-tokens` for `maxTokens`, and `--no-chat` for a `chat` that defaults to true. */
export function addFlags(command: Command, heading: string, fields: s.Fields): Command {
  command.optionsGroup(`${heading}:`);
  for (const [name, schema] of Object.entries(fields)) {
    command.addOption(flagFor(name, schema));
    const { negated }: s.Description = v.getMetadata(schema);
    if (negated) command.option(`--no-${kebab(name)}`, negated);
  }
  return command;
}

/** The flags of a job under their headings, with --json under `jsonUnder`. */
export function addJobFlags(
  command: Command,
  groups: Record<string, s.Fields>,
  jsonUnder = 'Output',
): Command {
  const json = s.option(s.boolean, 'print the summary as JSON');
  for (const [heading, fields] of Object.entries(groups))
    addFlags(command, heading, heading === jsonUnder ? { ...fields, json } : fields);
  return command;
}

/** The options that the user set, without those of the command line itself. The job checks them, and has the defaults. */
export function givenOptions(command: Command): never {
  const { json: _json, config: _config, ...options } = command.opts();
  const isGiven = ([name]: [string, unknown]) => command.getOptionValueSource(name) !== 'default';
  return Object.fromEntries(Object.entries(options).filter(isGiven)) as never;
}

function flagFor(name: string, schema: Node): Option {
  const value = schema.wrapped ?? schema;
  const { argument, shown, fromText, ...description }: s.Description = {
    ...v.getMetadata(value),
    ...v.getMetadata(schema),
  };
  const about = description.about?.replace(
    /`(\w+)(?:: ([^`]+))?`/g,
    (_, option, text) => `--${kebab(option)}${text ? ` ${text}` : ''}`,
  );
  const fallback = v.getDefault(schema);
  if (value.type === 'boolean') {
    if (fallback === true) return new Option(`--no-${kebab(name)}`, about);
    return new Option(`--${kebab(name)}`, about).default(fallback);
  }
  const usual = value.type === 'number' ? 'n' : 'name';
  // An argument such as '[url]' may be left out.
  const placeholder = argument?.startsWith('[') ? argument : `<${argument ?? usual}>`;
  const help = fallback === undefined && shown ? `${about} (default: ${shown})` : about;
  const option = new Option(`--${kebab(name)} ${placeholder}`, help).default(fallback, shown);
  option.makeOptionMandatory(!schema.wrapped);
  if (value.type === 'picklist' && !fromText) return option.choices(value.options ?? []);
  return option.argParser((text, earlier) => {
    try {
      return checked(value, fromText ? fromText(text, earlier) : read(value, text, earlier, fallback));
    } catch (error) {
      throw new InvalidArgumentError(`${messageOf(error)}.`); // Commander adds the flag and its text
    }
  });
}

/** A flag for a list is repeated. */
function read(schema: Node, text: string, earlier?: unknown, fallback?: unknown): unknown {
  if (schema.item) return [...(earlier === fallback ? [] : (earlier as unknown[])), read(schema.item, text)];
  const { fromText }: s.Description = v.getMetadata(schema);
  if (fromText) return fromText(text, undefined);
  // Not -0, which a manifest would not give back.
  return schema.type === 'number' && s.DECIMAL.test(text) ? Number(text) + 0 : text;
}

function checked(schema: s.Schema, value: unknown): unknown {
  const { issues } = v.safeParse(schema, value, { abortEarly: true });
  const isWithinObject = issues?.[0].path?.some(({ key }) => typeof key === 'string');
  if (issues && !isWithinObject && !s.isObject(value)) throw new Error(`Expected ${issues[0].message}`);
  return s.parse('the value', schema, value);
}

let flags: readonly Option[] = [];

/** From now on, messages name this command's flags. */
export function speakOf(command: Command): void {
  flags = command.options;
}

/** Lower layers write an option as `maxTokens` or `lastTurn: context`, in backquotes. Here they become flags. */
export function withFlagNames(message: string): string {
  const at = message.search(/(?<=; the (first|last): |episode that failed: )/);
  return at < 0 ? nameFlags(message) : nameFlags(message.slice(0, at)) + wordEpisodeError(message.slice(at));
}

/** An episode's error may be the user's own text, so only the phrases in which we name an option are touched. */
export function wordEpisodeError(error: string): string {
  return error.replace(
    /\(timeoutMs, `\w+`\)|out of memory \(`rewardMemory`\)|raise `cacheBytes`|float16, `kvDtype: bf16`/g,
    nameFlags,
  );
}

function nameFlags(message: string): string {
  return message.replace(/`(\w+)(?:: ([^`\n]+))?`/g, (quoted, name: string, value?: string) => {
    const attribute = name.replace(/Bytes$/, 'Size'); // a flag takes a size, such as 2G, in place of bytes
    const named = flags.filter((each) => each.attributeName() === attribute);
    const option = named.find(({ negate }) => negate === (value === 'false')) ?? named[0];
    if (!option) return quoted;
    return value === undefined || !(option.required || option.optional)
      ? `${option.long}`
      : `${option.long} ${value}`;
  });
}
