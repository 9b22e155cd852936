export { type InterpreterOptions, interpreter } from './interpreter.js';
export { type PythonOptions, python } from './reward-file/reward.js';
export { type CodeOptions, code } from './unit-tests/reward.js';
