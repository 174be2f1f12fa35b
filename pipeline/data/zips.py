"""Lists and reads the files in a zip within the size limits, whatever sizes the zip claims."""

import bz2
import io
import struct
import zipfile
import zlib
from copy import copy
from typing import BinaryIO

from biorestore.errors import UnusableImageError
from pipeline.core.folders import is_system_file
from pipeline.data.size_limits import check_file_size, check_zip_size

Members = dict[str, zipfile.ZipInfo]  # By `member_path`.
_METHODS = {zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED, zipfile.ZIP_BZIP2, zipfile.ZIP_LZMA}
_LOCAL_HEADER = struct.Struct("<26xHH")  # It ends with the lengths of two fields that follow it.
_LZMA_STEP = 4096  # zipfile unpacks all that it reads of LZMA before it looks at the size.
_DAMAGED = "damaged, or not a zip"


def is_zip(name: str) -> bool:
    return name.lower().endswith(".zip")


def member_path(member: str) -> str:
    """A member's name as a plain path. PowerShell packs with backslashes, and tar adds `./`."""
    return "/".join(part for part in member.replace("\\", "/").split("/") if part not in ("", "."))


def list_members(archive: BinaryIO) -> Members:
    """Lists all but folders and system files. Of two with one name, the later counts."""
    try:
        listed = zipfile.ZipFile(archive).infolist()
    except Exception:  # A damaged zip fails in many ways.
        raise UnusableImageError(_DAMAGED) from None
    files = (info for info in listed if not info.filename.endswith(("/", "\\")))
    named = ((member_path(info.filename), info) for info in files)
    members = {
        name: info for name, info in named if name and not any(map(is_system_file, name.split("/")))
    }
    packed = archive.seek(0, io.SEEK_END)
    if sum(member.compress_size for member in members.values()) > packed:  # They overlap.
        raise UnusableImageError(_DAMAGED)
    check_zip_size(packed, sum(member.file_size for member in members.values()))
    if members and all(map(_unreadable_reason, members.values())):
        raise UnusableImageError(_unreadable_reason(next(iter(members.values()))))
    return members


def read_member(archive: BinaryIO, member: zipfile.ZipInfo, length: int | None = None) -> bytes:
    """Reads a member up to its stated size, or only its first `length` bytes.

    It takes no ZipFile, so that thousands of zips can be read in any order with none held open.
    """
    check_file_size(member.filename, member.file_size)
    if reason := _unreadable_reason(member):
        raise UnusableImageError(reason)
    wanted = member.file_size if length is None else min(length, member.file_size)
    data = io.BytesIO()
    step = _LZMA_STEP if member.compress_type == zipfile.ZIP_LZMA else wanted
    try:
        stream = _open_member(archive, member)
        while data.tell() < wanted and data.write(stream.read(min(step, wanted - data.tell()))):
            pass
        if length is None and zlib.crc32(data.getbuffer()) != member.CRC:
            raise zipfile.BadZipFile
    except Exception:
        raise UnusableImageError("damaged inside its zip") from None
    return data.getvalue()


def _open_member(archive: BinaryIO, member: zipfile.ZipInfo) -> io.BufferedIOBase:
    archive.seek(member.header_offset)
    archive.seek(sum(_LOCAL_HEADER.unpack(archive.read(_LOCAL_HEADER.size))), io.SEEK_CUR)
    if member.compress_type != zipfile.ZIP_BZIP2:
        return zipfile.ZipExtFile(archive, "r", member)
    # One step of bzip2 can hold gigabytes, and only bz2's own reader stops short of them.
    packed = copy(member)
    packed.compress_type, packed.file_size = zipfile.ZIP_STORED, member.compress_size
    del packed.CRC  # The checksum is of the unpacked data.
    return bz2.BZ2File(zipfile.ZipExtFile(archive, "r", packed))


def _unreadable_reason(member: zipfile.ZipInfo) -> str:
    if member.flag_bits & 1:
        return "encrypted"
    return "" if member.compress_type in _METHODS else "packed by an unknown compression method"
