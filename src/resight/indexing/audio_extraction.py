"""Fingerprint the first audio track of a video in a worker, with its frames or by itself."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import av

from resight.fingerprints.packing import pack_peaks
from resight.fingerprints.peaks import STORED_DENSITY, PeakExtractor, Peaks, extract_peaks
from resight.media.mono_audio import MonoDecoder, iter_mono_samples
from resight.media.source import MediaSource
from resight.media.video import VideoSource
from resight.store.audio_tracks import AudioTrack

_BATCH_PACKETS = 1000  # alternating between two decoders for each packet would thrash the CPU cache


class SinglePassFingerprinter:
    """Fingerprints the audio packets that the video decoder would otherwise skip.

    `track` stays None unless the whole file was demuxed and its audio decoded. The caller then
    falls back to `fingerprint_file`, which reports the cause, so nothing here fails the frames.
    """

    def __init__(self, source: MediaSource) -> None:
        """Attach to `source`, whose frames must not have been read yet."""
        if isinstance(source, VideoSource):
            source.first_pass_demuxer = self._demux_video
        self.track: AudioTrack | None = None
        self._extractor = PeakExtractor(density=STORED_DENSITY)
        self._has_failed = False

    def _demux_video(
        self, container: av.container.InputContainer, video_stream: av.VideoStream
    ) -> Iterator[av.Packet[Any]]:
        audio_streams = container.streams.audio[:1]
        if not audio_streams or audio_streams[0].codec_context is None:
            yield from container.demux(video_stream)
            self.track = None if audio_streams else AudioTrack()
            return
        decoder = MonoDecoder(container)
        audio_packets: list[av.Packet[Any] | None] = []
        for packet in container.demux(video_stream, decoder.stream):
            if packet.stream_index == video_stream.index:
                yield packet
            elif packet.size:
                audio_packets.append(packet)
                if len(audio_packets) == _BATCH_PACKETS:
                    self._decode_packets(decoder, audio_packets)
                    audio_packets.clear()
        self._decode_packets(decoder, [*audio_packets, None])
        if not self._has_failed:
            self.track = _to_track(self._extractor.finish_peaks())

    def _decode_packets(self, decoder: MonoDecoder, packets: list[av.Packet[Any] | None]) -> None:
        if self._has_failed:
            return
        try:
            for packet in packets:
                for block in decoder.decode_packet(packet):
                    self._extractor.add_samples(block)
        except Exception:
            self._has_failed = True


def fingerprint_file(path: Path) -> AudioTrack:
    """Read only the audio of the video at `path`. Raises `MediaError`."""
    return _to_track(extract_peaks(iter_mono_samples(path), density=STORED_DENSITY))


def _to_track(peaks: Peaks) -> AudioTrack:
    return AudioTrack(peaks.span.end, pack_peaks(peaks))
