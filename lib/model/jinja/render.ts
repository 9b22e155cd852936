// Jinja as transformers runs it. What is not built here fails by name.
// No library can do this: minijinja-js sorts the keys of dicts and has no `break`, and both it and @huggingface/jinja
// write `true` for `True`, so each gets more than half of TRL's templates wrong.
import strftime from 'strftime';
import { Scope } from './expressions.js';
import { str } from './print.js';
import { renderText, Statements } from './statements.js';
import * as py from './values.js';
import { Attributes, type Callable, type Dict, fail, signature } from './values.js';

/** The variables hold JSON's types alone. `strftime_now` formats `now` in UTC; without it, the local time. */
export type Render = (variables: Record<string, unknown>, now?: Date) => string;

/** The sandbox's. */
const MAX_RANGE = 100_000;

function range(args: unknown[]): number[] {
  const [start, stop, step = 1] = (args.length === 1 ? [0, ...args] : args).map(py.asInt);
  const length = Math.ceil((stop - start) / (step || fail('a range cannot have a step of 0')));
  if (length > MAX_RANGE) fail(`a range has at most ${MAX_RANGE} items`);
  return Array.from({ length }, (_, i) => start + i * step);
}

function dict([given]: unknown[], named: Dict): Dict {
  const pairs = given instanceof Map ? Array.from(given) : py.toList(given).map(py.toList);
  return new Map([...pairs, ...named].map(([key, value]) => [py.asKey(key), value]));
}

const GLOBALS: Record<string, Callable> = {
  range,
  dict,
  namespace: (args, named) => new Attributes(dict(args, named)),
  raise_exception: signature('message', (message) => fail(str(message))),
};

export function compile(source: string): Render {
  const template = new Statements(source).block();
  return (variables, now) => {
    const strftimeNow = signature('format', (format) =>
      (now ? strftime.utc() : strftime)(py.asString(format), now ?? new Date()),
    );
    const globals = new Scope(null, new Map(Object.entries({ ...GLOBALS, strftime_now: strftimeNow })));
    return renderText(template, new Scope(globals, py.fromJson(variables) as Dict));
  };
}
