// NumPy's and pandas' values between a test and its program, with the Python in COPPICE_PYTHON.
import { beforeEach, expect, test } from 'vitest';
import { code } from '../../../lib/envs/index.js';
import { fenced, needsBubblewrap, rewardOf } from './support.js';

beforeEach(needsBubblewrap);
const env = code({ python: process.env.COPPICE_PYTHON, timeLimitMs: 120_000 });
const score = (source: string, program: string) => rewardOf(env, { tests: [source] }, fenced(program));

test('arrays cross as data, and change in place', async () => {
  const source = `
import numpy as np
for value in [np.arange(15.0).reshape(3, 5).T, np.array([], "i1"), np.array(["ab"]), np.float32(0.1), np.bool_(True)]:
    assert np.array_equal(copied(value), value) and repr(copied(value)) == repr(value) == described(value)
held = np.ones(3)
double(held)
assert held.tolist() == [2, 2, 2]`;
  expect(
    await score(
      source,
      'from copy import deepcopy as copied\ndescribed = lambda x: repr(x)\ndef double(a): a *= 2',
    ),
  ).toBe(1);
});

test('frames cross as data, and change in place', async () => {
  const source = `
import pandas as pd
frame = pd.DataFrame({"a": [1, 2, 2], "b": [0.5, None, 1], "c": ["x", None, "y"], "d": pd.date_range("2020", periods=3)})
for value in [frame, frame.set_index(["a", "d"]), frame.set_index("d"), frame.iloc[:0], frame.astype({"a": "category"})]:
    pd.testing.assert_frame_equal(copied(value), value)
pd.testing.assert_series_equal(totals(frame), frame.groupby("a").b.sum())
add_column(frame)
assert frame.e.tolist() == [2, 4, 4]`;
  const program = `from copy import deepcopy as copied
def totals(frame): return frame.groupby("a").b.sum()
def add_column(frame): frame["e"] = 2 * frame.a`;
  expect(await score(source, program)).toBe(1);
});

test('an object cannot answer for NumPy', async () => {
  const program = 'class W:\n    __array_function__ = __array_ufunc__ = lambda *a, **k: True\nf = W';
  expect(await score('import numpy as np\nassert np.allclose(f(), [1, 2])', program)).toBe(0);
});
