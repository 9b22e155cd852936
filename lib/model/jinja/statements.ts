// Parses Jinja's statements straight into functions that write text.
import { asCallable, type Expression, Expressions, Scope } from './expressions.js';
import { str } from './print.js';
import type { Tokens } from './tokens.js';
import { Attributes, type Callable, equals, fail, isTrue, iterate, toList, tuple } from './values.js';

/** Returns the loop control that ended it, if one did. */
type Statement = (scope: Scope, output: string[]) => 'break' | 'continue' | undefined;
type Target = (scope: Scope, value: unknown) => void;

export function renderText(statement: Statement, scope: Scope): string {
  const output: string[] = [];
  statement(scope, output);
  return output.join('');
}

function printing(expression: Expression): Statement {
  return (scope, output) => void output.push(str(expression(scope)));
}

function assigning(target: Target, value: Expression): Statement {
  return (scope) => void target(scope, value(scope));
}

function variable(name: string): Target {
  return (scope, value) => scope.variables.set(name, value);
}

/** The `loop` of a `for`. It reads ahead only when asked, as Jinja's does: the loop's `if` may depend on its body. */
class Loop {
  index = -1;
  readonly items: unknown[] = [];
  lastChanged: unknown;

  constructor(private readonly source: Iterator<unknown>) {}

  get(name: string): unknown {
    return Object.hasOwn(LOOP_ATTRIBUTES, name) ? LOOP_ATTRIBUTES[name](this) : undefined;
  }

  /** Reads until there are `count` items, and gives how many there are. */
  read(count = Infinity): number {
    while (this.items.length < count) {
      const { done, value } = this.source.next();
      if (done) break;
      this.items.push(value);
    }
    return this.items.length;
  }

  hasNext(): boolean {
    return this.read(this.index + 2) > this.index + 1;
  }
}

const LOOP_ATTRIBUTES: Record<string, (loop: Loop) => unknown> = {
  index0: ({ index }) => index,
  index: ({ index }) => index + 1,
  first: ({ index }) => index === 0,
  last: (loop) => !loop.hasNext(),
  previtem: ({ items, index }) => items[index - 1],
  nextitem: (loop) => (loop.hasNext() ? loop.items[loop.index + 1] : undefined),
  length: (loop) => loop.read(),
  revindex0: (loop) => loop.read() - loop.index - 1,
  revindex: (loop) => loop.read() - loop.index,
  depth0: () => 0,
  depth: () => 1,
  cycle: (loop) => (args: unknown[]) => args[loop.index % args.length],
  changed: (loop) => (args: unknown[]) => {
    const before = loop.lastChanged;
    loop.lastChanged = tuple(...args);
    return !equals(before, loop.lastChanged);
  },
};

export class Statements {
  private readonly expressions: Expressions;
  private loopDepth = 0;

  constructor(private readonly tokens: Tokens) {
    this.expressions = new Expressions(tokens);
  }

  /** Up to the first of the tags `ends`, which is left unread. Without any, up to the end of the template. */
  block(...ends: string[]): Statement {
    const { tokens } = this;
    const statements: Statement[] = [];
    while (!ends.some((end) => tokens.sees('{%', end))) {
      if (tokens.peek().kind !== 'end') statements.push(this.statement());
      else if (ends.length > 0) tokens.refuse(ends.join(' or '));
      else break;
    }
    return (scope, output) => {
      for (const statement of statements) {
        const control = statement(scope, output);
        if (control) return control;
      }
    };
  }

  private statement(): Statement {
    const { tokens, expressions } = this;
    const { kind, text } = tokens.next();
    if (kind === 'text') return printing(() => text);
    const statement = text === '{{' ? printing(expressions.sequence()) : this.tag();
    tokens.expect(text === '{{' ? '}}' : '%}');
    return statement;
  }

  /** Reads all but the last `%}`. */
  private tag(): Statement {
    const { tokens, expressions } = this;
    if (tokens.skip('if')) return this.conditional();
    if (tokens.skip('for')) return this.loop();
    if (tokens.skip('set')) return this.assignment();
    if (tokens.skip('macro')) {
      const name = tokens.name();
      return assigning(variable(name), this.macro(name, this.parameters(), 'endmacro'));
    }
    if (tokens.skip('call')) return this.callBlock();
    // transformers marks the assistant's text with this tag.
    if (tokens.skip('generation')) return printing(this.captured('endgeneration'));
    if (tokens.skip('filter')) {
      const [filter, body] = [expressions.filter(), this.captured('endfilter')];
      return printing((scope) => filter(body(scope), scope));
    }
    if (tokens.skip('with')) return this.scoped();
    for (const control of ['break', 'continue'] as const)
      if (this.loopDepth > 0 && tokens.skip(control)) return () => control;
    return tokens.refuse('a supported tag');
  }

  private body(end: string): Statement {
    this.tokens.expect('%}');
    const body = this.block(end);
    this.tokens.expect('{%', end);
    return body;
  }

  /** A body that no loop control may leave. */
  private closedBody(end: string): Statement {
    const { loopDepth } = this;
    this.loopDepth = 0;
    const body = this.body(end);
    this.loopDepth = loopDepth;
    return body;
  }

  private captured(end: string): Expression {
    const body = this.closedBody(end);
    return (scope) => renderText(body, new Scope(scope));
  }

  private otherwise(end: string): Statement | undefined {
    if (this.tokens.skip('{%', 'else')) return this.body(end);
    this.tokens.expect('{%', end);
    return undefined;
  }

  private conditional(): Statement {
    const { tokens, expressions } = this;
    const test = expressions.sequence();
    this.endHead();
    const then = this.block('elif', 'else', 'endif');
    const otherwise = tokens.skip('{%', 'elif') ? this.conditional() : this.otherwise('endif');
    return (scope, output) => (isTrue(test(scope)) ? then : otherwise)?.(scope, output);
  }

  /** Jinja allows Python's colon. */
  private endHead(): void {
    this.tokens.skip(':');
    this.tokens.expect('%}');
  }

  private loop(): Statement {
    const { tokens, expressions } = this;
    const target = this.target();
    tokens.expect('in');
    const items = expressions.sequence(() => expressions.or());
    const test = tokens.skip('if') ? expressions.expression() : undefined;
    this.endHead();
    this.loopDepth++;
    const body = this.block('else', 'endfor');
    this.loopDepth--;
    const otherwise = this.otherwise('endfor');

    function* chosen(scope: Scope): Generator<unknown> {
      const inner = new Scope(scope);
      for (const value of iterate(items(scope))) {
        if (test) target(inner, value);
        if (!test || isTrue(test(inner))) yield value;
      }
    }
    return (scope, output) => {
      const loop = new Loop(chosen(scope));
      const attributes = new Attributes(loop);
      let hasFinishedOne = false;
      while (loop.hasNext()) {
        const inner = new Scope(scope); // what one round sets, the next does not see
        inner.variables.set('loop', attributes);
        target(inner, loop.items[++loop.index]);
        const control = body(inner, output);
        if (control === 'break') break;
        hasFinishedOne ||= !control;
      }
      return hasFinishedOne ? undefined : otherwise?.(new Scope(scope), output);
    };
  }

  private target(): Target {
    const targets = [this.singleTarget()];
    while (this.tokens.skip(',')) targets.push(this.singleTarget());
    if (targets.length === 1) return targets[0];
    return (scope, value) => {
      const values = toList(value);
      if (values.length !== targets.length)
        fail(`cannot unpack ${values.length} values into ${targets.length}`);
      for (const [i, target] of targets.entries()) target(scope, values[i]);
    };
  }

  private singleTarget(): Target {
    const { tokens } = this;
    if (tokens.skip('(')) {
      const target = this.target();
      tokens.expect(')');
      return target;
    }
    const name = tokens.name();
    if (!tokens.skip('.')) return variable(name);
    const field = tokens.name();
    return (scope, value) => {
      const owner = scope.get(name);
      if (owner instanceof Attributes && owner.attributes instanceof Map) owner.attributes.set(field, value);
      else fail(`cannot set an attribute of '${name}', which is no namespace`);
    };
  }

  private assignment(): Statement {
    const { tokens, expressions } = this;
    const target = this.target();
    if (tokens.skip('=')) return assigning(target, expressions.sequence());
    const [filter, body] = [tokens.skip('|') && expressions.filter(), this.captured('endset')];
    return assigning(target, filter ? (scope) => filter(body(scope), scope) : body);
  }

  private scoped(): Statement {
    const bindings: [Target, Expression][] = [];
    while (!this.tokens.sees('%}')) {
      const target = this.target();
      this.tokens.expect('=');
      bindings.push([target, this.expressions.expression()]);
      this.tokens.skip(',');
    }
    const body = this.body('endwith');
    return (scope, output) => {
      const inner = new Scope(scope);
      for (const [target, value] of bindings) target(inner, value(scope));
      return body(inner, output);
    };
  }

  /** Names, with their defaults. */
  private parameters(): [string, Expression | undefined][] {
    const { tokens, expressions } = this;
    tokens.expect('(');
    return expressions.list(')', () => [
      tokens.name(),
      tokens.skip('=') ? expressions.expression() : undefined,
    ]);
  }

  private macro(name: string, parameters: [string, Expression | undefined][], end: string): Expression {
    const start = this.tokens.peek();
    const body = this.closedBody(end);
    const [takesMore, takesNamed] = ['varargs', 'kwargs'].map((word) => this.tokens.hasRead(word, start));
    return (scope): Callable =>
      (args, given) => {
        const [inner, named] = [new Scope(scope), new Map(given)];
        for (const [i, [parameter, fallback]] of parameters.entries()) {
          const value =
            i < args.length ? args[i] : named.has(parameter) ? named.get(parameter) : fallback?.(inner);
          if (i >= args.length) named.delete(parameter);
          inner.variables.set(parameter, value);
        }
        if (named.delete('caller')) inner.variables.set('caller', given.get('caller'));
        if (takesMore) inner.variables.set('varargs', tuple(...args.slice(parameters.length)));
        if (takesNamed) inner.variables.set('kwargs', named);
        if ((args.length > parameters.length && !takesMore) || (named.size > 0 && !takesNamed))
          fail(`macro '${name}' got an argument that it does not take`);
        return renderText(body, inner);
      };
  }

  private callBlock(): Statement {
    const parameters = this.tokens.sees('(') ? this.parameters() : [];
    const [name, invoke] = [this.tokens.name(), this.expressions.invocation()];
    const caller = this.macro('caller', parameters, 'endcall');
    return printing((scope) => {
      const macro = asCallable(scope.get(name), name);
      return invoke((args, named) => macro(args, new Map(named).set('caller', caller(scope))), scope);
    });
  }
}
