"""Immutable model versions and a pointer to the live one, in a folder or on S3."""

from nextpick.artifacts.blobs import StoreUnavailable
from nextpick.artifacts.manifest import DamagedVersion, Manifest, UnknownVersion
from nextpick.artifacts.store import Artifacts

__all__ = ["Artifacts", "DamagedVersion", "Manifest", "StoreUnavailable", "UnknownVersion"]
