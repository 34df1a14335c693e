"""Look up recipes by name, and load them with their fitted parameters.

`resight --help` imports this module, so NumPy and the recipe modules are imported on demand.
"""

import importlib
import sys
import zlib
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from resight.errors import UsageError
from resight.networks.backends import CPU, Network, open_network
from resight.networks.weights import DINOV2, MOBILENET, RESNET, Backbone, ensure_graph_file
from resight.runtime.system import tune_allocator

if TYPE_CHECKING:
    from resight.features.base import Recipe
    from resight.features.parameters import RecipeParameters


class _RecipeSpec(NamedTuple):
    module_name: str  # a module of this package
    class_name: str
    backbone: Backbone | None


DEFAULT_RECIPE = "fast"
RECIPES = {
    "fast": _RecipeSpec("deep_recipes", "FastRecipe", MOBILENET),
    "accurate": _RecipeSpec("deep_recipes", "AccurateRecipe", DINOV2),
    "vlad": _RecipeSpec("vlad_recipes", "VladRecipe", None),
    "vlad-128": _RecipeSpec("vlad_recipes", "CompactVladRecipe", None),
    "tca": _RecipeSpec("tca_recipe", "TcaRecipe", RESNET),
}


def get_parameters_path(name: str) -> Path:
    """Return the path of the fitted parameters of recipe `name`, or raise `UsageError`."""
    if name not in RECIPES:
        raise UsageError(
            f"There is no recipe {name!r}. `recipe` must be one of: {', '.join(RECIPES)}."
        )
    return Path(__file__).with_name("fitted") / f"{name}.npz"


def get_encoder_path(name: str) -> Path:
    """Return the path of the temporal encoder of recipe `name`. The file may not exist."""
    return get_parameters_path(name).with_stem(f"{name}-encoder")


def read_default_encoder(name: str) -> bytes | None:
    """Return the initial temporal encoder of a library of recipe `name`, or None if it has none."""
    path = get_encoder_path(name)
    return path.read_bytes() if path.exists() else None


@cache
def compute_fingerprint(name: str) -> str:
    """Return an identifier of the network weights and fitted parameters of recipe `name`.

    Vectors are comparable only if their fingerprints are equal.
    """
    parameters_checksum = zlib.crc32(get_parameters_path(name).read_bytes())
    backbone = RECIPES[name].backbone
    weights_id = backbone.sha256[:8] if backbone else "none"
    return f"{weights_id}-{parameters_checksum:08x}"


def fetch_weights(name: str) -> None:
    """Download and cache the network of recipe `name`, so that workers do not each do so."""
    if backbone := RECIPES[name].backbone:
        ensure_graph_file(backbone)


def build_recipe(
    name: str,
    parameters: RecipeParameters,
    network_factory: Callable[[Backbone], Network] = open_network,
) -> Recipe:
    """Instantiate recipe `name`. `network_factory` is called only if the recipe has a backbone."""
    tune_allocator()  # for the Python API, which builds a recipe before it processes pixels
    spec = RECIPES[name]
    module = importlib.import_module(f"resight.features.{spec.module_name}")
    recipe_class: Callable[..., Recipe] = getattr(module, spec.class_name)
    if spec.backbone is None:
        return recipe_class(parameters)
    return recipe_class(parameters, network_factory(spec.backbone))


@cache
def load_parameters(name: str) -> RecipeParameters:
    """Load the fitted parameters of recipe `name`, once per process."""
    from resight.features.parameters import RecipeParameters

    return RecipeParameters.from_file(get_parameters_path(name))


@cache
def load_recipe(name: str = DEFAULT_RECIPE, device: str = CPU) -> Recipe:
    """Load recipe `name` to run in this process, with its network on `device`.

    On macOS the network always runs on the CPU, because other devices need torch, whose OpenMP
    runtime conflicts with FAISS's.
    """
    if sys.platform == "darwin":
        device = CPU
    return build_recipe(name, load_parameters(name), partial(open_network, device=device))
