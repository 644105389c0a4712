import tempfile
from pathlib import Path

from nextpick.artifacts import Artifacts


def publish(artifacts: Artifacts, content: bytes = b"weights", **about: object) -> str:
    """A version of two small files, private to their owner as safetensors writes them."""
    with tempfile.TemporaryDirectory() as folder:
        for name, data in {"weights.bin": content, "empty": b""}.items():
            Path(folder, name).touch(mode=0o600)
            Path(folder, name).write_bytes(data)
        return artifacts.publish(Path(folder), about)
