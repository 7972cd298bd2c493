"""Reads and writes video files through PyAV. This module itself does not import it."""

from stenet_jax.utils.files import Path

OUTPUT_SUFFIXES = (".mp4", ".m4v", ".mov", ".mkv", ".webm")
ALPHA_SUFFIXES = (".webm", ".mov")
SUFFIXES = (*OUTPUT_SUFFIXES, ".avi", ".mts", ".m2ts", ".ts", ".mpg", ".mpeg", ".3gp", ".wmv", ".flv", ".ogv")


def is_video(path: Path | None) -> bool:
    return path is not None and path.suffix.lower() in SUFFIXES and not path.is_dir()
