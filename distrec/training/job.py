"""What the workers are given."""

from dataclasses import dataclass, field

from distrec.config import Config
from distrec.data.prepared import Prepared
from distrec.storage import Claim


@dataclass(frozen=True)
class Job:
    config: Config
    prepared: Prepared
    folder: str
    """Where its checkpoints are. If it has one, the job goes on from there."""
    claim: Claim = field(default_factory=Claim)
    trial: bool = False
    """A sweep's trial ends with its last epoch, and never sees the test rows."""
