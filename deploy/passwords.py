"""Make the stack's passwords on its first start: `python passwords.py FOLDER DATABASE_HOST`.

Each goes in a volume of its own, which only the containers that need it mount. They run as
different users, so the files are readable by all.
"""

import os
import secrets
import sys
from pathlib import Path


def keep(path: Path, text: str) -> str:
    """The file's text; if it is new, it gets this one."""
    if not path.exists():
        draft = path.with_suffix(".draft")
        with draft.open("w") as file:
            file.write(text)
            file.flush()
            os.fsync(file.fileno())
        draft.chmod(0o644)
        draft.rename(path)
    return path.read_text().strip()


folder, host = Path(sys.argv[1]), sys.argv[2]
password = keep(folder / "postgres/password", secrets.token_hex(24))
keep(folder / "postgres/url", f"postgresql://nextpick:{password}@{host}/nextpick")
keep(folder / "grafana/password", secrets.token_hex(12))
