// The page's script: the browser of samples.
import { count, plural } from '../../text/format.js';
import { detailsOf } from './completion.js';
import type { BrowserData, Task } from './data.js';
import { element, fill } from './dom.js';
import { shadingsOf } from './shading.js';
import { type Filter, filtersOf, hasSample, ordersOf, samplesOf, searchFor, taskItem } from './task-list.js';
import { taskView } from './task-view.js';

const data: BrowserData = JSON.parse(document.getElementById('data')?.textContent ?? '');
const filters = filtersOf(data);
const orders = ordersOf(data);
const shadings = shadingsOf(data.tasks.flatMap(samplesOf));
const items = new Map(data.tasks.map((task, i) => [task, taskItem(data, task, i)]));

const choice = (name: string, labels: Iterable<string>) =>
  element(
    'select',
    { name },
    Array.from(labels, (label) => element('option', {}, label)),
  );
const search = element('input', {
  type: 'search',
  name: 'search',
  placeholder: 'Search',
  'aria-label': 'Search',
});
const filter = choice('filter', filters.keys());
const order = choice('order', orders.keys());
const shade = choice(
  'shade',
  shadings.map(({ name }) => name),
);
const found = element('span', { role: 'status' });
const scale = element('span', { class: 'scale' });
const list = element('div', { class: 'tasks', role: 'listbox', tabindex: 0, 'aria-label': 'Tasks' });
const view = element('div', { class: 'view' });
const details = element('output', {}, shadings.length > 1 && 'Point at a token for its numbers.');

let listed: Task[] = [];
let current: Task | undefined;

function filterFor(task: Task): Filter {
  const tests = [filters.get(filter.value) as Filter, searchFor(search.value, task)];
  return (sample, side) => tests.every((test) => test(sample, side));
}

function showList(): void {
  const keyOf = orders.get(order.value) as (task: Task) => number;
  listed = data.tasks
    .filter((task) => hasSample(task, filterFor(task)))
    .map((task) => ({ task, key: keyOf(task) }))
    .sort((a, b) => Number(Number.isNaN(a.key)) - Number(Number.isNaN(b.key)) || a.key - b.key || 0)
    .map(({ task }) => task);
  fill(
    list,
    listed.map((task) => items.get(task)),
  );
  fill(found, listed.length < items.size && `${count(listed.length)} of `, plural(items.size, 'task'));
  select(listed[0]);
}

function select(task: Task | undefined): void {
  if (current) items.get(current)?.setAttribute('aria-selected', 'false');
  current = task;
  const item = task && items.get(task);
  list.setAttribute('aria-activedescendant', item?.id ?? '');
  if (item) {
    item.setAttribute('aria-selected', 'true');
    // Unlike scrollIntoView, this leaves the page where it is.
    const lowest = item.offsetTop + item.offsetHeight - list.clientHeight;
    list.scrollTop = Math.min(item.offsetTop, Math.max(list.scrollTop, lowest));
  }
  showTask();
  view.scrollTop = 0;
}

function showTask(): void {
  const shading = shadings[shade.selectedIndex];
  fill(scale, shading.legend);
  if (!current) fill(view, element('p', { class: 'empty' }, 'No sample on this page matches.'));
  else fill(view, taskView(data, current, { shading, admits: filterFor(current), width: view.clientWidth }));
}

function stepTask(by: number): void {
  const next = current && listed[listed.indexOf(current) + by];
  if (next) select(next);
}

/** Within the sample that has the focus, or else the first. */
function stepToken(by: number): void {
  const sample = document.activeElement?.closest('.sample') ?? view.querySelector('.sample');
  const tokens = Array.from(sample?.querySelectorAll('.token') ?? []);
  const next = tokens[tokens.findIndex((token) => token.matches('.current')) + by];
  if (!next) return;
  view.querySelector('.current')?.classList.remove('current');
  next.classList.add('current');
  next.scrollIntoView({ block: 'nearest' });
  fill(details, detailsOf(next));
}

function onKey(event: KeyboardEvent): void {
  if (event.ctrlKey || event.metaKey || event.altKey || event.target instanceof HTMLSelectElement) return;
  const actions: Record<string, (() => void) | false> =
    event.target === search
      ? { Enter: () => list.focus(), ArrowDown: () => list.focus() }
      : {
          '/': () => search.focus(),
          j: () => stepTask(1),
          k: () => stepTask(-1),
          ArrowDown: event.target === list && (() => stepTask(1)),
          ArrowUp: event.target === list && (() => stepTask(-1)),
          ArrowRight: browser.contains(event.target as Node) && (() => stepToken(1)),
          ArrowLeft: browser.contains(event.target as Node) && (() => stepToken(-1)),
          s: () => {
            shade.selectedIndex = (shade.selectedIndex + 1) % shadings.length;
            showTask();
          },
        };
  const action = actions[event.key];
  if (!action) return;
  event.preventDefault();
  action();
}

const hint = (keys: string[], meaning: string) => [
  keys.map((key) => [element('kbd', {}, key), ' ']),
  `${meaning}\u2003`,
];
const browser = document.getElementById('browser') as HTMLElement;
fill(
  browser,
  element(
    'div',
    { class: 'toolbar' },
    search,
    element('label', {}, 'Show ', filter),
    element('label', {}, 'Sort by ', order),
    shadings.length > 1 && element('label', {}, 'Shade by ', shade),
    found,
    scale,
  ),
  element('div', { class: 'panes' }, list, view),
  element(
    'div',
    { class: 'status' },
    details,
    element(
      'span',
      { class: 'keys' },
      hint(['j', 'k'], 'task'),
      shadings.length > 1 && [hint(['←', '→'], 'token'), hint(['s'], 'shade')],
      hint(['/'], 'search'),
    ),
  ),
);

for (const control of [search, filter, order]) control.addEventListener('input', showList);
shade.addEventListener('input', showTask);
for (const [task, item] of items) item.addEventListener('click', () => select(task));
view.addEventListener('pointerover', ({ target }) => {
  const text = detailsOf(target);
  if (text) fill(details, text);
});
document.addEventListener('keydown', onKey);
showList();
