// Parses Jinja's statements straight into functions that write text.
import { asCallable, type Expression, Expressions, type Filter, Scope } from './expressions.js';
import { str } from './print.js';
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

export class Statements extends Expressions {
  private loopDepth = 0;

  /** Up to the first of the tags `ends`, which is left unread. Without any, up to the end of the template. */
  block(...ends: string[]): Statement {
    const statements: Statement[] = [];
    while (!ends.some((end) => this.sees('{%', end))) {
      if (this.peek().kind !== 'end') statements.push(this.statement());
      else if (ends.length > 0) this.refuse(ends.join(' or '));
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
    const { kind, text } = this.next();
    if (kind === 'text') return printing(() => text);
    return text === '{{' ? this.closedBy('}}', printing(this.sequence())) : this.closedBy('%}', this.tag());
  }

  /** Reads all but the last `%}`. */
  private tag(): Statement {
    if (this.skip('if')) return this.conditional();
    if (this.skip('for')) return this.loop();
    if (this.skip('set')) return this.assignment();
    if (this.skip('macro')) {
      const name = this.name();
      return assigning(variable(name), this.macro(name, this.parameters(), 'endmacro'));
    }
    if (this.skip('call')) return this.callBlock();
    // transformers marks the assistant's text with this tag.
    if (this.skip('generation')) return printing(this.captured('endgeneration'));
    if (this.skip('filter')) return printing(this.captured('endfilter', this.filter()));
    if (this.skip('with')) return this.scoped();
    for (const control of ['break', 'continue'] as const)
      if (this.loopDepth > 0 && this.skip(control)) return () => control;
    return this.refuse('a supported tag');
  }

  private body(end: string): Statement {
    this.expect('%}');
    const body = this.block(end);
    this.expect('{%', end);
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

  private captured(end: string, filter: Filter = (text) => text): Expression {
    const body = this.closedBody(end);
    return (scope) => filter(renderText(body, new Scope(scope)), scope);
  }

  private otherwise(end: string): Statement | undefined {
    if (this.skip('{%', 'else')) return this.body(end);
    this.expect('{%', end);
    return undefined;
  }

  private conditional(): Statement {
    const test = this.sequence();
    this.endHead();
    const then = this.block('elif', 'else', 'endif');
    const otherwise = this.skip('{%', 'elif') ? this.conditional() : this.otherwise('endif');
    return (scope, output) => (isTrue(test(scope)) ? then : otherwise)?.(scope, output);
  }

  /** Jinja allows Python's colon. */
  private endHead(): void {
    this.skip(':');
    this.expect('%}');
  }

  private loop(): Statement {
    const target = this.closedBy('in', this.target());
    const items = this.sequence(() => this.or());
    const test = this.skip('if') ? this.expression() : undefined;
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
    while (this.skip(',')) targets.push(this.singleTarget());
    if (targets.length === 1) return targets[0];
    return (scope, value) => {
      const values = toList(value);
      if (values.length !== targets.length)
        fail(`cannot unpack ${values.length} values into ${targets.length}`);
      for (const [i, target] of targets.entries()) target(scope, values[i]);
    };
  }

  private singleTarget(): Target {
    if (this.skip('(')) return this.closedBy(')', this.target());
    const name = this.name();
    if (!this.skip('.')) return variable(name);
    const field = this.name();
    return (scope, value) => {
      const owner = scope.get(name);
      if (owner instanceof Attributes && owner.attributes instanceof Map) owner.attributes.set(field, value);
      else fail(`cannot set an attribute of '${name}', which is no namespace`);
    };
  }

  private assignment(): Statement {
    const target = this.target();
    if (this.skip('=')) return assigning(target, this.sequence());
    return assigning(target, this.captured('endset', this.skip('|') ? this.filter() : undefined));
  }

  private scoped(): Statement {
    const bindings: [Target, Expression][] = [];
    while (!this.sees('%}')) {
      bindings.push([this.closedBy('=', this.target()), this.expression()]);
      this.skip(',');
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
    this.expect('(');
    return this.list(')', () => [this.name(), this.skip('=') ? this.expression() : undefined]);
  }

  private macro(name: string, parameters: [string, Expression | undefined][], end: string): Expression {
    const start = this.peek();
    const body = this.closedBody(end);
    const [takesMore, takesNamed] = ['varargs', 'kwargs'].map((word) => this.hasRead(word, start));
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
    const parameters = this.sees('(') ? this.parameters() : [];
    const [name, invoke] = [this.name(), this.invocation()];
    const caller = this.macro('caller', parameters, 'endcall');
    return printing((scope) => {
      const macro = asCallable(scope.get(name), name);
      return invoke((args, named) => macro(args, new Map(named).set('caller', caller(scope))), scope);
    });
  }
}
