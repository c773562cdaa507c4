"""Keeping two jobs from writing to one folder."""

import fcntl
import os
import threading
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass

from distrec.errors import InputError, TakenOver
from distrec.storage.files import filesystem, is_local, read_bytes, remove, require_writable_store

LEASE = ".distrec-lock"
# The holder renews its lease this often. One that has stood still for longer than the second is free.
SECONDS_BETWEEN_RENEWALS, SECONDS_TO_LAPSE = 3, 20


@dataclass(frozen=True)
class Lease:
    """Proof of holding a folder, which any process of the job can check before it deletes or commits."""

    path: str | None = None
    token: str = ""

    def confirm(self) -> None:
        if self.path and not _content(self.path).startswith(self.token.encode()):
            raise TakenOver(f"Another job has taken over {self.path.removesuffix(LEASE)}, so this one stops.")


@contextmanager
def exclusive(folder: str, note: Callable[[str], None]) -> Iterator[Lease]:
    require_writable_store(folder)
    with _locked(folder, note) if is_local(folder) else _leased(folder, note) as lease:
        yield lease


@contextmanager
def _locked(folder: str, note: Callable[[str], None]) -> Iterator[Lease]:
    """The lock ends with the process, however that ends. It is on a file, which NFS can lock too."""
    new, path = not os.path.exists(folder), f"{folder}/{LEASE}"
    try:
        os.makedirs(folder, exist_ok=True)
        handle = os.open(path, os.O_RDWR | os.O_CREAT, 0o666)
    except OSError as error:
        raise InputError(f"Cannot use {folder} as a folder: {error.strerror}.") from None
    with os.fdopen(handle):
        try:
            fcntl.flock(handle, fcntl.LOCK_EX | fcntl.LOCK_NB)
            if not os.path.samestat(os.fstat(handle), os.stat(path)):  # Its holder has just deleted it.
                raise BlockingIOError
        except (BlockingIOError, FileNotFoundError):
            raise _in_use(folder) from None
        except OSError:
            note(f"{folder} is on a filesystem with no locks. Start no second job on it.")
        try:
            yield Lease()
        finally:
            with suppress(OSError):
                os.remove(path)
                if new:
                    os.rmdir(folder)  # This fails unless nothing was written.


@contextmanager
def _leased(folder: str, note: Callable[[str], None]) -> Iterator[Lease]:
    """S3 has no locks, but it has conditional writes. No machine's clock is compared with another's."""
    lease, over = Lease(f"{folder}/{LEASE}", uuid.uuid4().hex), threading.Event()
    path, disk = f"{folder}/{LEASE}", filesystem(folder)

    def version() -> str | None:
        with suppress(FileNotFoundError):
            return disk.info(path)["ETag"]
        return None

    def write(replacing: str | None) -> None:
        condition = {"IfMatch": replacing} if replacing else {"IfNoneMatch": "*"}
        try:
            disk.pipe_file(path, f"{lease.token} {time.time()}".encode(), **condition)
        except OSError:  # A retried write can fail on the result of its own first try.
            if version() == replacing:
                raise

    def renew() -> None:
        with suppress(InputError):
            while not over.wait(SECONDS_BETWEEN_RENEWALS):
                with suppress(OSError):
                    current = version()
                    lease.confirm()
                    write(current)

    if previous := version():
        note(f"{folder} is locked. Waiting up to {SECONDS_TO_LAPSE} s to see whether its job is alive.")
        deadline = time.monotonic() + SECONDS_TO_LAPSE
        while (current := version()) == previous and time.monotonic() < deadline:
            time.sleep(1)
        if current not in (previous, None):
            raise _in_use(folder)
        previous = current
    try:
        write(previous)
    except (PermissionError, FileNotFoundError) as error:
        raise InputError(f"Cannot write to {folder}. {error}") from None
    if not _content(path).startswith(lease.token.encode()):
        raise _in_use(folder)

    renewing = threading.Thread(target=renew, daemon=True)
    renewing.start()
    try:
        yield lease
    finally:
        over.set()
        renewing.join()
        with suppress(OSError, InputError):
            lease.confirm()
            remove(path)


def _content(path: str) -> bytes:
    with suppress(FileNotFoundError):
        return read_bytes(path)
    return b""


def _in_use(folder: str) -> InputError:
    return InputError(f"Another run is using {folder}. Wait for it, or give another output.")
