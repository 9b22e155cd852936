"""A client for Coppice's server, and a reader of its run folders. Only the submodules need torch or TRL."""

from .client import Client
from .errors import CoppiceError
from .results import Completion, Model, Score, TopLogprobs
from .runs import read_run
from .server import serve

__all__ = ["Client", "Completion", "CoppiceError", "Model", "Score", "TopLogprobs", "read_run", "serve"]
