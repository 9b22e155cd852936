// Observes its continuous action, and cuts its own episode short when the first is negative.
export default {
  observationSpace: { type: 'box', shape: [3] },
  actionSpace: { type: 'box', shape: [3], low: -1, high: 1 },
  reset() {},
  step({ action, observation }) {
    observation.set(action);
    return { reward: 0, truncated: action[0] < 0 };
  },
};
