export { type InterpreterOptions, interpreter } from '../agents/interpreter.js';
export { type CodeOptions, code } from '../rewards/code/reward.js';
export { type PythonOptions, python } from '../rewards/python/reward.js';
