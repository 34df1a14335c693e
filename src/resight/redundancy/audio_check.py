"""Add the differences between two files' audio tracks to the result of the redundancy check."""

from resight.redundancy.audio_comparison import AudioResidual, measure_track_residuals
from resight.redundancy.audio_quality import is_possibly_better, read_audio_track
from resight.redundancy.model import load_audio_limit
from resight.redundancy.result import RedundancyResult
from resight.redundancy.source_file import SourceFile

_MAX_SAME_AUDIO_RESIDUAL = 1e-3  # fraction of the energy


def apply_audio_comparison(
    finding: RedundancyResult, first: SourceFile, second: SourceFile
) -> RedundancyResult:
    """Return `finding` with the audio content, quality and offset of both files accounted for."""
    residuals = _measure_residuals(first, second), _measure_residuals(second, first)
    if all(map(_has_exclusive_content, residuals)):
        return RedundancyResult(["other sound"], finding.extras)
    if any(residual.is_offset for side in residuals for residual in side):
        return RedundancyResult(["shifted sound"], finding.extras)
    advantages = (
        _find_advantages(first, second, residuals[0], bool(residuals[1])),
        _find_advantages(second, first, residuals[1], bool(residuals[0])),
    )
    is_same_audio = any(
        all(residual.overall < _MAX_SAME_AUDIO_RESIDUAL for residual in side) for side in residuals
    )
    if finding.has_equal_pixels and not is_same_audio and not any(advantages):
        # Only the audio was re-encoded, and nothing shows which encoding is the source.
        return RedundancyResult([], finding.extras)
    return finding._replace(extras=[finding.extras[side] + advantages[side] for side in (0, 1)])


def _measure_residuals(original: SourceFile, other: SourceFile) -> list[AudioResidual]:
    if not original.has_tracks:
        return []
    return measure_track_residuals(
        original.path, other.path if other.has_tracks else None, load_audio_limit()
    )


def _has_exclusive_content(residuals: list[AudioResidual]) -> bool:
    return any(residual.worst > load_audio_limit() for residual in residuals)


def _find_advantages(
    original: SourceFile, other: SourceFile, residuals: list[AudioResidual], other_has_audio: bool
) -> list[str]:
    """Return the name of the largest advantage of the audio of `original`, if it has any."""
    if residuals and not other_has_audio:
        return ["sound"]
    if _has_exclusive_content(residuals):
        return ["more sound"]
    if any(residual.has_extra_band for residual in residuals):
        return ["fuller sound"]
    for residual in residuals:
        track = read_audio_track(original.path, residual.track_index)
        reference = read_audio_track(other.path, residual.reference_index)
        if is_possibly_better(track, reference, residual.overall):
            return ["higher sound quality"]
    return []
