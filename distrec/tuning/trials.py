"""A sweep's trials so far. They are kept on storage, so a sweep goes on where it stopped."""

import json
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from statistics import median
from typing import Any

import optuna
from optuna.distributions import CategoricalDistribution
from optuna.trial import TrialState, create_trial

from distrec import storage
from distrec.artifacts.paths import JobPaths
from distrec.config import Config
from distrec.hashing import seed_of
from distrec.tuning.space import distributions, value_of

RANDOM_TRIALS, FIRST_RUNG = 6, 3


@dataclass
class Trial:
    number: int
    settings: dict[str, Any]
    """What differs from the config. Trial 0 has nothing."""
    status: str = "running"
    """Then `done`, `stopped` for lagging behind the others, or `failed`."""
    figures: list[float] = field(default_factory=list)
    """After each epoch, the validation loss of its best model so far."""
    seconds: float = 0.0
    """Spent on training steps."""
    error: str = ""


class TrialStore:
    def __init__(self, config: Config, folder: JobPaths, lease: storage.Lease | None = None) -> None:
        assert config.tune
        self._lease = lease or storage.Lease()
        self._config, self._folder, self._wanted = config, folder, config.tune.trials
        self.space = distributions(config)
        saved = storage.read_json(folder.trial_store) if storage.exists(folder.trial_store) else []
        self.trials = [Trial(**fields) for fields in saved]
        self._waiting = [trial for trial in self.trials if trial.status == "running"]

    @property
    def left(self) -> int:
        return self._wanted - sum(trial.status != "running" for trial in self.trials)

    @property
    def best(self) -> Trial | None:
        """Only a trial that ran to its end can win, so that its config trains to the same loss."""
        done = [trial for trial in self.trials if trial.status == "done"]
        return min(done, key=lambda trial: trial.figures[-1], default=None)

    def values_of(self, trial: Trial) -> dict[str, Any]:
        return {key: trial.settings.get(key, value_of(self._config, key)) for key in self.space}

    def next_trial(self) -> Trial:
        if self._waiting:
            return self._waiting.pop(0)
        self.trials.append(Trial(len(self.trials), self._suggestion() if self.trials else {}))
        self._save()
        return self.trials[-1]

    def should_prune(self, trial: Trial) -> bool:
        """After 3, 6, 12... epochs, the worse half of the trials stop. Trial 0 always runs to its end."""
        epoch, most = len(trial.figures), self._config.train.epochs
        first = min(FIRST_RUNG, max(most // 2, 1))
        if not trial.number or epoch >= most or epoch % first or (epoch // first).bit_count() != 1:
            return False
        losses = [other.figures[epoch - 1] for other in self.trials if len(other.figures) >= epoch]
        return trial.figures[-1] > median(losses)

    def end(self, trial: Trial, status: str) -> None:
        trial.status = status
        self._save()
        for other in self.trials:
            if other.status != "running" and other is not self.best:
                with suppress(OSError):  # A trial that was told to stop may still be writing.
                    storage.remove(self._folder.trial(other.number))

    def _suggestion(self) -> dict[str, Any]:
        """Optuna's next point, away from the running trials. A failed one counts as the worst."""
        optuna.logging.set_verbosity(optuna.logging.ERROR)
        seed = seed_of("sweep", self._config.train.seed, len(self.trials)) % 2**32
        sampler = optuna.samplers.TPESampler(n_startup_trials=RANDOM_TRIALS, seed=seed, constant_liar=True)
        study = optuna.create_study(sampler=sampler)
        choices = {key for key, kind in self.space.items() if isinstance(kind, CategoricalDistribution)}
        for trial in self.trials:
            point = self.values_of(trial)
            point |= {key: json.dumps(point[key]) for key in choices}
            state, loss = TrialState.RUNNING, None
            if trial.status != "running":
                state = TrialState.COMPLETE
                loss = float("inf") if trial.status == "failed" else trial.figures[-1]
            with suppress(ValueError, TypeError):  # The defaults may lie outside the space.
                study.add_trial(create_trial(state=state, value=loss, params=point, distributions=self.space))
        point = study.ask(self.space).params
        return {key: self._setting(key, value) for key, value in point.items()}

    def _setting(self, key: str, value: Any) -> Any:
        """Optuna's value as the config takes it: a choice from its JSON, or a number of three digits."""
        bounds: Any = self.space[key]
        if isinstance(bounds, CategoricalDistribution):
            return json.loads(value)
        return value if isinstance(value, int) else min(max(float(f"{value:.3g}"), bounds.low), bounds.high)

    def _save(self) -> None:
        self._lease.confirm()
        storage.write_json(self._folder.trial_store, [asdict(trial) for trial in self.trials])
