"""Open a file with FFmpeg's demuxers.

Only self-contained formats are allowed, because a playlist or a script can open other files.
"""

from contextlib import suppress
from pathlib import Path

import av

from resight.errors import MediaError, is_transient_error
from resight.files.file_types import MJPEG_SUFFIXES

_VIDEO_FORMATS = (
    "mov,matroska,avi,mpegts,mpeg,mpegvideo,flv,asf,mxf,ogg,dv,rm,h264,hevc,m4v,ivf,nut,wtv,"
    "yuv4mpegpipe"
)
_MJPEG_FORMATS = "mjpeg,jpeg_pipe"  # allowed by suffix, since they also read damaged JPEG images
AUDIO_FORMATS = (
    "mp3,aac,loas,flac,wav,w64,aiff,au,caf,amr,amrnb,amrwb,ac3,eac3,ac4,dts,dtshd,truehd,mlp,spdif,"
    "ape,wv,tta,tak,shn,als,mpc,mpc8,dsf,iff,voc,oma,aea,xwma,gsm,g722,g723_1,g729,ilbc,lc3,sbc,"
    "codec2,qcp,dss,nistsphere,ircam,sox,qoa,adx,ast,mmf,vqf,osq,bonk,rka,wavarc,avr,pvf,sln"
)
CONCATENABLE_FORMATS = {"mpegts", "mpeg"}  # timestamps can jump where files were joined


def get_video_formats(path: Path) -> str:
    """Return the comma-separated formats that a video at `path` may have."""
    is_mjpeg = path.suffix.removeprefix(".").lower() in MJPEG_SUFFIXES
    return f"{_VIDEO_FORMATS},{_MJPEG_FORMATS}" if is_mjpeg else _VIDEO_FORMATS


def open_demuxer(path: Path, allowed_formats: str) -> av.container.InputContainer:
    """Open `path` if it has one of the comma-separated `allowed_formats`. Raises `MediaError`."""
    try:
        return av.open(
            f"file:{path.absolute()}",
            container_options={"protocol_whitelist": "file", "format_whitelist": allowed_formats},
        )
    except av.FFmpegError as error:
        if is_transient_error(error) and error.strerror:
            raise MediaError(path, error.strerror) from error
        raise MediaError(path, "not an image or a video, or too damaged to open") from error


def is_audio_file(path: Path) -> bool:
    """Return whether `path` has one of `AUDIO_FORMATS`, and audio with a known sample rate."""
    with suppress(MediaError), open_demuxer(path, AUDIO_FORMATS) as container:
        decoders = (stream.codec_context for stream in container.streams.audio)
        return any(decoder and decoder.sample_rate for decoder in decoders)
    return False


def get_format_name(container: av.container.InputContainer) -> str:
    return container.format.name.partition(",")[0]
