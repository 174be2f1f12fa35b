"""How large a user's file or zip may be. docs/researcher/data.md states these."""

from pathlib import PurePosixPath

from biorestore.errors import TooLargeError
from biorestore.images.decoding import MAX_FILE_BYTES, check_file_bytes

MIB = 2**20
MAX_LIST_BYTES = 64 * MIB  # CelebA's longest list takes 26.
_LIST_SUFFIXES = {".csv", ".tsv", ".txt"}
# IIT Delhi's bitmaps pack 3 to 1, or 5 to 1 with LZMA. A zip bomb packs 1,000 to 1 or more.
MAX_ZIP_RATIO = 30
_ZIP_ALLOWANCE = 16 * MIB  # Any zip may unpack to this, since flat images pack as a bomb does.


def check_file_size(name: str, size: int) -> None:
    is_list = PurePosixPath(name).suffix.lower() in _LIST_SUFFIXES
    check_file_bytes(size, MAX_LIST_BYTES if is_list else MAX_FILE_BYTES)


def check_zip_size(packed: int, unpacked: int) -> None:
    if unpacked > _ZIP_ALLOWANCE + MAX_ZIP_RATIO * packed:
        raise TooLargeError(
            f"a zip that unpacks to {unpacked // MIB} MiB, over {MAX_ZIP_RATIO} times its size"
        )
