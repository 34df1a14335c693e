"""Add the tags, dispositions, side data and packets of one stream to a `MetadataSet`."""

import hashlib
import struct
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Hashable
from contextlib import suppress
from typing import Any

import av
from av.stream import Disposition, Stream
from av.video.reformatter import ColorTrc

from resight.media.audio import MAX_DELAY_SECONDS
from resight.redundancy.metadata import COLOUR, DEPTH, TRANSPARENCY, MetadataSet
from resight.redundancy.opaque_data import add_opaque_data
from resight.redundancy.video_formats.bitstream import (
    CAPTIONS,
    HDR_METADATA,
    SIDE_DATA,
    create_unit_parser,
    parse_extradata,
)
from resight.redundancy.video_formats.tags import TimedValue, add_tag

# Side data types are in lower case without underscores, so that frames and packets share them.
_STRUCTURAL_SIDE_DATA = {
    "palette", "newextradata", "paramchange", "skipsamples", "mpegtsstreamid", "cpbproperties",
    "panscan",
}  # fmt: skip
_BITSTREAM_SIDE_DATA = {"seiunregistered", "a53cc", "dovirpubuffer", "dovimetadata"}
_SIDE_DATA_NAMES = {
    "a53cc": CAPTIONS,
    "stereo3d": "a 3D view",
    "spherical": "a 360-degree view",
    "doviconf": "Dolby Vision",
    "iccprofile": COLOUR,
    "masteringdisplaymetadata": HDR_METADATA,
    "contentlightlevel": HDR_METADATA,
    "s12mtimecode": "a timecode",
    "goptimecode": "a timecode",
}
_GOP_MARKER_BIT = 0x1000
_HDR_TRANSFERS = ColorTrc.SMPTE2084, ColorTrc.ARIB_STD_B67
# H.273 codes of unspecified, BT.601, BT.709 and sRGB colour, which converters add and drop freely.
_STANDARD_PRIMARIES, _STANDARD_TRANSFERS = {0, 1, 2, 5, 6}, {0, 1, 2, 4, 5, 6, 13}
_MAX_AUDIO_PRIMING = 0.25  # seconds


class StreamReader:
    """Compare a subtitle, data, attachment or secondary video stream by its packets and times."""

    def __init__(self, metadata: MetadataSet, stream: Stream, origin: float) -> None:
        """`origin` is the time of the first video frame, in seconds."""
        self.stream, self._metadata, self._origin = stream, metadata, origin
        self._digest = hashlib.sha256()
        self._times: list[float] = []
        # By display name: the presentation time and the digest of each side data unit.
        self._side_data: defaultdict[str, list[tuple[float, bytes]]] = defaultdict(list)

    def add_packet(self, packet: av.Packet[Any]) -> None:
        """Record the next non-empty packet of the stream."""
        timestamp = packet.dts if packet.pts is None else packet.pts
        time = float((timestamp or 0) * (self.stream.time_base or 0)) - self._origin
        for side_data in packet.iter_sidedata():
            side_data_type, payload = _normalise_type(side_data.data_type), bytes(side_data)
            if not _is_harmless_side_data(side_data_type, payload):
                name = _SIDE_DATA_NAMES.get(side_data_type, SIDE_DATA)
                self._record_side_data(name, time, side_data_type.encode() + payload)
        self._read_payload(packet, time)

    def finish(self, type_index: int) -> None:
        """Add what was recorded. `type_index` counts the earlier streams of the same type."""
        scope = self._add_contents(type_index)
        for key, value in self.stream.metadata.items():
            add_tag(self._metadata, key, value, scope)
        for flag in self.stream.disposition:
            # Muxers set `default` on the first audio, video or data stream by themselves.
            is_automatic = type_index == 0 and self.stream.type != "subtitle"
            if not (flag == Disposition.default and is_automatic):
                self._metadata.add(f"track flag {flag.name!r}", scope)
        if context := self.stream.codec_context:
            for side_data_type, payload in context.coded_side_data.items():
                self._add_static_side_data(_normalise_type(side_data_type), payload)
        for name, units in self._side_data.items():
            self._metadata.add(name, self._summarise_side_data(sorted(units)))

    def _read_payload(self, packet: av.Packet[Any], time: float) -> None:
        self._digest.update(packet.size.to_bytes(8))
        self._digest.update(packet)
        self._times.append(time)
        if self.stream.type == "subtitle":
            self._times.append(time + float((packet.duration or 0) * (self.stream.time_base or 0)))

    def _add_contents(self, type_index: int) -> Hashable:
        """Add the packets, and return the scope of the stream's tags."""
        stream = self.stream
        if isinstance(stream, av.stream.AttachmentStream):
            self._digest.update(stream.data)
            self._metadata.add_digest("attachments", stream.data)
        elif stream.disposition & Disposition.attached_pic:
            self._metadata.add("cover art", self._digest.digest())
        elif stream.type == "data" and "timecode" in stream.metadata and len(self._times) == 1:
            return "timecode"  # its only packet is the value of that tag
        elif self._times:
            if stream.codec_context:  # such as the styles of subtitles
                self._digest.update(stream.codec_context.extradata or b"")
            name = CAPTIONS if stream.type == "subtitle" else "other tracks"
            self._metadata.add(name, TimedValue(self._digest.digest(), tuple(self._times)))
        return self._digest.digest()

    def _record_side_data(self, name: str, time: float, payload: bytes) -> None:
        self._side_data[name].append((time, hashlib.sha256(payload).digest()))

    def _summarise_side_data(self, units: list[tuple[float, bytes]]) -> Hashable:
        times, digests = zip(*units, strict=True)
        return TimedValue(hashlib.sha256(b"".join(digests)).digest(), times)

    def _add_static_side_data(self, side_data_type: str, payload: bytes) -> None:
        if not _is_harmless_side_data(side_data_type, payload):
            name = _SIDE_DATA_NAMES.get(side_data_type, f"side data {side_data_type!r}")
            add_opaque_data(self._metadata, side_data_type, payload, name)


class AudioReader(StreamReader):
    """Record the parts of an audio stream that the comparison of its samples does not see."""

    def _read_payload(self, packet: av.Packet[Any], time: float) -> None:
        if time < -_MAX_AUDIO_PRIMING:
            super()._read_payload(packet, time)

    def _add_contents(self, type_index: int) -> Hashable:
        if self._times:
            packets = TimedValue(self._digest.digest(), tuple(self._times))
            self._metadata.add("sound before the first frame", packets)
        delay = float((self.stream.start_time or 0) * (self.stream.time_base or 0)) - self._origin
        if delay >= MAX_DELAY_SECONDS:
            self._metadata.add("delayed sound", TimedValue(type_index, (delay,)))
        profile = self.stream.profile or ""
        if "Atmos" in profile or "DTS:X" in profile:  # FFmpeg decodes only the channel bed
            self._metadata.add("spatial sound", profile)
        return "audio", type_index


class MainVideoReader(StreamReader):
    """Record the format and the side data of the stream whose pictures are compared."""

    def __init__(self, metadata: MetadataSet, stream: av.VideoStream, origin: float) -> None:
        super().__init__(metadata, stream, origin)
        self.byte_count = 0
        self._first_frame: av.VideoFrame | None = None
        self._has_hidden_frames = False
        self._codec_name = stream.codec_context.codec.canonical_name
        extradata = stream.codec_context.extradata or b""
        self._parse_units = create_unit_parser(self._codec_name, extradata)
        for unit in parse_extradata(self._codec_name, extradata):
            add_opaque_data(metadata, "unit", unit.payload, unit.name)

    def _read_payload(self, packet: av.Packet[Any], time: float) -> None:
        self._digest.update(packet)
        self._times.append(time)
        self.byte_count += packet.size
        self._has_hidden_frames |= packet.is_discard and time < 0
        for unit in self._parse_units(bytes(packet)) if self._parse_units else ():
            if unit.is_static:
                add_opaque_data(self._metadata, "unit", unit.payload, unit.name)
            else:
                self._record_side_data(unit.name, time, unit.payload)
        self._decode_first_frame(packet)

    def _decode_first_frame(self, packet: av.Packet[Any] | None) -> None:
        if self._first_frame is None:
            with suppress(av.FFmpegError):  # a recording can start with undecodable packets
                self._first_frame = next(iter(self.stream.decode(packet)), None)

    def _add_contents(self, type_index: int) -> Hashable:
        self._decode_first_frame(None)  # a short stream outputs nothing until it is flushed
        self._times.sort()
        frame = self._first_frame
        has_alpha = "alpha_mode" in map(str.lower, self.stream.metadata)
        if frame:
            self._add_frame_format(frame)
            has_alpha |= any(component.is_alpha for component in frame.format.components)
        # These are not decoded, so only an identical stream is known to have them too.
        undecoded_contents = {
            TRANSPARENCY: has_alpha,
            "a 3D view": Disposition.multilayer in self.stream.disposition,
            "frames before the start of playback": self._has_hidden_frames,
            f"unparsed {self._codec_name} stream data": self._parse_units is None,
        }
        for name, is_present in undecoded_contents.items():
            if is_present:
                self._metadata.add(name, self._digest.digest())
        return "video"

    def _add_frame_format(self, frame: av.VideoFrame) -> None:
        for bit_count in range(9, max(component.bits for component in frame.format.components) + 1):
            self._metadata.add(DEPTH, bit_count)
        self._metadata.add("interlaced fields", frame.interlaced_frame)
        if frame.color_trc not in _STANDARD_TRANSFERS:
            name = "HDR" if frame.color_trc in _HDR_TRANSFERS else COLOUR
            self._metadata.add(name, ("transfer", int(frame.color_trc)))
        if frame.color_primaries not in _STANDARD_PRIMARIES:
            self._metadata.add(COLOUR, ("primaries", int(frame.color_primaries)))
        for frame_type, side_data in frame.side_data.items():
            if (side_data_type := _normalise_type(frame_type.name)) not in _BITSTREAM_SIDE_DATA:
                self._add_static_side_data(side_data_type, bytes(side_data))

    def _summarise_side_data(self, units: list[tuple[float, bytes]]) -> Hashable:
        """Identify each unit's frame by its index, which no container rounds."""
        digest = hashlib.sha256()
        for time, unit_digest in units:
            digest.update(bisect_left(self._times, time).to_bytes(8) + unit_digest)
        return digest.digest()


def _normalise_type(side_data_type: str) -> str:
    return side_data_type.lower().replace("_", "")


def _is_harmless_side_data(side_data_type: str, payload: bytes) -> bool:
    match side_data_type:
        case "displaymatrix":  # right-angle rotations and mirrors are applied to the pictures
            a, b, _, c, d = struct.unpack_from("=5i", payload)
            return bool(a == d == 0 or b == c == 0)
        case "audioservicetype":  # 0 is the main service
            return not any(payload)
        case "goptimecode":
            return not struct.unpack("=q", payload)[0] & ~_GOP_MARKER_BIT
    return side_data_type in _STRUCTURAL_SIDE_DATA
