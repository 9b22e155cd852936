export { math } from './math/reward.js';
