"""The files in a zip, within the limits, whatever the zip says of itself."""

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

Members = dict[str, zipfile.ZipInfo]  # By `plain_name`.
_METHODS = {zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED, zipfile.ZIP_BZIP2, zipfile.ZIP_LZMA}
_LOCAL_HEADER = struct.Struct("<26xHH")  # It ends with the lengths of two fields that follow it.
_LZMA_STEP = 4096  # zipfile unpacks all that it reads of LZMA before it looks at the size.
_DAMAGED = "damaged, or not a zip"


def is_zip(name: str) -> bool:
    return name.lower().endswith(".zip")


def plain_name(member: str) -> str:
    """Windows PowerShell packs folders with backslashes, and tar starts names with `./`."""
    return "/".join(part for part in member.replace("\\", "/").split("/") if part not in ("", "."))


def list_members(archive: BinaryIO) -> Members:
    """Less folders and litter. Of two with one name the later counts, as when it is unpacked."""
    try:
        listed = zipfile.ZipFile(archive).infolist()
    except Exception:  # A damaged zip fails in many ways.
        raise UnusableImageError(_DAMAGED) from None
    named = ((plain_name(m.filename), m) for m in listed if not m.filename.endswith(("/", "\\")))
    members = {
        name: m for name, m in named if name and not any(map(is_system_file, name.split("/")))
    }
    packed = archive.seek(0, io.SEEK_END)
    if sum(member.compress_size for member in members.values()) > packed:  # They overlap.
        raise UnusableImageError(_DAMAGED)
    check_zip_size(packed, sum(member.file_size for member in members.values()))
    if members and all(map(_obstacle, members.values())):
        raise UnusableImageError(_obstacle(next(iter(members.values()))))
    return members


def read_member(archive: BinaryIO, member: zipfile.ZipInfo, length: int | None = None) -> bytes:
    """Never more than its stated size. With a `length`, only its start.

    It takes no ZipFile, so that thousands of zips can be read in any order with none held open.
    """
    check_file_size(member.filename, member.file_size)
    if obstacle := _obstacle(member):
        raise UnusableImageError(obstacle)
    wanted = member.file_size if length is None else min(length, member.file_size)
    data = io.BytesIO()
    step = _LZMA_STEP if member.compress_type == zipfile.ZIP_LZMA else wanted
    try:
        stream = _unpacking(archive, member)
        while data.tell() < wanted and data.write(stream.read(min(step, wanted - data.tell()))):
            pass
        if length is None and zlib.crc32(data.getbuffer()) != member.CRC:
            raise zipfile.BadZipFile
    except Exception:
        raise UnusableImageError("damaged inside its zip") from None
    return data.getvalue()


def _unpacking(archive: BinaryIO, member: zipfile.ZipInfo) -> io.BufferedIOBase:
    archive.seek(member.header_offset)
    archive.seek(sum(_LOCAL_HEADER.unpack(archive.read(_LOCAL_HEADER.size))), io.SEEK_CUR)
    if member.compress_type != zipfile.ZIP_BZIP2:
        return zipfile.ZipExtFile(archive, "r", member)
    # One step of bzip2 can hold gigabytes, and only bz2's own reader stops short of them.
    packed = copy(member)
    packed.compress_type, packed.file_size = zipfile.ZIP_STORED, member.compress_size
    del packed.CRC  # It is the unpacked data's.
    return bz2.BZ2File(zipfile.ZipExtFile(archive, "r", packed))


def _obstacle(member: zipfile.ZipInfo) -> str:
    if member.flag_bits & 1:
        return "encrypted"
    return "" if member.compress_type in _METHODS else "packed by an unknown compression method"
