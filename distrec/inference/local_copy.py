"""A bundle from S3 on the local disk, where its tables can be mapped. A machine's processes share one."""

import fcntl
import os
import shutil
import tempfile
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from distrec import storage
from distrec.errors import InputError
from distrec.hashing import seed_of


class LocalCopy:
    """Each user holds a shared lock, which ends with its process. A copy that nobody holds is deleted."""

    def __init__(self, source: str, stamp: str, verify: Callable[[], None]) -> None:
        self._cache = Path(tempfile.gettempdir(), f"distrec-models-{os.getuid()}")
        self._cache.mkdir(mode=0o700, exist_ok=True)
        if self._cache.lstat().st_uid != os.getuid():
            raise InputError(f"{self._cache} belongs to another user. Set TMPDIR to a folder of your own.")
        self.folder = str(self._cache / f"{seed_of(source, stamp):016x}")
        with _Lock(self._cache, fcntl.LOCK_EX):
            self._delete_unused(spare=self.folder)
            if not os.path.exists(self.folder):
                storage.copy(source, f"{self.folder}.partial")
                verify()
                os.rename(f"{self.folder}.partial", self.folder)
            self._hold = _Lock(self.folder, fcntl.LOCK_SH)

    def release(self) -> None:
        self._hold.__exit__()
        with suppress(OSError), _Lock(self._cache, fcntl.LOCK_EX | fcntl.LOCK_NB):
            self._delete_unused()

    def _delete_unused(self, spare: str = "") -> None:
        for copy in self._cache.iterdir():
            with suppress(BlockingIOError), _Lock(copy, fcntl.LOCK_EX | fcntl.LOCK_NB):
                if str(copy) != spare:
                    shutil.rmtree(copy)


class _Lock:
    def __init__(self, folder: storage.PathLike, how: int) -> None:
        self._handle = os.open(folder, os.O_RDONLY)
        try:
            fcntl.flock(self._handle, how)
        except OSError:
            os.close(self._handle)
            raise

    def __enter__(self) -> None:
        pass

    def __exit__(self, *error: object) -> None:
        os.close(self._handle)
