"""Where an installation keeps its things, read from the environment."""

import os
from dataclasses import dataclass, field
from pathlib import Path

from nextpick.errors import UserError

DEVICES = ("auto", "cpu", "cuda")


@dataclass(frozen=True)
class Settings:
    home: Path
    database_url: str | None = field(default=None, repr=False)
    redis_url: str | None = field(default=None, repr=False)
    artifacts_url: str | None = None
    device: str = "auto"

    @classmethod
    def from_environment(cls) -> "Settings":
        device = os.environ.get("NEXTPICK_DEVICE") or "auto"
        if device not in DEVICES:
            raise UserError(f"NEXTPICK_DEVICE is {device!r}; use one of {', '.join(DEVICES)}")
        return cls(
            home=Path(os.environ.get("NEXTPICK_HOME") or "nextpick-data").expanduser().resolve(),
            database_url=os.environ.get("NEXTPICK_DATABASE_URL") or None,
            redis_url=os.environ.get("NEXTPICK_REDIS_URL") or None,
            artifacts_url=os.environ.get("NEXTPICK_ARTIFACTS_URL") or None,
            device=device,
        )
