"""Applies equal submodules, each with its own variables, through one traced function.

The variables keep their paths. The submodules must not sow, use random keys or have mutable state.
"""

import dataclasses
from collections.abc import Sequence
from typing import Any

import flax.linen as nn
import jax

from stenet_jax.ops.reference.calls import call_shared, map_streams


@dataclasses.dataclass(frozen=True)
class _ModuleFunction:
    """A module as a pure function of its variables and inputs. Modules with equal fields give equal functions."""

    module: nn.Module
    remat: bool = False

    def __call__(self, variables: Any, *inputs: Any) -> Any:
        return (jax.checkpoint(self.module.apply) if self.remat else self.module.apply)(variables, *inputs)


def apply_block(block: nn.Module, x: jax.Array, remat: bool = False) -> Any:
    """Returns `block(x)` for one of several equal blocks. With `remat`, the backward pass recomputes it."""
    if block.is_initializing():
        return block(x)
    with jax.named_scope(str(block.name)):
        return call_shared(_ModuleFunction(_unbind_module(block), remat), block.variables, x)


def apply_to_streams(modules: Sequence[nn.Module], inputs: Sequence[jax.Array], remat: bool = False) -> list[Any]:
    """Returns each module's result on its input. Equal modules on inputs of one shape may run as one computation."""
    pairs = list(zip(modules, inputs, strict=True))
    functions = {_ModuleFunction(_unbind_module(module), remat) for module in modules}
    if modules[0].is_initializing() or len(functions) > 1 or len({x.shape for x in inputs}) > 1:
        return [apply_block(module, x, remat) for module, x in pairs]
    return map_streams(functions.pop(), [(module.variables, x) for module, x in pairs])


def _unbind_module(module: nn.Module) -> nn.Module:
    return module.clone(parent=None, name=None)
