"""Ending a run in this process as abruptly as a kill would."""

import pytest

import distrec
from distrec.training.loop import Loop

ALWAYS = "train.checkpoint_every=0"


class Crash(BaseException):
    pass


def crash_in_epoch(monkeypatch, epoch, *arguments, **options):
    def judge(self, original=Loop._validate_epoch):
        if self.position.epoch == epoch:
            raise Crash
        original(self)

    with monkeypatch.context() as patched:
        patched.setattr(Loop, "_validate_epoch", judge)
        with pytest.raises(Crash):
            distrec.train(*arguments, ALWAYS, quiet=True, **options)
