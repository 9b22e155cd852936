"""Replays runs of the native environments in Gymnasium. JSON in and out: see gymnasium.check.ts."""

import json
import sys
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.vector import AutoresetMode, SyncVectorEnv

MODES = {
    "next-step": AutoresetMode.NEXT_STEP,
    "same-step": AutoresetMode.SAME_STEP,
    "disabled": AutoresetMode.DISABLED,
}


class GivenStarts(gym.Wrapper[Any, Any, Any, Any]):
    """Starts each episode from the next of the given states. The two generators of first states differ."""

    def __init__(self, name: str, starts: list[list[float]]) -> None:
        super().__init__(gym.make(name, disable_env_checker=True))
        self.starts = iter(starts)

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, Any]:
        super().reset(seed=seed)
        inner: Any = self.unwrapped
        inner.state = np.array(next(self.starts))
        observe = getattr(inner, "_get_obs", None) or getattr(inner, "_get_ob", None)
        return (observe() if observe else inner.state.astype(np.float32)), {}


def describe(space: Any) -> dict[str, Any]:
    if isinstance(space, gym.spaces.Discrete):
        return {"n": [int(space.n)]}
    return {name: np.clip(getattr(space, name), -1e9, 1e9).tolist() for name in ("low", "high")}


def replay(run: dict[str, Any]) -> dict[str, Any]:
    makers: list[Any] = [lambda starts=starts: GivenStarts(run["name"], starts) for starts in run["starts"]]
    envs: Any = SyncVectorEnv(makers, autoreset_mode=MODES[run["autoreset"]])
    envs.reset()
    frames = []
    for actions, states in zip(run["actions"], run["states"], strict=True):
        for env, state in zip(envs.envs, states, strict=True):
            env.unwrapped.state = np.array(state)
        shaped = np.array(actions, dtype=envs.action_space.dtype).reshape(envs.action_space.shape)
        observations, rewards, terminated, truncated, info = envs.step(shaped)
        ended = terminated | truncated
        finals = info.get("final_obs", observations)
        frames.append(
            {
                "observations": observations.ravel().tolist(),
                "rewards": rewards.tolist(),
                "terminated": terminated.astype(int).tolist(),
                "truncated": truncated.astype(int).tolist(),
                "finals": [float(value) for env in np.flatnonzero(ended) for value in finals[env]],
            }
        )
        if run["autoreset"] == "disabled" and ended.any():
            envs.reset(options={"reset_mask": ended})
    return {
        "frames": frames,
        "spaces": [describe(envs.single_observation_space), describe(envs.single_action_space)],
    }


if __name__ == "__main__":
    print(json.dumps([replay(run) for run in json.load(sys.stdin)]))
