"""Messages between Ray Train's workers and the process that started them."""

import time
from typing import Any

import ray

from distrec.progress import Progress

SECONDS_BETWEEN_UPDATES = 0.5

Message = tuple[Any, ...]
"""The name of a method of `Progress` and its arguments, or an outcome."""


class Mailbox:
    """An actor. If it is gone, so is the job, and a worker fails at its next message."""

    def __init__(self) -> None:
        self._messages: list[Message] = []
        self._stop = False

    def post(self, *messages: Message) -> bool:
        """Returns whether the workers are asked to stop."""
        self._messages += messages
        return self._stop

    def collect(self, stop: bool) -> list[Message]:
        messages, self._messages, self._stop = self._messages, [], stop
        return messages


class ProgressByMail(Progress):
    def __init__(self, mailbox: Any) -> None:
        self._mailbox, self._sent_at, self._stop = mailbox, 0.0, False

    def post(self, *message: Any) -> None:
        self._stop = ray.get(self._mailbox.post.remote(message))

    def stage(self, name: str, total: int) -> None:
        self.post("stage", name, total)

    def reached(self, done: int) -> None:
        if time.monotonic() - self._sent_at > SECONDS_BETWEEN_UPDATES:
            self.post("reached", done)
            self._sent_at = time.monotonic()

    def note(self, text: str) -> None:
        self.post("note", text)

    def curves(self, step: int, points: dict[str, float]) -> None:
        self.post("curves", step, points)

    def judged(self, epoch: int, figure: float, seconds: float) -> None:
        self.post("judged", epoch, figure, seconds)

    def asked_to_stop(self) -> bool:
        return self._stop
