"""The S3 client: patient with an outage, and plain about a refusal."""

import asyncio
import re
import time
from typing import Any

from botocore import exceptions
from fsspec.asyn import sync_wrapper
from s3fs import S3FileSystem

# botocore's own retries can all be spent within a second or two.
SECONDS_OF_PATIENCE = 60
MAX_CONNECTIONS = 64


def connect() -> S3FileSystem:
    """Credentials, region and endpoint come from the usual AWS settings, in each process."""
    # Other processes write to the same folders, so a remembered listing would be stale.
    # s3fs would read 50 MB ahead, and ask for the size of each small file before it reads it.
    options = {"default_block_size": 1 << 23, "max_concurrency": 1}
    return _S3(use_listings_cache=False, config_kwargs={"max_pool_connections": MAX_CONNECTIONS}, **options)


class _S3(S3FileSystem):
    async def _call_s3(self, method: str, *arguments: Any, **request: Any) -> Any:
        """Every request passes through here."""
        path = f"s3://{request.get('Bucket')}/{request.get('Key') or request.get('Prefix', '')}"
        deadline = time.monotonic() + SECONDS_OF_PATIENCE
        while True:
            try:
                return await super()._call_s3(method, *arguments, **request)
            except (OSError, exceptions.BotoCoreError) as error:
                if not _may_pass(error) or time.monotonic() > deadline:
                    raise _naming(error, method, path) from None
            await asyncio.sleep(1)

    call_s3 = sync_wrapper(_call_s3)

    def sizes_under(self, folder: str) -> dict[str, int]:
        """Of the objects at any depth, by their keys within the folder. `find` takes thrice the requests."""
        bucket, key, _ = self.split_path(folder)
        prefix, sizes, page = f"{key}/" if key else "", dict[str, int](), dict[str, str]()
        while True:
            answer = self.call_s3("list_objects_v2", Bucket=bucket, Prefix=prefix, **page)
            for entry in answer.get("Contents", []):
                sizes[entry["Key"].removeprefix(prefix)] = entry["Size"]
            if not answer.get("IsTruncated"):
                return sizes
            page = {"ContinuationToken": answer["NextContinuationToken"]}


def _may_pass(error: Exception) -> bool:
    if isinstance(cause := error.__cause__, exceptions.ClientError):
        status = cause.response["ResponseMetadata"].get("HTTPStatusCode")
        return status in (408, 429, 500, 502, 503, 504)
    broken = exceptions.ConnectionError | exceptions.HTTPClientError | ConnectionError | TimeoutError
    return isinstance(error, broken) and not isinstance(error, exceptions.SSLError)


def _naming(error: Exception, method: str, path: str) -> OSError:
    if isinstance(error, PermissionError):
        return PermissionError(f"S3 refuses {method} on {path}: {error}")
    if isinstance(error, FileNotFoundError):
        return FileNotFoundError(f"{path}: {error}")
    if isinstance(error, OSError) and error.errno:  # s3fs tells some of these apart by their arguments.
        error.filename = path
        return error
    return OSError(f"Cannot reach {path}: {re.sub(r'//[^/ ]*@', '//', str(error))}")
