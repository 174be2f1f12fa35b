"""Where the pictures in journals and reports come from, and how a report loses them."""

import re
from collections.abc import Collection, Mapping

from pipeline import paths

PAGE = "index.html"
_SOURCES = paths.IRIS_CROPS, paths.ALIGNED_FACES, paths.FACE_PRIORS  # Never a site's captures.
_GALLERY = re.compile(rb'<table class="gallery">.*?</table>', re.DOTALL)


def may_show(inputs: Mapping[str, str], folders: Collection[str]) -> bool:
    """Whether a run with these inputs, which are DVC's hashes by path, drew on those folders."""
    return any(inputs.get(source.as_posix()) in folders for source in _SOURCES)


def without_pictures(page: bytes) -> bytes:
    return _GALLERY.sub(b"<p>The pictures were removed when a person was forgotten.</p>", page)
