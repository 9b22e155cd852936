"""CartPole-v1 in Gymnasium and EnvPool. Argument: the number of environments. See control.ts."""

import json
import sys
import time
from collections.abc import Callable
from functools import cache
from importlib.metadata import version
from typing import Any

import numpy as np

COUNT = int(sys.argv[1])
IDS = np.arange(COUNT, dtype=np.int32)

# Takes an action for each environment of its last answer: ids, observations, rewards, terminated, truncated.
Advance = Callable[[Any], tuple[Any, ...]]


def gymnasium_system(kind: str) -> Advance:
    from gymnasium.envs.classic_control.cartpole import CartPoleEnv, CartPoleVectorEnv
    from gymnasium.vector import SyncVectorEnv
    from gymnasium.wrappers import TimeLimit

    # Without the checking wrappers of gymnasium.make, and without a copy of the observations.
    envs: Any = (
        CartPoleVectorEnv(COUNT)
        if kind == "numpy"
        else SyncVectorEnv([lambda: TimeLimit(CartPoleEnv(), 500)] * COUNT, copy=False)
    )
    envs.reset(seed=0)
    return lambda actions: (IDS, *envs.step(actions)[:4])


def envpool_system(threads: int, batch: int) -> Advance:
    import envpool

    envs = envpool.make_gymnasium("CartPole-v1", num_envs=COUNT, batch_size=batch, num_threads=threads)
    if batch == COUNT:
        envs.reset()
        return lambda actions: (IDS, *envs.step(actions)[:4])
    envs.async_reset()
    ids = envs.recv()[4]["env_id"]

    def advance(actions: Any) -> tuple[Any, ...]:
        nonlocal ids
        envs.send(actions, ids)
        *results, info = envs.recv()
        ids = info["env_id"]
        return (ids, *results)

    return advance


@cache
def system(kind: str, threads: int, batch: int) -> Advance:
    return envpool_system(threads, batch) if kind == "envpool" else gymnasium_system(kind)


def answer(request: dict[str, Any]) -> Any:
    if "packages" in request:
        return [f"{name} {version(name)}" for name in request["packages"]]
    advance = system(request["kind"], request["threads"], request["batch"])
    actions = list(np.array(request["actions"], dtype=np.int32))
    if "calls" not in request:
        names = ("ids", "observations", "rewards", "terminated", "truncated")
        return [
            {name: array.ravel().tolist() for name, array in zip(names, advance(row), strict=True)}
            for row in actions
        ]
    start = time.perf_counter()
    for call in range(request["calls"]):
        advance(actions[call % len(actions)])
    return time.perf_counter() - start


if __name__ == "__main__":
    for line in sys.stdin:
        print(json.dumps(answer(json.loads(line))), flush=True)
