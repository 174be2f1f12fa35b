"""A hash of installed source files, for results that are kept only while the code is the same."""

import hashlib
from pathlib import Path

_ROOT = Path(__file__).resolve().parents[2]


def code_hash(*names: str) -> str:
    """`names` are files or packages, by their paths in a checkout."""
    digest = hashlib.sha256()
    for path in (_ROOT / name for name in names):
        for file in sorted(path.rglob("*.py")) if path.is_dir() else [path]:
            digest.update(file.read_bytes())
    return digest.hexdigest()
