// Parses Jinja's expressions straight into functions of the variables in scope.
import { builtin } from './filters.js';
import { attribute, item, slice } from './members.js';
import { ARITHMETIC, COMPARISONS, type Operators, product } from './operators.js';
import { Tokens } from './tokens.js';
import * as py from './values.js';
import { type Callable, type Dict, fail, Tuple } from './values.js';

export class Scope {
  constructor(
    readonly parent: Scope | null,
    readonly variables: Dict = new Map(),
  ) {}

  get(name: string): unknown {
    const value = this.variables.get(name);
    return value !== undefined || this.variables.has(name) ? value : this.parent?.get(name);
  }
}

export type Expression = (scope: Scope) => unknown;
/** Calls a function with the arguments in the template, after any `leading` ones. */
type Invocation = (callee: Callable, scope: Scope, ...leading: unknown[]) => unknown;
/** A chain of filters. */
export type Filter = (value: unknown, scope: Scope) => unknown;

const CONSTANTS = new Map(
  Object.entries({ true: true, True: true, false: false, False: false, none: null, None: null }),
);
const NO_NAMES: Dict = new Map();
const ESCAPE = /\\(?:([0-7]{1,3})|(x\p{AHex}{2}|u\p{AHex}{4}|U\p{AHex}{8})|([\nabfnrtv\\'"]))/gu;
const ESCAPED: Record<string, string> = { a: '\x07', b: '\b', f: '\f', n: '\n', r: '\r', t: '\t', v: '\v' };

function unquote(literal: string): string {
  return literal.slice(1, -1).replace(ESCAPE, (_, octal, hex, letter) => {
    if (letter) return letter === '\n' ? '' : (ESCAPED[letter] ?? letter);
    return String.fromCodePoint(Number(octal ? `0o${octal}` : `0x${hex.slice(1)}`));
  });
}

export const asCallable = (value: unknown, name: string): Callable =>
  typeof value === 'function' ? (value as Callable) : fail(`cannot call '${name}'`);

export class Expressions extends Tokens {
  /** One expression, or a tuple of them without brackets. */
  sequence(parse: () => Expression = () => this.expression()): Expression {
    const items = [parse()];
    if (!this.sees(',')) return items[0];
    while (this.skip(',') && ![')', '%}', '}}'].some((end) => this.sees(end))) items.push(parse());
    return (scope) => Tuple.from(items, (one) => one(scope));
  }

  expression(): Expression {
    let result = this.or();
    while (this.skip('if')) {
      const [then, test] = [result, this.or()];
      const otherwise = this.skip('else') ? this.expression() : undefined;
      result = (scope) => (py.isTrue(test(scope)) ? then(scope) : otherwise?.(scope));
    }
    return result;
  }

  /** An expression without `if`. */
  or(): Expression {
    return this.logical('or', () => this.logical('and', () => this.not()));
  }

  /** Items between commas, up to and with the closing bracket. */
  list<T>(end: string, parse: () => T): T[] {
    const items: T[] = [];
    while (!this.skip(end)) {
      items.push(parse());
      if (!this.sees(end)) this.expect(',');
    }
    return items;
  }

  /** Arguments in brackets, if there are any. */
  invocation(): Invocation {
    if (!this.skip('(')) return (callee, _, ...leading) => callee(leading, NO_NAMES);
    const parts = this.list(')', () => {
      const isNamed = this.peek().kind === 'name' && this.peek(1).text === '=';
      const name = isNamed || this.sees('*') || this.sees('**') ? this.next().text : undefined;
      if (isNamed) this.next();
      return { name, value: this.expression() };
    });
    return (callee, scope, ...args) => {
      const named: Dict = new Map();
      for (const { name, value } of parts) {
        if (name === undefined) args.push(value(scope));
        else if (name === '*') args.push(...py.toList(value(scope)));
        else if (name === '**') for (const [key, one] of py.asDict(value(scope))) named.set(key, one);
        else named.set(name, value(scope));
      }
      return callee(args, named);
    };
  }

  /** After a `|`. */
  filter(): Filter {
    const [filter, invoke] = [builtin('filter', this.name()), this.invocation()];
    const rest = this.skip('|') ? this.filter() : undefined;
    return (value, scope) =>
      rest ? rest(invoke(filter, scope, value), scope) : invoke(filter, scope, value);
  }

  private logical(word: 'and' | 'or', parse: () => Expression): Expression {
    const left = parse();
    if (!this.skip(word)) return left;
    const right = this.logical(word, parse);
    return (scope) => {
      const value = left(scope);
      return py.isTrue(value) === (word === 'or') ? value : right(scope);
    };
  }

  private not(): Expression {
    if (!this.skip('not')) return this.comparison();
    const operand = this.not();
    return (scope) => !py.isTrue(operand(scope));
  }

  private operator(operators: Operators): Operators[string] | undefined {
    return Object.entries(operators).find(([symbol]) => this.skip(...symbol.split(' ')))?.[1];
  }

  /** `a < b < c` is `a < b and b < c`. */
  private comparison(left = this.arithmetic(0), operator = this.operator(COMPARISONS)): Expression {
    if (!operator) return left;
    const [right, following] = [this.arithmetic(0), this.operator(COMPARISONS)];
    const rest = following && this.comparison(right, following);
    return (scope) => operator(left(scope), right(scope)) && (!rest || rest(scope));
  }

  private arithmetic(level: number): Expression {
    if (level === ARITHMETIC.length) return this.filtered(this.signed());
    let result = this.arithmetic(level + 1);
    for (;;) {
      const operator = this.operator(ARITHMETIC[level]);
      if (!operator) return result;
      const [left, right] = [result, this.arithmetic(level + 1)];
      result = (scope) => operator(left(scope), right(scope));
    }
  }

  private filtered(operand: Expression): Expression {
    if (this.skip('is')) return this.filtered(this.test(operand));
    if (!this.skip('|')) return operand;
    const filter = this.filter();
    return this.filtered((scope) => filter(operand(scope), scope));
  }

  /** After `is`. One argument needs no brackets. */
  private test(operand: Expression): Expression {
    const [isNegated, test] = [this.skip('not'), builtin('test', this.name())];
    const { kind, text } = this.peek();
    const isBare = kind === 'symbol' ? text === '[' || text === '{' : !['else', 'or', 'and'].includes(text);
    const argument = isBare ? this.postfix(this.primary()) : undefined;
    const invoke: Invocation = argument
      ? (callee, scope, value) => callee([value, argument(scope)], NO_NAMES)
      : this.invocation();
    return (scope) => invoke(test, scope, operand(scope)) !== isNegated;
  }

  private signed(): Expression {
    const sign = this.skip('-') ? -1 : this.skip('+') ? 1 : 0;
    if (sign === 0) return this.postfix(this.primary());
    const operand = this.signed();
    return (scope) => product(sign, operand(scope));
  }

  private postfix(owner: Expression): Expression {
    if (this.sees('(')) {
      const [name, invoke] = [this.peek(-1).text, this.invocation()];
      return this.postfix((scope) => invoke(asCallable(owner(scope), name), scope));
    }
    if (this.skip('[')) return this.postfix(this.subscript(owner));
    if (!this.skip('.')) return owner;
    const key = this.peek().kind === 'number' ? Number(this.next().text) : this.name();
    return this.postfix((scope) =>
      typeof key === 'number' ? item(owner(scope), key) : attribute(owner(scope), key),
    );
  }

  private subscript(owner: Expression): Expression {
    const bounds: Expression[] = [];
    do bounds.push(this.sees(':') || this.sees(']') ? () => null : this.expression());
    while (bounds.length < 3 && this.skip(':'));
    this.expect(']');
    const [start, stop, step = () => null] = bounds;
    if (bounds.length === 1) return (scope) => item(owner(scope), start(scope));
    return (scope) => slice(owner(scope), start(scope), stop(scope), step(scope));
  }

  private primary(): Expression {
    if (this.skip('(', ')')) return () => new Tuple();
    if (this.skip('(')) return this.closedBy(')', this.sequence());
    if (this.skip('[')) {
      const items = this.list(']', () => this.expression());
      return (scope) => items.map((one) => one(scope));
    }
    if (this.skip('{')) {
      const entries = this.list('}', () => [this.closedBy(':', this.expression()), this.expression()]);
      return (scope) => new Map(entries.map(([key, value]) => [py.asKey(key(scope)), value(scope)]));
    }
    if (this.peek().kind === 'name') {
      const name = this.name();
      return CONSTANTS.has(name) ? () => CONSTANTS.get(name) : (scope) => scope.get(name);
    }
    const value = this.literal();
    return () => value;
  }

  private literal(): unknown {
    if (this.peek().kind === 'number') {
      const digits = this.next().text.replaceAll('_', '');
      return /\D/.test(digits) ? py.float(Number(digits)) : Number(digits);
    }
    if (this.peek().kind !== 'string') this.refuse('an expression');
    let text = '';
    while (this.peek().kind === 'string') text += unquote(this.next().text);
    return text;
  }
}
