"""The TCA paper's features: decode every frame, run ResNet-50 at 1 fps, pool by L3-iRMAC."""

from functools import cache, partial
from pathlib import Path

import av
import numpy as np
import timm
import torch
from processes import describe_in_parallel
from torch.nn.functional import max_pool2d, normalize

_POOLING_WINDOWS = ((24, 16), (12, 8), (6, 4), (3, 2))  # (size, stride) per ResNet stage
_IMAGENET_MEAN = torch.tensor([0.485, 0.456, 0.406])
_IMAGENET_STD = torch.tensor([0.229, 0.224, 0.225])


@cache
def _load_network() -> torch.nn.Module:
    torch.set_num_threads(1)  # one process per core is faster than threads
    return timm.create_model(
        "resnet50.tv_in1k", pretrained=True, features_only=True, out_indices=(1, 2, 3, 4)
    ).eval()


def describe_file(path: Path) -> np.ndarray:
    crops = []
    with av.open(str(path)) as container:
        stream = container.streams.video[0]
        frame_step = round(float(stream.average_rate))
        scale = 256 / min(stream.width, stream.height)
        width, height = round(stream.width * scale), round(stream.height * scale)
        for index, frame in enumerate(container.decode(stream)):
            if index % frame_step == 0:
                pixels = frame.to_ndarray(width=width, height=height, format="rgb24")
                crops.append(pixels[(height - 224) // 2 :, (width - 224) // 2 :][:224, :224])
    normalised = (torch.from_numpy(np.stack(crops)) / 255 - _IMAGENET_MEAN) / _IMAGENET_STD
    batch = normalised.permute(0, 3, 1, 2)
    with torch.inference_mode():
        return torch.cat([_pool_irmac(_load_network()(part)) for part in batch.split(4)]).numpy()


def _pool_irmac(stages: list[torch.Tensor]) -> torch.Tensor:
    regions = (
        max_pool2d(normalize(feature_map), *window)
        for feature_map, window in zip(stages, _POOLING_WINDOWS, strict=True)
    )
    return normalize(
        torch.cat([normalize(normalize(feature_map).sum((2, 3))) for feature_map in regions], dim=1)
    )


describe_directory = partial(describe_in_parallel, describe_file)


def compute_similarity(query: np.ndarray, target: np.ndarray) -> float:
    return float((query @ target.T).max(axis=1).mean())
