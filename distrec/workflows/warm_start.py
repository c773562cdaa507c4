"""What a run takes over from the one that it goes on from."""

from distrec.config import Config


def continuing(config: Config) -> Config:
    return config
