"""Builds the optimiser and the learning rate schedule of a config."""

import dataclasses
import re
from typing import Annotated, Any

import jax
import jax.numpy as jnp
import optax

from stenet_jax.errors import get_choice
from stenet_jax.utils.schema import Setting


def _check_regular_expression(pattern: str) -> None:
    try:
        re.compile(pattern)
    except re.error as error:
        raise ValueError(f"that is not a regular expression ({error})") from error


@dataclasses.dataclass(frozen=True)
class Optimiser:
    """The `optimiser` group of a config: AdamW with a schedule. The defaults are those of the STENet paper."""

    learning_rate: Annotated[float, Setting("The peak learning rate.", minimum=0)] = 5e-5
    schedule: Annotated[
        str,
        Setting("The schedule after the warm-up. `cosine` reaches 0 at the last step.", choices=("cosine", "constant")),
    ] = "cosine"
    warmup: Annotated[int, Setting("The number of steps over which the learning rate rises from 0.", minimum=0)] = 0
    encoder_rate: Annotated[
        float, Setting("The learning rate of pretrained parameters, as a multiple of `learning_rate`.", minimum=0)
    ] = 1.0
    freeze: Annotated[
        str,
        Setting(
            "A regular expression. A parameter with a match in its path, such as `rgb_encoder/embed/kernel`, is "
            "not trained and has no optimiser state.",
            check=_check_regular_expression,
        ),
    ] = ""
    beta2: Annotated[float, Setting("The decay of Adam's second moment.", minimum=0, maximum=0.999999)] = 0.999
    weight_decay: Annotated[float, Setting("The decoupled weight decay of kernels.", minimum=0)] = 0.0
    clip_norm: Annotated[float, Setting("The largest global gradient norm, or 0 for no limit.", minimum=0)] = 0.0

    def make_schedule(self, step_count: int) -> optax.Schedule:
        """Returns the learning rate as a function of the number of finished steps."""
        schedules = {
            "cosine": optax.cosine_decay_schedule(self.learning_rate, max(step_count - self.warmup, 1)),
            # This one is independent of `step_count`, so runs of any length share a compiled step.
            "constant": optax.constant_schedule(self.learning_rate),
        }
        main_schedule = get_choice("schedule", self.schedule, schedules)
        if not self.warmup:
            return main_schedule
        warmup_schedule = optax.linear_schedule(0, self.learning_rate, self.warmup)
        return optax.join_schedules([warmup_schedule, main_schedule], [self.warmup])

    def is_frozen(self, path: jax.tree_util.KeyPath) -> bool:
        return bool(self.freeze and re.search(self.freeze, _format_path(path)))

    def make_transformation(
        self, step_count: int, pretrained_prefixes: tuple[str, ...] = ()
    ) -> optax.GradientTransformation:
        """Returns the optimiser. `encoder_rate` applies to the paths that start with one of `pretrained_prefixes`."""

        def scale_if_pretrained(path: jax.tree_util.KeyPath, update: jax.Array) -> jax.Array:
            return update * self.encoder_rate if _format_path(path).startswith(pretrained_prefixes) else update

        schedule = self.make_schedule(step_count)
        transformation = optax.chain(
            optax.clip_by_global_norm(self.clip_norm) if self.clip_norm else optax.identity(),
            optax.adamw(schedule, b2=self.beta2, weight_decay=self.weight_decay, mask=_make_kernel_mask),
            optax.stateless(lambda updates, _: jax.tree.map_with_path(scale_if_pretrained, updates)),
        )
        return self._exclude_frozen_parameters(transformation) if self.freeze else transformation

    def _exclude_frozen_parameters(self, transformation: optax.GradientTransformation) -> optax.GradientTransformation:
        def make_trainable_mask(params: Any) -> Any:
            return jax.tree.map_with_path(lambda path, _: not self.is_frozen(path), params)

        def zero_if_frozen(path: jax.tree_util.KeyPath, update: jax.Array) -> jax.Array:
            return jnp.zeros_like(update) if self.is_frozen(path) else update

        # `optax.masked` keeps no state for the frozen parameters, but returns their gradients as their updates.
        masked = optax.masked(transformation, make_trainable_mask)

        def compute_updates(gradients: Any, state: Any, params: Any = None) -> tuple[Any, Any]:
            updates, state = masked.update(gradients, state, params)
            return jax.tree.map_with_path(zero_if_frozen, updates), state

        return optax.GradientTransformation(masked.init, compute_updates)


def _make_kernel_mask(params: Any) -> Any:
    return jax.tree.map_with_path(lambda path, _: path[-1].key.endswith("kernel"), params)


def _format_path(path: jax.tree_util.KeyPath) -> str:
    return jax.tree_util.keystr(path, simple=True, separator="/")
