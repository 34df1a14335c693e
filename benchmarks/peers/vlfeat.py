"""VLFeat's C library (Debian's libvlfeat-dev), through ctypes, at its documented defaults."""

import ctypes
import ctypes.util
from ctypes import c_double, c_int, c_size_t, c_uint64, c_void_p

import numpy as np

_METHOD_HESSIAN = 2
_TYPE_FLOAT = 1
_DISTANCE_L2 = 1
_FLAG_NORMALISE_COMPONENTS = 1
_PATCH_RESOLUTION = 15
_PATCH_EXTENT = 7.5
_PATCH_SMOOTHING = 1.0
_PATCH_SIDE = 2 * _PATCH_RESOLUTION + 1


class _Frame(ctypes.Structure):
    _fields_ = [(name, ctypes.c_float) for name in ("x", "y", "a11", "a12", "a21", "a22")]


class _Feature(ctypes.Structure):
    _fields_ = [("frame", _Frame), ("scores", ctypes.c_float * 4)]


_library = ctypes.CDLL(ctypes.util.find_library("vl") or "libvl.so")


def _bind_function(name: str, *arguments: type, result: type | None = None):
    function = getattr(_library, f"vl_{name}")
    function.argtypes = arguments
    function.restype = result
    return function


_new_detector = _bind_function("covdet_new", c_int, result=c_void_p)
_put_image = _bind_function("covdet_put_image", c_void_p, c_void_p, c_uint64, c_uint64)
_detect = _bind_function("covdet_detect", c_void_p)
_extract_affine_shapes = _bind_function("covdet_extract_affine_shape", c_void_p)
_drop_outside = _bind_function("covdet_drop_features_outside", c_void_p, c_double)
_get_feature_count = _bind_function("covdet_get_num_features", c_void_p, result=c_size_t)
_get_features = _bind_function("covdet_get_features", c_void_p, result=ctypes.POINTER(_Feature))
_extract_patch = _bind_function(
    "covdet_extract_patch_for_frame", c_void_p, c_void_p, c_uint64, c_double, c_double, _Frame
)
_delete_detector = _bind_function("covdet_delete", c_void_p)
_compute_polar_gradient = _bind_function(
    "imgradient_polar_f",
    c_void_p,
    c_void_p,
    c_uint64,
    c_uint64,
    c_void_p,
    c_uint64,
    c_uint64,
    c_uint64,
)
_sift = _bind_function("sift_new", *[c_int] * 5, result=c_void_p)(16, 16, 1, 3, 0)
_compute_descriptor = _bind_function(
    "sift_calc_raw_descriptor", c_void_p, c_void_p, c_void_p, c_int, c_int, *[c_double] * 4
)
_new_kmeans = _bind_function("kmeans_new", c_int, c_int, result=c_void_p)
_set_centres = _bind_function("kmeans_set_centers", c_void_p, c_void_p, c_uint64, c_uint64)
_quantise = _bind_function("kmeans_quantize", c_void_p, c_void_p, c_void_p, c_void_p, c_uint64)
_encode_vlad = _bind_function(
    "vlad_encode",
    c_void_p,
    c_int,
    c_void_p,
    c_uint64,
    c_uint64,
    c_void_p,
    c_uint64,
    c_void_p,
    c_int,
)
_bind_function("set_num_threads", c_uint64)(1)


def describe_image(grayscale: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return positions, as fractions of the image size, and upright Hessian-Affine RootSIFT."""
    image = grayscale.astype(np.float32) / 255
    detector = _new_detector(_METHOD_HESSIAN)
    _put_image(detector, image.ctypes.data, image.shape[1], image.shape[0])
    _detect(detector)
    _drop_outside(detector, 2)
    _extract_affine_shapes(detector)
    frames = [feature.frame for feature in _get_features(detector)[: _get_feature_count(detector)]]
    patch, polar = np.empty(_PATCH_SIDE**2, np.float32), np.empty(2 * _PATCH_SIDE**2, np.float32)
    histograms = np.empty((len(frames), 128), np.float32)
    patch_address = patch.ctypes.data
    polar_address = polar.ctypes.data  # interleaved float32 magnitudes and angles
    output_address = histograms.ctypes.data
    scale = _PATCH_EXTENT / (3 * 5 / 2) / (_PATCH_EXTENT / _PATCH_RESOLUTION)
    for index, frame in enumerate(frames):
        _extract_patch(
            detector, patch_address, _PATCH_RESOLUTION, _PATCH_EXTENT, _PATCH_SMOOTHING, frame
        )
        _compute_polar_gradient(
            polar_address,
            polar_address + 4,
            2,
            2 * _PATCH_SIDE,
            patch_address,
            _PATCH_SIDE,
            _PATCH_SIDE,
            _PATCH_SIDE,
        )
        _compute_descriptor(
            _sift,
            polar_address,
            output_address + histograms.strides[0] * index,
            _PATCH_SIDE,
            _PATCH_SIDE,
            _PATCH_RESOLUTION,
            _PATCH_RESOLUTION,
            scale,
            0,
        )
    positions = (
        np.array([(frame.x, frame.y) for frame in frames]).reshape(-1, 2) / image.shape[::-1]
    )
    _delete_detector(detector)
    return positions, np.sqrt(histograms / histograms.sum(axis=1, keepdims=True).clip(1e-12))


class Encoder:
    """Intra-normalised VLAD with exact nearest-centre assignment."""

    def __init__(self, centres: np.ndarray) -> None:
        self._centres = np.ascontiguousarray(centres)
        self._kmeans = _new_kmeans(_TYPE_FLOAT, _DISTANCE_L2)
        _set_centres(self._kmeans, self._centres.ctypes.data, *centres.shape[::-1])

    def __call__(self, descriptors: np.ndarray) -> np.ndarray:
        word_count, dimensions = self._centres.shape
        count = len(descriptors)
        data = descriptors.ctypes.data
        nearest, distances = np.empty(count, np.uint32), np.empty(count, np.float32)
        _quantise(self._kmeans, nearest.ctypes.data, distances.ctypes.data, data, count)
        assignments = np.zeros((count, word_count), np.float32)
        vlad = np.empty(word_count * dimensions, np.float32)
        assignments[np.arange(count), nearest] = 1
        centres = self._centres.ctypes.data
        _encode_vlad(
            vlad.ctypes.data,
            _TYPE_FLOAT,
            centres,
            dimensions,
            word_count,
            data,
            count,
            assignments.ctypes.data,
            _FLAG_NORMALISE_COMPONENTS,
        )
        return vlad
