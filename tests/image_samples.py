"""Small image files in every format that resight reads, for the tests of image metadata."""

import struct
import zlib

import numpy as np
import pillow_heif
from PIL import Image
from synthetic import generate_image

from resight.redundancy.check import check_redundancy
from resight.redundancy.source_file import read_source_file

pillow_heif.register_heif_opener()

SIZE = 128, 104
SRGB_PRIMARIES = (
    (0.43607, 0.22249, 0.01392),
    (0.38515, 0.71687, 0.09708),
    (0.14307, 0.06061, 0.7141),
)
P3_PRIMARIES = (0.5151, 0.2412, -0.0011), (0.292, 0.6922, 0.0419), (0.1571, 0.0666, 0.7841)


def create_image():
    return Image.fromarray(generate_image(1)).resize(SIZE)


def save_sample(path, **options):
    """Save the sample image in the format of the suffix of `path`, and return `path`."""
    image = create_image()
    if path.suffix == ".jxl":
        from pillow_jxl import Encoder

        encoder = Encoder(mode="RGB", lossless=True, use_container=True)
        path.write_bytes(bytes(encoder(image.tobytes(), *SIZE, jpeg_encode=False)))
    elif path.suffix == ".psd":
        header = struct.pack(">4sH6xHIIHH14x", b"8BPS", 1, 3, SIZE[1], SIZE[0], 8, 3)
        path.write_bytes(header + np.asarray(image).transpose(2, 0, 1).tobytes())
    else:
        image.save(path, **options)
    return path


def find_exclusive_names(path, other_path):
    return read_source_file(path).metadata.find_exclusive_names(
        read_source_file(other_path).metadata
    )


def is_spare(path, kept_path):
    return check_redundancy(read_source_file(path), read_source_file(kept_path)).is_spare(0)


def build_png_chunk(chunk_type, payload):
    body = chunk_type + payload
    return len(payload).to_bytes(4) + body + zlib.crc32(body).to_bytes(4)


def build_jpeg_segment(marker, payload):
    return bytes([0xFF, marker]) + (len(payload) + 2).to_bytes(2) + payload


def build_box(box_type, payload):
    return (len(payload) + 8).to_bytes(4) + box_type + payload


def build_xmp(properties="", attributes=""):
    return f"""<x:xmpmeta xmlns:x="adobe:ns:meta/">
      <rdf:RDF xmlns:rdf="http://www.w3.org/1999/02/22-rdf-syntax-ns#">
        <rdf:Description rdf:about="" xmlns:xmp="http://ns.adobe.com/xap/1.0/"
          xmlns:a="urn:a" xmlns:b="urn:b" {attributes}>{properties}</rdf:Description>
      </rdf:RDF></x:xmpmeta>""".encode()


def build_icc_profile(description, primaries, gamma=None):
    """Build a matrix profile with the sRGB curve, or with a power law if `gamma` is given."""

    def pack_fixed_point(numbers):
        return b"".join(round(number * 65536).to_bytes(4, signed=True) for number in numbers)

    curve = b"para" + bytes(4)
    if gamma:
        curve += bytes(4) + pack_fixed_point([gamma])
    else:
        curve += b"\0\3\0\0" + pack_fixed_point([2.4, 1 / 1.055, 0.055 / 1.055, 1 / 12.92, 0.04045])
    text = description.encode().ljust(64, b"\0")
    tags = {b"desc": b"desc" + bytes(4) + len(text).to_bytes(4) + text + bytes(80)}
    for band, primary in zip((b"r", b"g", b"b"), primaries, strict=True):
        tags[band + b"XYZ"] = b"XYZ " + bytes(4) + pack_fixed_point(primary)
        tags[band + b"TRC"] = curve
    table, offset = len(tags).to_bytes(4), 132 + 12 * len(tags)
    for signature, value in tags.items():
        table += struct.pack(">4sII", signature, offset, len(value))
        offset += len(value)
    header = struct.pack(">I4xB3x12s12x4s28x", offset, 4, b"mntrRGB XYZ ", b"acsp")
    header += pack_fixed_point([0.9642, 1, 0.8249]) + bytes(48)  # the D50 illuminant
    return header + table + b"".join(tags.values())
