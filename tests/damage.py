"""What a failing disk or a broken copy does to a file."""

from contextlib import contextmanager


def zero_inside(path, start=None):
    """Up to 4 KB, by default from the middle on. The size stays."""
    content = bytearray(before := path.read_bytes())
    start = min(len(content) // 2, len(content.rstrip(b"\0")) - 1) if start is None else start
    content[start : start + 4096] = bytes(len(content[start : start + 4096]))
    assert content != before
    path.write_bytes(content)


@contextmanager
def damaged(path):
    before = path.read_bytes()
    zero_inside(path)
    yield
    path.write_bytes(before)
