"""RGB-D salient object detection in JAX.

```python
model = stenet_jax.load()
saliency = model(rgb, depth)
```
"""

import importlib
from typing import TYPE_CHECKING, Any

from stenet_jax.errors import InputError

if TYPE_CHECKING:
    from stenet_jax import metrics, models
    from stenet_jax.inference import effects
    from stenet_jax.inference.predictor import Model, load, untrained
    from stenet_jax.objects.detection import SalientObject
    from stenet_jax.objects.finder import ObjectTracker, find_objects

__all__ = [
    "InputError",
    "Model",
    "ObjectTracker",
    "SalientObject",
    "effects",
    "find_objects",
    "load",
    "metrics",
    "models",
    "untrained",
]

# These are imported on first use, so that `stenet score` and `--help` do not import JAX.
_LAZY_MODULES = {
    "effects": "stenet_jax.inference.effects",
    "metrics": "stenet_jax.metrics",
    "models": "stenet_jax.models",
}
_MODULE_BY_LAZY_NAME = {
    **dict.fromkeys(["Model", "load", "untrained"], "stenet_jax.inference.predictor"),
    **dict.fromkeys(["ObjectTracker", "SalientObject", "find_objects"], "stenet_jax.objects.finder"),
}


def __getattr__(name: str) -> Any:
    if name in _LAZY_MODULES:
        return importlib.import_module(_LAZY_MODULES[name])
    if name in _MODULE_BY_LAZY_NAME:
        return getattr(importlib.import_module(_MODULE_BY_LAZY_NAME[name]), name)
    raise AttributeError(f"module 'stenet_jax' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
