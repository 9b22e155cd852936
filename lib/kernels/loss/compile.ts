// Binds an objective to a batch, for one native call.
import * as check from '../../core/check.js';
import { invalid } from '../../core/errors.js';
import type { CheckedBatch } from './batch.js';
import type { Objective, SequenceTerm, Teacher, Term, TokenTerm } from './objective.js';
import { Program, type Source } from './program.js';
import type { Signal } from './signal.js';
import { compileSequenceTerm, compileTokenTerm, type Target } from './terms.js';

export interface Compiled {
  program: Program;
  tokenTerms: TokenTerm[];
  sequenceTerms: SequenceTerm[];
  metricNames: string[];
  /** As native/binding/objective_values.cpp reads it. */
  native: object;
}

const MAX_DEPTH = 200;

/** Signals are compiled by recursion, and a cycle has no end. */
function isTooDeep(value: unknown, depth = 0): boolean {
  if (typeof value !== 'object' || value === null || ArrayBuffer.isView(value)) return false;
  return depth > MAX_DEPTH || Object.values(value).some((item) => isTooDeep(item, depth + 1));
}

function checkTerms(objective: Objective): readonly Term[] {
  if (typeof objective !== 'object' || !Array.isArray(objective?.terms)) {
    throw invalid('objective', 'an objective, such as objectives.grpo()', objective);
  }
  if (isTooDeep(objective)) throw invalid('objective', `signals nested at most ${MAX_DEPTH} deep`, objective);
  for (const term of check.options('objective', objective, ['name', 'terms', 'teacher', 'metrics']).terms) {
    if (typeof term !== 'object' || term === null) throw invalid('objective.terms', 'objects', term);
    check.oneOf('over', term.over ?? 'tokens', ['tokens', 'pairs', 'sequences', 'groups']);
  }
  return objective.terms;
}

const isTokenTerm = (term: Term): term is TokenTerm => (term.over ?? 'tokens') === 'tokens';

/** Checks an objective's terms, and writes them for `target`. `weights` are the caller's. */
export function lowerTerms(objective: Objective, target: Target, weights: Signal | undefined) {
  const terms = checkTerms(objective);
  const tokenTerms = terms.filter(isTokenTerm);
  const sequenceTerms = terms.filter((term): term is SequenceTerm => !isTokenTerm(term));
  const hasEntropy = tokenTerms.some(({ entropy }) => entropy);
  const hasDivergence = tokenTerms.some(({ divergence }) => divergence);
  if (hasDivergence && !objective.teacher)
    throw invalid('objective.teacher', 'one for `divergence`', undefined);

  // The caller's weights leave a lone regularizer alone, unless the objective has nothing else.
  const hasSurrogate = sequenceTerms.length > 0 || tokenTerms.some(({ shape }) => shape);
  const lowered = {
    tokenTerms: tokenTerms.map((term) =>
      compileTokenTerm(target, term, term.shape || !hasSurrogate ? weights : 1),
    ),
    sequenceTerms: sequenceTerms.map((term) => compileSequenceTerm(target, term, weights)),
  };
  return { tokenTerms, sequenceTerms, hasEntropy, hasDivergence, lowered };
}

/** A checked teacher, with the names of its logits. */
export function lowerTeacher(teacher: Teacher | undefined) {
  const { direction = 'reverse', contrast } = teacher
    ? check.options('teacher', teacher, ['logits', 'direction', 'contrast'])
    : {};
  return {
    teacher: teacher && check.string('teacher.logits', teacher.logits),
    contrast: contrast && check.string('contrast.logits', contrast.logits),
    forward: check.oneOf('direction', direction, ['reverse', 'forward']) === 'forward',
    extrapolation: contrast ? check.finite('contrast.rate', contrast.rate, 0) : 0,
    minExtrapolation: contrast ? check.finite('contrast.floor', contrast.floor, 1e-12) : 0,
  };
}

/** `variable` names the array that the gradient is for. */
export function compile(
  objective: Objective,
  batch: CheckedBatch,
  source: Source,
  variable: Signal = 'logprobs',
): Compiled {
  const weights = batch.has('weights') ? 'weights' : undefined;
  const program = new Program(batch, source);
  const { tokenTerms, sequenceTerms, hasEntropy, hasDivergence, lowered } = lowerTerms(
    objective,
    program,
    weights,
  );
  if (weights && sequenceTerms.length > 0 && batch.input(weights).perToken) {
    const expected = `one for each of ${batch.sequences} sequences, since the objective scores whole ones`;
    throw invalid(weights, expected, batch.field(weights));
  }
  const local =
    program.liveUses === 0 &&
    sequenceTerms.length === 0 &&
    tokenTerms.every(({ ratio }) => (ratio?.level ?? 'token') === 'token');

  const metrics: Record<string, Signal> = {
    ...((source === 'logits' || batch.has('entropy')) && { entropy: 'entropy' }),
    ...(hasDivergence && { kl: 'divergence' }),
    ...objective.metrics,
  };
  const native = {
    ...lowered,
    local,
    logprobs: program.node(variable),
    entropy: program.node(hasEntropy ? 'entropy' : 0),
    divergence: program.node(hasDivergence ? 'divergence' : 0),
    metrics: Int32Array.from(Object.values(metrics), (signal) => program.node(signal)),
    // These come last, when the program is whole.
    statistics: Int32Array.from(program.statistics, ({ node }) => node),
    signals: program.code,
    inputs: program.inputs,
    groups: program.groups,
    offsets: batch.offsets,
    mask: batch.mask,
  };
  return { program, tokenTerms, sequenceTerms, metricNames: Object.keys(metrics), native };
}
