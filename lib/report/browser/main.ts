// The page's script: the browser of samples.
import { count, plural } from '../../text/format.js';
import type { Task } from '../run/samples.js';
import { tasks } from './data.js';
import { element, fill, withAttributes } from './dom.js';
import { shadings } from './shading.js';
import { type Filter, filters, hasSample, orders, searchFor, taskItem } from './task-list.js';
import { taskView, tokenDetails } from './task-view.js';

function dropDown<T>(name: string, label: string, choices: Map<string, T>, onInput: () => void) {
  const options = Array.from(choices.keys(), (text) => element('option', text));
  const select = withAttributes(element<HTMLSelectElement>('select', options), { name });
  select.addEventListener('input', onInput);
  return {
    select,
    label: element('label', `${label} `, select),
    chosen: () => choices.get(select.value) as T,
  };
}

const hasShades = shadings.size > 1;
const filter = dropDown('filter', 'Show', filters, showList);
const order = dropDown('order', 'Sort by', orders, showList);
const shade = dropDown('shade', 'Shade by', shadings, showTask);
const search = element<HTMLInputElement>('input');
withAttributes(search, { type: 'search', name: 'search', placeholder: 'Search', 'aria-label': 'Search' });
const found = withAttributes(element('span'), { role: 'status' });
const scale = element('span.scale');
const items = new Map(tasks.map((task, i) => [task, taskItem(task, i)]));
const list = withAttributes(element('div.tasks'), { role: 'listbox', tabindex: 0, 'aria-label': 'Tasks' });
const view = element('div.view');
const details = element('output', hasShades && 'Point at a token for its numbers.');
const browser = document.getElementById('browser') as HTMLElement;

let listed: Task[] = [];
let current: Task | undefined;

function filterFor(task: Task): Filter {
  const tests = [filter.chosen(), searchFor(search.value, task)];
  return (sample, side) => tests.every((test) => test(sample, side));
}

function showList(): void {
  listed = tasks
    .filter((task) => hasSample(task, filterFor(task)))
    .map((task) => ({ task, key: order.chosen()(task) }))
    .sort((a, b) => Number(Number.isNaN(a.key)) - Number(Number.isNaN(b.key)) || a.key - b.key || 0)
    .map(({ task }) => task);
  fill(list, ...listed.map((task) => items.get(task)));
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
  fill(scale, shade.chosen().legend);
  if (current) fill(view, taskView(current, filterFor(current), shade.chosen(), view.clientWidth));
  else fill(view, element('p.empty', 'No sample on this page matches.'));
}

function showDetails(target: EventTarget | null): void {
  const describe = target && tokenDetails.get(target);
  if (describe) fill(details, describe());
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
  showDetails(next);
}

function stepShade(): void {
  shade.select.selectedIndex = (shade.select.selectedIndex + 1) % shadings.size;
  showTask();
}

function keyActions(target: Node): Record<string, (() => void) | undefined> {
  if (target instanceof HTMLSelectElement) return {};
  if (target === search) return { Enter: () => list.focus(), ArrowDown: () => list.focus() };
  return {
    '/': () => search.focus(),
    j: () => stepTask(1),
    k: () => stepTask(-1),
    s: stepShade,
    ...(target === list && { ArrowDown: () => stepTask(1), ArrowUp: () => stepTask(-1) }),
    ...(browser.contains(target) && { ArrowRight: () => stepToken(1), ArrowLeft: () => stepToken(-1) }),
  };
}

const hint = (keys: string, meaning: string) => [
  Array.from(keys, (key) => [element('kbd', key), ' ']),
  `${meaning}\u2003`,
];
const hints = [
  hint('jk', 'task'),
  hasShades && [hint('←→', 'token'), hint('s', 'shade')],
  hint('/', 'search'),
];
fill(
  browser,
  element('div.toolbar', search, filter.label, order.label, hasShades && shade.label, found, scale),
  element('div.panes', list, view),
  element('div.status', details, element('span.keys', hints)),
);

search.addEventListener('input', showList);
for (const [task, item] of items) item.addEventListener('click', () => select(task));
view.addEventListener('pointerover', ({ target }) => showDetails(target));
document.addEventListener('keydown', (event) => {
  const action = keyActions(event.target as Node)[event.key];
  if (!action || event.ctrlKey || event.metaKey || event.altKey) return;
  event.preventDefault();
  action();
});
showList();
