"""Create an aggregator's initial weights, with which every kind computes the same linear map."""

import torch
from torch import Tensor, nn

from resight.temporal.aggregators import HEAD_COUNT
from resight.training.settings import Aggregator
from resight.training.whitening import create_linear_encoder
from resight.vlad.projection import Projection

# The paper uses 256 clusters and then a dense layer, which has more weights than a typical library
# has training values.
_NETVLAD_CLUSTER_COUNT = 16


def create_initial_weights(kind: Aggregator, whitening: Projection) -> dict[str, Tensor]:
    """Return weights, by name, with which an aggregator of `kind` applies only `whitening`.

    The output layers of the residual branches are zero. The rest is drawn from torch's global
    generator.
    """
    dimensions = len(whitening.mean)
    start_weights = create_linear_encoder(whitening).weights
    weights = {name: torch.from_numpy(weight) for name, weight in start_weights.items()}
    zeroed_prefixes: tuple[str, ...] = ()
    if kind == "transformer":
        weights |= nn.TransformerEncoderLayer(dimensions, HEAD_COUNT, 2 * dimensions).state_dict()
        zeroed_prefixes = ("self_attn.out_proj.", "linear2.")
    elif kind == "netvlad":
        weights |= nn.Linear(dimensions, _NETVLAD_CLUSTER_COUNT).state_dict(prefix="assign.")
        weights["centres"] = torch.zeros(_NETVLAD_CLUSTER_COUNT, dimensions)
    elif kind != "linear":
        recurrent_class = nn.LSTM if kind == "lstm" else nn.GRU
        weights |= recurrent_class(dimensions, dimensions, num_layers=2).state_dict()
        weights |= nn.Linear(dimensions, dimensions).state_dict(prefix="output.")
        zeroed_prefixes = ("output.",)
    return {
        name: weight * 0 if name.startswith(zeroed_prefixes) else weight
        for name, weight in weights.items()
    }
