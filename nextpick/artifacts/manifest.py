"""What a version holds, and the check that a folder holds exactly that."""

import hashlib
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import orjson

from nextpick.errors import UserError

FORMAT = 1
MANIFEST = "manifest.json"
PLAIN_NAME = re.compile(r"[A-Za-z0-9_][A-Za-z0-9_.-]{0,127}")


class DamagedVersion(UserError):
    def __init__(self, version: str, fault: str) -> None:
        super().__init__(f"model version {version} cannot be used: {fault}")


class UnknownVersion(DamagedVersion):
    def __init__(self, version: str) -> None:
        super().__init__(version, "there is no such version; see `nextpick models list`")


@dataclass(frozen=True)
class File:
    size: int
    sha256: str

    @classmethod
    def of(cls, path: Path) -> "File":
        with path.open("rb") as file:
            return cls(path.stat().st_size, hashlib.file_digest(file, "sha256").hexdigest())


@dataclass(frozen=True)
class Manifest:
    version: str
    created_at: float  # Unix seconds
    about: dict[str, Any]
    files: dict[str, File]

    @property
    def size(self) -> int:
        return sum(file.size for file in self.files.values())

    def to_json(self) -> bytes:
        options = orjson.OPT_INDENT_2 | orjson.OPT_SERIALIZE_NUMPY | orjson.OPT_NON_STR_KEYS
        return orjson.dumps({"format": FORMAT} | vars(self), option=options)

    @classmethod
    def from_json(cls, version: str, text: bytes) -> "Manifest":
        try:
            stored = orjson.loads(text)
            if stored["format"] != FORMAT:
                fault = f"it has format {stored['format']}, and this nextpick reads format {FORMAT}"
                raise DamagedVersion(version, fault)
            files = {name: File(**file) for name, file in stored["files"].items()}
            manifest = cls(version, float(stored["created_at"]), dict(stored["about"]), files)
        except (ValueError, KeyError, TypeError, AttributeError):
            raise DamagedVersion(version, "its manifest is unreadable") from None
        if not all(map(PLAIN_NAME.fullmatch, files)):
            raise DamagedVersion(version, "its manifest names a file outside the version")
        return manifest

    def verify(self, folder: Path) -> None:
        for name, expected in self.files.items():
            try:
                found = File.of(folder / name)
            except OSError as error:
                raise DamagedVersion(self.version, f"{name}: {error.strerror}") from None
            if found != expected:
                raise DamagedVersion(self.version, f"{name} does not match its checksum")
