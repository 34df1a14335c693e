"""The tags in every directory of a TIFF file or an EXIF block."""

import hashlib
import re

from PIL.ExifTags import TAGS
from PIL.ExifTags import Base as Tag

from resight.redundancy.image_formats.colour import add_chromaticities, add_icc_profile
from resight.redundancy.image_formats.common_fields import (
    CENTIMETRES_PER_INCH,
    THUMBNAIL,
    add_resolution,
)
from resight.redundancy.image_formats.parsing import add_unreferenced_bytes, digest_if_malformed
from resight.redundancy.image_formats.photoshop import add_iptc_datasets, add_photoshop_resources
from resight.redundancy.image_formats.tiff_directories import Directory, DirectoryReader, Entry
from resight.redundancy.image_formats.xmp import add_xmp_properties
from resight.redundancy.metadata import CAMERA, DATE, EMBEDDED, PLACE, WORDS, MetadataSet


def _get_tags(names: str) -> set[int]:
    return {Tag[name] for name in names.split()}


# The layout and coding of the pixels, which are compared after decoding, and the encoder's name.
_HARMLESS_TAGS = _get_tags("""NewSubfileType ImageWidth ImageLength BitsPerSample Compression
    PhotometricInterpretation FillOrder StripOffsets Orientation SamplesPerPixel RowsPerStrip
    StripByteCounts PlanarConfiguration T4Options T6Options Predictor ColorMap TileWidth
    TileLength TileOffsets TileByteCounts ExtraSamples SampleFormat JPEGTables JpegIFOffset
    JpegIFByteCount YCbCrSubSampling YCbCrPositioning ReferenceBlackWhite ExifImageWidth
    ExifImageHeight ComponentsConfiguration ExifVersion FlashPixVersion Software""")
_HARMLESS_VALUES: dict[int, re.Pattern[bytes]] = {
    Tag.ColorSpace: re.compile(rb"1|65535"),  # sRGB, or not stated
    Tag.ImageDescription: re.compile(rb'\{"shape": \[[\d, ]+\]\}'),  # written by tifffile
}
_DATE_TAGS = _get_tags("""DateTime DateTimeOriginal DateTimeDigitized OffsetTime OffsetTimeOriginal
    OffsetTimeDigitized SubsecTime SubsecTimeOriginal SubsecTimeDigitized""")
_CAPTION_TAGS = _get_tags("""ImageDescription Artist Copyright UserComment Rating RatingPercent
    XPTitle XPComment XPAuthor XPKeywords XPSubject""")
_GEOTIFF_TAGS = {33550, 33922, 34264, 34735, 34736, 34737}
_DISPLAY_NAMES: dict[int, str] = {
    **dict.fromkeys(_DATE_TAGS, DATE),
    **dict.fromkeys(_CAPTION_TAGS, WORDS),
    **dict.fromkeys(_GEOTIFF_TAGS, "map coordinates"),
    **dict.fromkeys(_get_tags("Make Model"), CAMERA),
}
_BLOCK_PARSERS = {
    Tag.XMLPacket.value: add_xmp_properties,
    Tag.IPTCNAA.value: add_iptc_datasets,
    Tag.ImageResources.value: add_photoshop_resources,
    Tag.InterColorProfile.value: add_icc_profile,
}
_CHILD_DIRECTORIES: dict[str, dict[int, str]] = {
    "": {Tag.ExifOffset: "Exif", Tag.GPSInfo: "GPS"},
    "Exif": {Tag.ExifInteroperabilityOffset: "Interop"},
}
_IMAGE_DATA_TAGS = {
    Tag.StripOffsets: Tag.StripByteCounts,
    Tag.TileOffsets: Tag.TileByteCounts,
    Tag.JpegIFOffset: Tag.JpegIFByteCount,
}
_GPS_VERSION = 0
_UNIT_LENGTHS = {1: None, 2: CENTIMETRES_PER_INCH, 3: 1.0}
_COLOUR_BAND_COUNTS = {2: 3, 5: 4, 6: 3, 8: 3}  # by PhotometricInterpretation; otherwise 1
_ALPHA_SAMPLE_TYPES = 1, 2
# An alignment byte, or the file header that Pillow repeats before each page.
_ALIGNMENT_GAP = re.compile(rb".|\0*+(II\*\0|MM\0\*).{4}\0*+", re.DOTALL)


def add_exif_tags(block: bytes, metadata: MetadataSet) -> None:
    """Add every tag and the thumbnail of the EXIF `block`, with or without its `Exif` prefix."""
    with digest_if_malformed("EXIF", block, metadata):
        _add_pages(block.removeprefix(b"Exif\0\0"), metadata, is_exif=True)


def add_tiff_tags(data: bytes, metadata: MetadataSet) -> None:
    """Add every tag of the TIFF file `data`, and the image data that the decoder skips."""
    _add_pages(data, metadata, is_exif=False)


def _add_pages(data: bytes, metadata: MetadataSet, is_exif: bool) -> None:
    reader = DirectoryReader(data)
    offset, page_index = reader.first_offset, 0
    while offset:
        directory, offset = reader.read_directory(offset)
        # The main image of an EXIF block is outside the block, so its data offsets are stale.
        parts = _read_image_data(reader, directory) if page_index or not is_exif else []
        is_reduced = is_exif or _get_number(directory, Tag.NewSubfileType, 0) & 1
        if page_index and is_reduced:
            metadata.add(THUMBNAIL, tuple(hashlib.sha256(part).digest() for part in parts))
        elif not is_exif and _has_extra_bands(directory):
            metadata.add("extra bands", tuple(hashlib.sha256(part).digest() for part in parts))
        if _get_number(directory, Tag.PageNumber, -1) == page_index:
            del directory[Tag.PageNumber]
        _extract_common_fields(directory, metadata)
        _add_directory(reader, directory, page_index, "", metadata)
        page_index += 1
    # Sub-images and the blocks that private tags point to are among the gaps.
    for gap in reader.iter_gaps():
        if not _ALIGNMENT_GAP.fullmatch(gap):
            add_unreferenced_bytes(gap, metadata)


def _read_image_data(reader: DirectoryReader, directory: Directory) -> list[memoryview]:
    parts = []
    for offsets_tag, sizes_tag in _IMAGE_DATA_TAGS.items():
        if offsets_tag in directory:
            offsets = directory[offsets_tag].unpack_numbers()
            sizes = directory[sizes_tag].unpack_numbers()
            for offset, size in zip(offsets, sizes, strict=True):
                parts.append(reader.read(int(offset), int(size)))
    return parts


def _get_number(directory: Directory, tag: int, default: int) -> int:
    numbers = directory[tag].unpack_numbers() if tag in directory else []
    return int(numbers[0]) if numbers else default


def _has_extra_bands(directory: Directory) -> bool:
    photometric = _get_number(directory, Tag.PhotometricInterpretation, 1)
    has_alpha = _get_number(directory, Tag.ExtraSamples, 0) in _ALPHA_SAMPLE_TYPES
    decoded_band_count = _COLOUR_BAND_COUNTS.get(photometric, 1) + has_alpha
    return _get_number(directory, Tag.SamplesPerPixel, 1) > decoded_band_count


def _extract_common_fields(directory: Directory, metadata: MetadataSet) -> None:
    """Move the tags that other formats store too from `directory` to `metadata`."""
    unit_length = _UNIT_LENGTHS[_get_number(directory, Tag.ResolutionUnit, 2) or 1]
    directory.pop(Tag.ResolutionUnit, None)
    resolution = [
        directory.pop(tag).unpack_floats()[0]
        for tag in (Tag.XResolution, Tag.YResolution)
        if tag in directory
    ]
    if resolution:
        add_resolution(resolution[0], resolution[-1], unit_length, metadata)
    if Tag.WhitePoint in directory and Tag.PrimaryChromaticities in directory:
        white_point = directory.pop(Tag.WhitePoint).unpack_floats()
        primaries = directory.pop(Tag.PrimaryChromaticities).unpack_floats()
        add_chromaticities(white_point + primaries, metadata)


def _add_directory(
    reader: DirectoryReader, directory: Directory, page_index: int, kind: str, metadata: MetadataSet
) -> None:
    """Add the entries of `directory`, whose `kind` is "" for a page, "Exif", "GPS" or "Interop"."""
    for tag, child_kind in _CHILD_DIRECTORIES.get(kind, {}).items():
        if child_offset := _get_number(directory, tag, 0):
            child_directory, _ = reader.read_directory(child_offset)
            _add_directory(reader, child_directory, page_index, child_kind, metadata)
        directory.pop(tag, None)
    for tag, entry in directory.items():
        if tag in _BLOCK_PARSERS and not kind:
            _BLOCK_PARSERS[tag](entry.data, metadata)
            if not page_index or tag == Tag.InterColorProfile:
                continue
        _add_entry(tag, entry, page_index, kind, metadata)


def _add_entry(tag: int, entry: Entry, page_index: int, kind: str, metadata: MetadataSet) -> None:
    if tag in _HARMLESS_TAGS or (kind, tag) == ("GPS", _GPS_VERSION):
        return
    value = entry.normalise()
    if not value or (tag in _HARMLESS_VALUES and _HARMLESS_VALUES[tag].fullmatch(value)):
        return
    qualified_value = page_index, kind, tag, hashlib.sha256(value).digest()
    if kind == "GPS":
        metadata.add(PLACE, qualified_value)
    elif tag in _DISPLAY_NAMES:
        metadata.add(_DISPLAY_NAMES[tag], qualified_value)
    elif kind == "Interop" or (kind == "Exif" and tag in TAGS):
        metadata.add(CAMERA, qualified_value)
    elif tag == Tag.SubIFDs:
        metadata.add(EMBEDDED, qualified_value)
    else:
        metadata.add_labelled("EXIF tags", TAGS.get(tag, f"0x{tag:04X}"), qualified_value)
