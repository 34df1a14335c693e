"""Recognise media files by their suffix, or by the signature in their first bytes."""

import os
import re
from pathlib import Path

from resight.runtime.system import is_cloud_placeholder

_IMAGES = """apng avif bmp dib gif heic heif hif ico j2k jfif jp2 jpe jpeg jpf jpg jpx jxl mpo pbm
    pgm pcx png pnm ppm psd qoi tga tif tiff webp"""
_VIDEOS = """3g2 3gp 264 265 asf avi divx dv dvr-ms f4v flv h264 h265 hevc ivf m1v m2t m2ts m2v
    m4v mkv mov mp4 mpe mpeg mpg mpv mts mxf nut ogm ogv qt rm rmvb vob webm wmv wtv y4m"""
MJPEG_SUFFIXES = frozenset({"mjpeg", "mjpg"})  # a raw stream has the signature of one JPEG image
_RAW = """3fr arw cr2 cr3 crw dcr dng erf fff iiq k25 kdc mef mos mrw nef nrw orf pef raf rw2 rwl
    sr2 srf srw x3f"""
_UNSUPPORTED = "ari bik bpg braw cin crm dds dpx exr flif jxr kra psb r3d wdp xcf"
UNSUPPORTED_SUFFIXES = frozenset(_UNSUPPORTED.split())  # reported as skipped, not ignored
# Other file types also use ".ts" and ".raw", so those are recognised by signature only.
MEDIA_SUFFIXES = frozenset(f"{_IMAGES} {_RAW} {_VIDEOS}".split()) | UNSUPPORTED_SUFFIXES
_AUDIO_QUERIES = """aac ac3 aif aifc aiff amr ape au awb caf dts eac3 flac m4a m4b mka mp2 mp3
    mpc oga ogg opus spx tta w64 wav weba wma wv"""
_AUDIO_SUFFIXES = frozenset({"m4a", "m4b", "mka", "weba", "wma"})  # they have video signatures
_HEADER_BYTES = 1024

_MEDIA_SIGNATURE = re.compile(
    rb"""\xff\xd8\xff | \xff\x0a | \x89PNG | GIF8[79]a | II\*\x00 | MM\x00\* | RIFF....(WEBP|AVI\ )
    | ....(ftyp|moov|mdat|jP\ \ |JXL\ ) | \x1a\x45\xdf\xa3 | FLV\x01 | \x00\x00\x01[\xb3\xba]
    | \x30\x26\xb2\x75 | \x06\x0e\x2b\x34 | DKIF | \xb7\xd8\x00\x20 | YUV4MPEG2 | \.RMF
    | OggS.*?(\x80theora|\x01video)
    # MPEG-TS: each packet starts with the sync byte G. The lookahead rules out text files.
    | (?=.*[\x00\xff]) .{0,203}? G ((.{187}G){4} | (.{191}G){4} | (.{203}G){4})""",
    re.DOTALL | re.VERBOSE,
)
_RAW_SIGNATURE = re.compile(
    rb"IIR[OS]|MMOR|IIU\x00|FUJIFILM|....ftypcrx|II....HEAPCCDR|II\*\x00....CR|\x00MRM|FOVb",
    re.DOTALL,
)
# Most RAW files are TIFF files whose first directory has a DNGVersion or SubIFDs tag.
_RAW_TAGS = re.compile(
    rb"II\*\x00.*?(\x12\xc6\x01\x00\x04\x00\x00\x00|\x4a\x01[\x04\x0d]\x00.\x00\x00\x00)"
    rb"|MM\x00\*.*?(\xc6\x12\x00\x01\x00\x00\x00\x04|\x01\x4a\x00[\x04\x0d]\x00\x00\x00)",
    re.DOTALL,
)


def is_raw_candidate(name: str, header: bytes) -> bool:
    """Return whether a file with this `name` and `header` should be passed to LibRaw."""
    is_tiff = header.startswith((b"II*\x00", b"MM\x00*"))
    has_raw_suffix = is_tiff and name.rpartition(".")[2].lower() in _RAW.split()
    return has_raw_suffix or bool(_RAW_SIGNATURE.match(header) or _RAW_TAGS.match(header))


def is_query_file(entry: os.DirEntry[str] | Path) -> bool:
    """Return whether `entry` is a media file, or an audio file, which can only be a query."""
    has_audio_suffix = entry.name.rpartition(".")[2].lower() in _AUDIO_QUERIES.split()
    return (has_audio_suffix and not entry.name.startswith("._")) or is_media_file(entry)


def is_media_file(entry: os.DirEntry[str] | Path) -> bool:
    """Return whether `entry` has a media suffix or, failing that, a media signature."""
    if entry.name.startswith("._"):  # an AppleDouble file, which holds another file's metadata
        return False
    suffix = entry.name.rpartition(".")[2].lower()
    if suffix in MEDIA_SUFFIXES:
        return True
    if suffix in _AUDIO_SUFFIXES or not entry.is_file():
        return False
    try:
        if is_cloud_placeholder(entry.stat()):
            return False
        with Path(entry).open("rb") as file:
            header = file.read(_HEADER_BYTES)
    except OSError:
        return False
    return bool(_MEDIA_SIGNATURE.match(header) or _RAW_SIGNATURE.match(header))
