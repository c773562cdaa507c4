"""Writing a file to S3 in parts, several at once, while the writer goes on."""

import io
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from typing import Any

# One connection carries about 90 MB/s.
PART_BYTES, CONCURRENT_PARTS = 1 << 24, 4
# S3 takes 10,000 parts, so they double in size after this many.
PARTS_OF_ONE_SIZE = 1000


@contextmanager
def uploading(s3: Any, path: str) -> Iterator["Upload"]:
    """The file appears whole when the block ends, or not at all."""
    with ThreadPoolExecutor(CONCURRENT_PARTS) as threads:
        upload = Upload(s3, path, threads)
        try:
            yield upload
            upload.complete()
        except BaseException:
            threads.shutdown(cancel_futures=True)
            upload.abort()
            raise


class Upload(io.RawIOBase):
    def __init__(self, s3: Any, path: str, threads: ThreadPoolExecutor) -> None:
        bucket, key, _ = s3.split_path(path)
        self._s3, self._request, self._threads = s3, {"Bucket": bucket, "Key": key}, threads
        self._waiting, self._written = bytearray(), 0
        self._parts: list[Future[dict[str, Any]]] = []

    def writable(self) -> bool:
        return True

    def tell(self) -> int:
        return self._written

    def write(self, content: Any) -> int:
        rest = memoryview(content).cast("B")
        self._written += (size := len(rest))
        while rest:
            room = (PART_BYTES << len(self._parts) // PARTS_OF_ONE_SIZE) - len(self._waiting)
            self._waiting += rest[:room]
            if len(rest) >= room:
                self._send_part()
            rest = rest[room:]
        return size

    def complete(self) -> None:
        if not self._parts:
            self._call("put_object", Body=self._waiting)
            return
        if self._waiting:
            self._send_part()
        parts = [part.result() for part in self._parts]
        self._call("complete_multipart_upload", MultipartUpload={"Parts": parts})

    def abort(self) -> None:
        if "UploadId" in self._request:
            with suppress(OSError):
                self._call("abort_multipart_upload")

    def _send_part(self) -> None:
        if not self._parts:
            self._request["UploadId"] = self._call("create_multipart_upload")["UploadId"]
        if len(self._parts) >= CONCURRENT_PARTS:  # This bounds the memory that waits to be sent.
            self._parts[-CONCURRENT_PARTS].result()
        self._parts.append(self._threads.submit(self._upload_part, len(self._parts) + 1, self._waiting))
        self._waiting = bytearray()

    def _upload_part(self, number: int, content: bytearray) -> dict[str, Any]:
        answer = self._call("upload_part", PartNumber=number, Body=content)
        return {"PartNumber": number, "ETag": answer["ETag"]}

    def _call(self, method: str, **request: Any) -> Any:
        return self._s3.call_s3(method, **self._request, **request)
