// Arithmetic as a tree, with Python's precedence. The calculator and Countdown both read it.

/** An operator, a function or a constant has a name. The sign in -x is 'negate'. */
export type Expression<Num> = Num | { name: string; operands: Expression<Num>[] };

/** Bounds the depth of the recursion too. */
const MAX_LENGTH = 1000;

const SPELLINGS: Readonly<Record<string, string>> = {
  '**': '^',
  '×': '*',
  '·': '*',
  '÷': '/',
  '−': '-',
  π: 'pi',
};
const TOKEN = /(?:\d+\.?\d*|\.\d+)(?:e[+-]?\d+)?|[a-z]\w*|\*\*|\/\/|\S/gu;
const NUMBER = /^\.?\d/;
const NAME = /^[a-z]/;

export function parseExpression<Num>(text: string, parseNumber: (digits: string) => Num): Expression<Num> {
  if (text.length > MAX_LENGTH) throw new Error(`the expression is longer than ${MAX_LENGTH} characters`);
  const tokens = tokenize(text);
  let at = 0;

  const take = (...wanted: string[]) => (wanted.includes(tokens[at]) ? tokens[at++] : undefined);
  const unexpected = (wanted: string) =>
    new Error(`expected ${wanted}, got ${at < tokens.length ? `'${tokens[at]}'` : 'the end'}`);

  function chain(operators: string[], operand: () => Expression<Num>): Expression<Num> {
    let left = operand();
    for (let name = take(...operators); name; name = take(...operators)) {
      // "50% - 3" must not be read as 50 modulo -3.
      if (name === '%' && !/^[\w.(]/.test(tokens[at] ?? '')) {
        throw new Error('% is the remainder, as in 7 % 2 or 7 % (-2); write a percentage as 15/100');
      }
      left = { name, operands: [left, operand()] };
    }
    return left;
  }

  const sum = () => chain(['+', '-'], product);
  const product = () => chain(['*', '/', '//', '%'], signed);

  function signed(): Expression<Num> {
    if (take('+')) return signed();
    if (take('-')) return { name: 'negate', operands: [signed()] };
    let base = atom();
    if (take('!')) base = { name: 'factorial', operands: [base] };
    return take('^') ? { name: '^', operands: [base, signed()] } : base;
  }

  function atom(): Expression<Num> {
    if (take('(')) return closed(sum());
    const token = tokens[at] ?? '';
    if (!NUMBER.test(token) && !NAME.test(token)) throw unexpected('a number');
    at++;
    if (NUMBER.test(token)) return parseNumber(token);
    if (!take('(')) return { name: token, operands: [] };
    const operands = [sum()];
    while (take(',')) operands.push(sum());
    return closed({ name: token, operands });
  }

  function closed(inner: Expression<Num>): Expression<Num> {
    if (!take(')')) throw unexpected("an operator or ')'");
    return inner;
  }

  const whole = sum();
  if (at < tokens.length) throw unexpected('an operator');
  return whole;
}

function tokenize(text: string): string[] {
  let plain = text.toLowerCase().replaceAll('math.', '');
  // Beside a function, max(1,234) has two arguments.
  if (!/[a-z]\w*\s*\(/.test(plain)) {
    plain = plain.replace(/(?<![\d.,])[1-9]\d{0,2}(?:,\d{3})+(?!\d)/g, (grouped) =>
      grouped.replaceAll(',', ''),
    );
  }
  return Array.from(plain.matchAll(TOKEN), ([token]) =>
    Object.hasOwn(SPELLINGS, token) ? SPELLINGS[token] : token,
  );
}
