// Who acted in a step of a log in which a person can take over from the policy.
import { invalid } from '../core/errors.js';
import { type Labels, labelled, type Reader } from './readers.js';

export const STEP_CLASSES = ['demo', 'rollout', 'intervention', 'pre-intervention'];

/** By name, or by the number that Sirius's data sets use. */
const SPELLINGS = [
  /^(demo(nstration)?|-1)$/i,
  /^(rollout|0)$/i,
  /^(intervention|1)$/i,
  /^(pre[ _-]?intervention|-10)$/i,
];

/** An index into STEP_CLASSES. */
export function parseStepClass(name: string, label: unknown): number {
  const kind = SPELLINGS.findIndex((spelling) => spelling.test(String(label).trim()));
  if (kind >= 0) return kind;
  throw invalid(name, `one of ${STEP_CLASSES.join(', ')}, or of their numbers -1, 0, 1 and -10`, label);
}

export const stepClasses: Reader<Labels, Int32Array> = (name, value, layout) => {
  const { groups, keys } = labelled(name, value, layout);
  const kinds = keys.map((key) => parseStepClass(name, key));
  return groups.ids.map((id) => kinds[id]);
};
