// The public `strategies`. Each also has its name on the command line.
export { xrpo } from './allocation.js';
export { brpo } from './budgets.js';
export { drPo, ghpo, prefixRft } from './demonstrations.js';
export { treeRl } from './entropy-forks.js';
export { dapo, group } from './groups.js';
export { mcts } from './mcts.js';
export { segmentPo, segmentPoChain, treePo } from './segments.js';
export { aepo, arpo, treeGrpo } from './steps.js';
