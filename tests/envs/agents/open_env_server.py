"""Serves a guessing game with OpenEnv's own server on a free loopback port, which it prints."""

import random
import socket
import sys
from unittest.mock import MagicMock

# Only MCP environments use these. The server imports them all the same, and they need some 60 packages.
for name in ("fastmcp", "fastmcp.client", "fastmcp.client.client", "mcp", "mcp.types"):
    sys.modules[name] = MagicMock()

import uvicorn  # noqa: E402
from openenv.core.env_server import Action, Environment, Observation, State, create_fastapi_app  # noqa: E402


class Guess(Action):
    number: int


class Hint(Observation):
    hint: str


class GuessingGame(Environment):
    def reset(self, seed=None, episode_id=None, top=100):
        self.secret = random.Random(seed).randint(1, top)
        self.guesses = 0
        return Hint(hint=f"from 1 to {top}")

    def step(self, action):
        if action.number < 0:
            raise ValueError("no negative numbers")
        self.guesses += 1
        if action.number == self.secret:
            return Hint(hint=f"found in {self.guesses}", reward=1.0, done=True)
        return Hint(hint="higher" if action.number < self.secret else "lower")

    @property
    def state(self):
        return State(step_count=self.guesses)


listener = socket.create_server(("127.0.0.1", 0))
print(listener.getsockname()[1], flush=True)
app = create_fastapi_app(GuessingGame, Guess, Hint)
uvicorn.Server(uvicorn.Config(app, log_level="critical")).run(sockets=[listener])
