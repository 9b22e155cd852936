import { sameName } from '../text/names.js';
import type { BuiltIn, Factory } from './built-in.js';
import type { AnyEnvironment } from './define.js';
import * as environments from './index.js';

type AnyFactory = Factory<object, AnyEnvironment>;

function factories(): AnyFactory[] {
  return Object.values(environments as Record<string, object>).filter(
    (made): made is AnyFactory => 'builtIn' in made,
  );
}

/** 'token-f1' and 'tokenF1' are the same. */
export function builtInNamed(name: string): AnyFactory | undefined {
  return factories().find(({ builtIn }) => sameName(builtIn.name, name));
}

export function builtInNames(): BuiltIn<object>['name'][] {
  return factories().map(({ builtIn }) => builtIn.name);
}
