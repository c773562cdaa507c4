"""The S3 client: patient with an outage, and plain about a refusal."""

import os
import re
from typing import Any

from botocore.exceptions import BotoCoreError
from s3fs import S3FileSystem

# With botocore's growing pauses, this many tries take about half a minute.
TRIES = 8


class _S3(S3FileSystem):
    async def _call_s3(self, method: str, *arguments: Any, **request: Any) -> Any:
        """Every request passes through here, so here its error gets the path."""
        path = f"s3://{request.get('Bucket')}/{request.get('Key') or request.get('Prefix', '')}"
        try:
            return await super()._call_s3(method, *arguments, **request)
        except PermissionError as error:
            raise PermissionError(f"S3 refuses {method} on {path}: {error}") from None
        except FileNotFoundError as error:
            raise FileNotFoundError(f"{path}: {error}") from None
        except OSError as error:
            error.filename = error.filename or (path if error.errno else None)
            raise
        except BotoCoreError as error:
            raise OSError(f"Cannot reach {path}: {re.sub(r'//[^/ ]*@', '//', str(error))}") from None


def connect() -> S3FileSystem:
    """Credentials, region and endpoint come from the usual AWS settings, in each process."""
    retries = {"mode": "standard", "total_max_attempts": int(os.environ.get("AWS_MAX_ATTEMPTS", TRIES))}
    # Other processes write to the same folders, so a remembered listing would be stale.
    return _S3(use_listings_cache=False, config_kwargs={"retries": retries})
