"""NOAA's open buckets."""

from typing import TYPE_CHECKING

from opsd.settings.base import Location

if TYPE_CHECKING:
    from opsd.storage.s3 import Bucket


def open_bucket(name: str, provider: Location) -> "Bucket":
    """No credentials are sent, unless a mirror's location says `anonymous = false`."""
    from opsd.storage.s3 import Bucket

    is_anonymous = provider.anonymous or "anonymous" not in provider.model_fields_set
    access = {"url": f"s3://{name}", "region": provider.region or "us-east-1", "anonymous": is_anonymous}
    return Bucket(provider.model_copy(update=access))
