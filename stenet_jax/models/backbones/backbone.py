"""The interface between a network and its backbones."""

import dataclasses
from collections.abc import Callable
from typing import NamedTuple

import flax.linen as nn
import numpy as np

Tensors = dict[str, np.ndarray]


@dataclasses.dataclass(frozen=True)
class Options:
    """The options that a network passes to its backbones. A backbone ignores those that do not apply to it.

    Attributes:
      window: the window size of a Swin encoder.
      remat: whether to recompute activations in the backward pass, to save memory.
      dtype: the compute precision, for a backbone with `takes_float32`. None stands for the dtype of the images.
    """

    window: int = 7
    remat: bool = False
    dtype: str | None = None


@dataclasses.dataclass(frozen=True)
class Backbone:
    """The description of a backbone: an entry of `BACKBONES`.

    Attributes:
      module: builds the module from `Options`. It maps images `[b, h, w, c]` to a list of feature maps, finest first.
      levels: the number of feature maps. Each has half the size of the previous one, rounded up.
      stride: the ratio of the image size to the size of the first feature map.
      weights: the Hugging Face name or the path of the default pretrained weights, or a function of `Options` that
        returns it.
      convert: takes the tensors of a safetensors file, and the module's pretrained variables by dotted path. It returns
        tensors by those paths. A missing tensor, an extra tensor or a wrong shape is an error.
      pretrained: the submodule whose variables are pretrained, and to which `optimiser.encoder_rate` applies. The
        default is the whole module.
      scope: STENet stores the variables under `rgb_<scope>` and `depth_<scope>`.
      sees_depth: whether STENet appends the three depth channels to the RGB channels of the input.
      takes_float32: whether STENet passes the images in float32, and not in the compute precision. The module must then
        cast its activations to `Options.dtype`.
    """

    module: Callable[[Options], nn.Module]
    levels: int
    stride: int = 4
    weights: str | Callable[[Options], str] = ""
    convert: Callable[[Tensors, Tensors], Tensors] = lambda tensors, variables: tensors
    pretrained: str = ""
    scope: str = "encoder"
    sees_depth: bool = False
    takes_float32: bool = False


class Placed(NamedTuple):
    """A backbone with the options of one network.

    Attributes:
      backbone: the description of the backbone.
      options: the options that its module is built with.
    """

    backbone: Backbone
    options: Options = Options()

    def attach(self, parent: nn.Module, name: str) -> nn.Module:
        """Builds the backbone's module as a submodule.

        Args:
          parent: the module from whose compact method this is called.
          name: the name of the submodule, which is the path of its variables in `parent`.

        Returns:
          A module that maps images `[b, h, w, c]` to a list of feature maps, finest first.
        """
        return self.backbone.module(self.options).copy(parent=parent, name=name)

    @property
    def weights(self) -> str:
        """The Hugging Face name or the path of the default pretrained weights, or "" if there are none."""
        source = self.backbone.weights
        return source(self.options) if callable(source) else source
