// The public `environments`: a function of its options for each built-in.

import type * as s from '../core/schema.js';
import type { Position } from '../envs/agents/grid.js';
import type { OpenEnvState } from '../envs/agents/open-env/sessions.js';
import { type BuiltIn, createBuiltIn } from '../envs/built-in.js';
import * as builtIns from '../envs/built-ins.js';
import type { Environment, GroupEnvironment, InteractiveEnvironment } from '../envs/define.js';
import type * as fields from '../envs/options.js';
import { modelLoader } from './model-loader.js';

export { afterReasoning } from '../envs/reasoning.js';
export { withTools } from '../envs/tools/with-tools.js';

/** The options may be left out where none is required. */
type Factory<Options, Made = Environment<unknown>> = (
  ...options: Partial<Options> extends Options ? [options?: Options] : [options: Options]
) => Made;
type Agent<State = unknown> = InteractiveEnvironment<unknown, State>;

function factory<F extends s.Fields, Made>(builtIn: BuiltIn<F, Made>): Factory<s.InputOf<F>, Made> {
  return ((options?: object) => createBuiltIn(builtIn as BuiltIn, options, modelLoader)) as never;
}

/** 1 when the completion's final answer equals the task's, else 0. */
export const math: Factory<MathOptions> = factory(builtIns.math);
/** 1 when the completion has the same words as one of the task's answers, else 0. */
export const exactMatch: Factory<TextMatchOptions> = factory(builtIns.exactMatch);
/** The best overlap in words, from 0 to 1, between the completion and one of the task's answers. */
export const tokenF1: Factory<TextMatchOptions> = factory(builtIns.tokenF1);
/** 1 when the completion matches a regular expression, else 0. */
export const format: Factory<FormatOptions> = factory(builtIns.format);
/** 1 when the completion commits to the right option and to no other, else 0. */
export const multipleChoice: Factory<MultipleChoiceOptions> = factory(builtIns.multipleChoice);
/** A model's grade of the completion, from 0 to 1. */
export const judge: Factory<JudgeOptions> = factory(builtIns.judge);
/** The score that a sequence classifier gives the prompt and the completion. */
export const rewardModel: Factory<RewardModelOptions> = factory(builtIns.rewardModel);
/** Runs the completion's code against the row's tests, each in a fresh sandbox. */
export const code: Factory<CodeOptions> = factory(builtIns.code);
/** A reward file written for verl or TRL. It is the user's own code, and runs without a sandbox. */
export const python: Factory<PythonOptions, Environment<unknown> & GroupEnvironment<unknown>> = factory(
  builtIns.python,
);
/** 1 when the completion's expression makes the row's target out of its numbers, else 0. */
export const countdown: Factory<CountdownOptions> = factory(builtIns.countdown);
/** Math problems with a calculator at hand. The last turn is scored by `math`. */
export const calculator: Factory<CalculatorOptions, Agent> = factory(builtIns.calculator);
/** ReTool: the policy may run code while it works, and its last turn is scored by `math`. */
export const interpreter: Factory<InterpreterOptions, Agent> = factory(builtIns.interpreter);
/** Questions with a corpus to search. The last turn is scored by `exactMatch`. */
export const search: Factory<SearchOptions, Agent> = factory(builtIns.search);
/** A walk to the goal of the row's `grid`, one move a turn. Without penalties, arriving adds up to 1. */
export const gridWorld: Factory<GridWorldOptions, Agent<Position>> = factory(builtIns.gridWorld);
/** An environment that an OpenEnv server runs. */
export const openEnv: Factory<OpenEnvOptions, Agent<OpenEnvState>> = factory(builtIns.openEnv);

export type MathOptions = s.InputOf<typeof fields.MATH>;
export type TextMatchOptions = s.InputOf<typeof fields.TEXT_MATCH>;
export type FormatOptions = s.InputOf<typeof fields.FORMAT>;
export type MultipleChoiceOptions = s.InputOf<typeof fields.MULTIPLE_CHOICE>;
export type JudgeOptions = s.InputOf<typeof fields.JUDGE>;
export type RewardModelOptions = s.InputOf<typeof fields.REWARD_MODEL>;
export type CodeOptions = s.InputOf<typeof fields.CODE>;
export type PythonOptions = s.InputOf<typeof fields.PYTHON>;
export type CountdownOptions = s.InputOf<typeof fields.COUNTDOWN>;
export type CalculatorOptions = s.InputOf<typeof fields.CALCULATOR>;
export type InterpreterOptions = s.InputOf<typeof fields.INTERPRETER>;
export type SearchOptions = s.InputOf<typeof fields.SEARCH>;
export type GridWorldOptions = s.InputOf<typeof fields.GRID_WORLD>;
export type OpenEnvOptions = s.InputOf<typeof fields.OPEN_ENV>;
