"""The stages of prediction that the Python interface and the command share: read, preprocess, predict and smooth."""

import dataclasses
import functools
from collections.abc import Callable, Iterable, Iterator
from typing import TYPE_CHECKING, Any

import numpy as np

from stenet_jax.errors import InputError
from stenet_jax.inference.temporal_smoothing import TemporalSmoother
from stenet_jax.io.preprocess import RawRGBDPair
from stenet_jax.utils.parallel import get_cpu_count, map_in_threads

if TYPE_CHECKING:
    from stenet_jax.inference.predictor import Model


@dataclasses.dataclass(frozen=True)
class PredictionPipeline:
    """Predicts a stream of items in order, with constant memory.

    Attributes:
      is_sequence: whether the items are consecutive frames, whose maps are smoothed.
      is_live: whether the source may be a camera. It is then read only on demand, and may reuse its buffers.
      report_error: receives the error of an unusable item, which is then skipped. By default the error is raised.
    """

    model: "Model"
    batch_size: int | None = None
    is_sequence: bool = False
    is_live: bool = False
    report_error: Callable[[InputError | OSError], None] | None = None

    def predict_items[Item, Label](
        self, items: Iterable[Item], read_item: Callable[[Item], tuple[Label, RawRGBDPair] | None]
    ) -> Iterator[tuple[Label, np.ndarray]]:
        """Yields each item's label with its map, at any size. `read_item` returns None to skip an item."""
        smoother = TemporalSmoother() if self.is_sequence else None

        def preprocess_pair(labelled_pair: tuple[Label, RawRGBDPair]) -> Any:
            label, pair = labelled_pair
            example, motion = smoother.estimate_motion(pair) if smoother else (pair.to_example(), None)
            return (label, motion), self.model.make_request(example, self.model.preprocess_example(example))

        read = functools.partial(self._run_stage, read_item)
        preprocess = functools.partial(self._run_stage, preprocess_pair)
        if self.is_live:
            inputs: Iterator[Any] = map(preprocess, map(read, items))
        elif smoother:  # Motion is estimated in order, so only the reading is parallel.
            inputs = map(preprocess, map_in_threads(read, items, ahead=get_cpu_count()))
        else:
            inputs = map_in_threads(lambda item: preprocess(read(item)), items, ahead=get_cpu_count())

        requests = filter(None, inputs)
        results = self.model.predict_requests(requests, batch_size=self.batch_size, ahead=0 if self.is_live else 1)
        for (label, motion), maps in results:
            yield label, smoother.smooth_map(maps["saliency"], motion) if smoother else maps["saliency"]

    def _run_stage(self, stage: Callable[[Any], Any], value: Any) -> Any:
        """Returns `stage(value)`, or None for a skipped item."""
        try:
            return None if value is None else stage(value)
        except (InputError, OSError) as error:
            if self.report_error is None:
                raise
            self.report_error(error)
            return None
