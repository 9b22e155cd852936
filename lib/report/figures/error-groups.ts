import { clipped } from '../../text/format.js';

const MAX_KINDS = 1000;
const MAX_VARIANTS = 3;
const MAX_LISTED = 20;
const OTHERS = '(other errors)';

export interface ErrorGroup {
  message: string;
  count: number;
  /** One task that had it. */
  taskId: string;
}

/** By the first line. Many messages that differ only in their numbers become one, with # for each number. */
export class ErrorGroups {
  private readonly kinds = new Map<string, { all: ErrorGroup; variants: Map<string, ErrorGroup> }>();

  add(error: string, taskId: string): void {
    const message = clipped(error.trim().split('\n', 1)[0], 300);
    let pattern = message.replace(/\d+/g, '#');
    if (this.kinds.size >= MAX_KINDS && !this.kinds.has(pattern)) pattern = OTHERS;
    const kind = this.kinds.get(pattern) ?? {
      all: { message: pattern, count: 0, taskId },
      variants: new Map(),
    };
    this.kinds.set(pattern, kind);
    const variant = kind.variants.get(message) ?? { message, count: 0, taskId };
    if (kind.variants.size <= MAX_VARIANTS) kind.variants.set(message, variant);
    for (const group of [kind.all, variant]) {
      group.count++;
      if (taskId < group.taskId) group.taskId = taskId;
    }
  }

  /** The most common first. The counts add up to all errors. */
  list(): ErrorGroup[] {
    const groups = [...this.kinds.values()]
      .flatMap(({ all, variants }) => (variants.size > MAX_VARIANTS ? all : [...variants.values()]))
      .sort((a, b) => b.count - a.count || (a.message < b.message ? -1 : 1));
    const listed = groups.filter(({ message }) => message !== OTHERS).slice(0, MAX_LISTED);
    const rest = groups.filter((group) => !listed.includes(group));
    if (rest.length === 0) return listed;
    return [
      ...listed,
      { ...rest[0], message: OTHERS, count: rest.reduce((sum, { count }) => sum + count, 0) },
    ];
  }
}
