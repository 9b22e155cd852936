import { PASSING_REWARD } from '../../core/passing.js';
import * as s from '../../core/schema.js';

const voteKind = s.oneOf(['math', 'multiple-choice', 'text', 'none']);

export const RUN_REPORT_FIELDS = {
  by: s.option(s.string, 'break the metrics down by a column of the run', { argument: 'column' }),
  passReward: s.option(s.number(), 'a sample passes with at least this reward', { default: PASSING_REWARD }),
  vote: s.option(voteKind, 'how the majority vote reads answers', {
    argument: 'kind',
    shown: "as the run's reward",
  }),
  votePattern: s.option(s.string, 'take the answer from its last match, or its first group', {
    argument: 'regex',
  }),
  tokenizer: s.option(s.string, "hub id or folder, for the page's tokens", { shown: "the run's model" }),
  maxTasks: s.option(s.integer(0, 5000), 'tasks whose samples the page holds; 0 for none', { default: 200 }),
};

export type RunReportOptions = s.OutputOf<typeof RUN_REPORT_FIELDS>;
