"""Encodes objects as a coloured point cloud."""

from collections.abc import Sequence

import numpy as np
import trimesh

from stenet_jax.objects.detection import SalientObject


def encode_ply(objects: Sequence[SalientObject], rgb: np.ndarray) -> bytes:
    """Returns a binary PLY file, whose vertices have x, y and z in metres, the colour from `rgb`, and `object_id`."""
    points = np.concatenate([np.zeros((0, 3)), *(x.points for x in objects)])
    columns, rows = np.concatenate([np.zeros((0, 2), int), *(x.pixels for x in objects)]).T
    attributes = dict(zip(("red", "green", "blue"), rgb[rows, columns].T, strict=True))
    attributes["object_id"] = np.repeat(np.array([x.id for x in objects], np.int32), [len(x.points) for x in objects])
    cloud = trimesh.PointCloud(points)
    cloud.vertex_attributes = attributes  # type: ignore[attr-defined]
    return trimesh.exchange.ply.export_ply(cloud)  # type: ignore[arg-type]
