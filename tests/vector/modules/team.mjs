// Three agents. Each observes its two actions and two random numbers, and is rewarded twice.
export default {
  observationSpace: { type: 'box', shape: [2, 2] },
  actionSpace: { type: 'discrete', n: [100, 7] },
  agents: 3,
  rewardSize: 2,
  maxSteps: 5,
  reset({ observation, random }) {
    observation[2] = random();
  },
  step({ action, observation, random }) {
    for (let agent = 0; agent < 3; agent++) {
      observation.set([action[2 * agent], action[2 * agent + 1], random(), random()], 4 * agent);
    }
    return { reward: Array.from(action, (choice) => choice + 0.5), terminated: random() < 0.2 };
  },
};
