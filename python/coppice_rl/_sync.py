"""Keeps a server's weights equal to those of a transformers Trainer, in one process or several."""

import socket
from typing import Any, TypeVar
from urllib.parse import urlsplit

from .client import Client
from .errors import CoppiceError

_LOOPBACK = ("127.0.0.1", "::1", "localhost")

T = TypeVar("T")


class WeightSync:
    def __init__(self, client: Client) -> None:
        self._client = client
        self._sent: object = None
        self._state: object = None
        self._version = -1

    def update(self, trainer: Any) -> int:
        """Every process calls this together, and gets the version once its server has the weights.

        Processes may share a server or not. The first of those that share one sends to it.
        """
        is_local = urlsplit(self._client.url).hostname in _LOOPBACK
        server = (socket.gethostname() if is_local else None, self._client.url)
        sender = _gather(trainer, server).index(server)
        outcome: int | CoppiceError | None = None
        if sender == trainer.accelerator.process_index:
            try:
                outcome = self._send_if_changed(trainer)
            except CoppiceError as error:
                outcome = error  # raised in every process, or the others would wait for this one
        outcomes = _gather(trainer, outcome)
        for failure in outcomes:
            if isinstance(failure, CoppiceError):
                raise failure
        version = outcomes[sender]
        assert isinstance(version, int)
        return version

    def _send_if_changed(self, trainer: Any) -> int:
        # The step alone would miss a checkpoint loaded between steps, as by load_best_model_at_end. torch's
        # counts of writes alone would miss optimizers that write to `.data`. Each train() has a new state.
        writes = [(weight.data_ptr(), weight._version) for weight in trainer.model.parameters()]
        current = (trainer.state.global_step, writes)
        is_unchanged = trainer.state is self._state and current == self._sent
        # Another version means that the server was restarted, or updated by someone else.
        if not (is_unchanged and self._client.model().version == self._version):
            self._version = self._client.update_weights(trainer.model)
            self._state, self._sent = trainer.state, current
        return self._version


def _gather(trainer: Any, value: T) -> list[T]:
    values = [value] * int(trainer.accelerator.num_processes)
    if len(values) > 1:
        import torch

        torch.distributed.all_gather_object(values, value)
    return values
