import tempfile
from pathlib import Path

from nextpick.artifacts import Artifacts
from nextpick.db.database import Database


def publish(artifacts: Artifacts, content: bytes = b"weights", **about: object) -> str:
    """A version of two small files, private to their owner as safetensors writes them."""
    with tempfile.TemporaryDirectory() as folder:
        for name, data in {"weights.bin": content, "empty": b""}.items():
            Path(folder, name).touch(mode=0o600)
            Path(folder, name).write_bytes(data)
        return artifacts.publish(Path(folder), about)


def learned(database: Database) -> dict:
    """The `about` of a version trained on the store as it is now."""
    head = database.head()
    return {"store_id": head.store_id, "revision": head.revision, "last_event": head.last_event}
