"""What a run's report shows of a click or rating model, beyond its figures."""

from typing import Any

from distrec.models.scorer import Scorer
from distrec.sampling.sampler import Sampler
from distrec.training.job import Job
from distrec.workers import Workers


def row_insights(job: Job, scorer: Scorer, sampler: Sampler, workers: Workers) -> dict[str, Any]:
    return {}
