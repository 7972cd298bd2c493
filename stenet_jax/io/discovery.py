"""Classifies the files of a directory as images, depth maps and masks, and finds the files that are ignored."""

import collections
import logging
import os
import re
from collections.abc import Iterable, Iterator, Sequence

from stenet_jax.errors import InputError, format_truncated_list
from stenet_jax.io.formats import ARRAY_SUFFIXES
from stenet_jax.io.pairing import (
    ROLE_KEYWORDS,
    ROLE_PATTERNS,
    ROLES,
    Listing,
    extract_numbers,
    extract_tokens,
    get_stem,
    is_image,
    list_images,
    match_files,
    strip_role_keywords,
)
from stenet_jax.utils.files import Path

ROLE_DIRECTORY_PATTERNS = {
    role: re.compile(rf"(?P<split>(train|test|val)[a-z]*|duts-t[er])?[-_ ]?({ROLE_KEYWORDS[role]})\d*", re.IGNORECASE)
    for role in ROLES
}
# Further images that depth cameras export for each frame.
AUXILIARY_TOKENS = frozenset({"conf", "confidence", "ir", "infrared", "normal", "normals", "right"})
METADATA_SUFFIXES = (
    ".txt", ".md", ".json", ".csv", ".xml", ".yaml", ".yml", ".ini", ".db", ".log", ".py", ".sh", ".xmp", ".aae",
)  # fmt: skip

log = logging.getLogger(__name__)


def group_files_by_role(directory: Path, roles: Sequence[str] = ROLES) -> dict[str, Listing]:
    """Returns {role: files}, from subdirectories such as `RGB`, `depth` and `GT`, or from names in `directory`."""
    primary_role, *other_roles = roles
    top_level_files = _group_files_by_name(list_images(directory))
    layouts = find_role_directories(directory, roles)
    if len(layouts) > 1:
        choices = ", ".join(str(layout[primary_role]) for layout in layouts)
        raise InputError(f"{directory} contains several sets of {primary_role}s: specify one of {choices}")
    if layouts:
        files = {role: list_images(path) for role, path in layouts[0].items()}
        # If there are images both at the top level and in the only role subdirectory, the larger group is used.
        if len(files) > 1 or len(files[primary_role]) >= len(top_level_files.get(primary_role, ())):
            return files

    # Top-level images may have their depth or masks in a subdirectory.
    for role in other_roles:
        if role not in top_level_files and (role_layouts := find_role_directories(directory, [role])):
            listing = list_images(role_layouts[0][role])
            groups = match_files({"image": top_level_files["image"], role: listing}).groups
            if any(role in group for group in groups.values()):
                top_level_files[role] = listing
    return top_level_files


def find_ignored_paths(root: Path, used: Iterable[Listing], excluded_paths: Iterable[Path] = ()) -> list[Path]:
    """Returns the possible input files and directories below `root` that are not in `used` or `excluded_paths`."""
    used_names: dict[Path, set[str]] = collections.defaultdict(set)
    for listing in used:
        used_names[listing.directory].update(listing.names)
    used_directories = {ancestor for directory in used_names for ancestor in (directory, *directory.parents)}
    resolved_exclusions = {path.resolve() for path in excluded_paths}

    def iterate_ignored(directory: Path, max_depth: int) -> Iterator[Path]:
        names = {child.name for child in _iterate_visible_children(directory)} - used_names.get(directory, set())
        for name in sorted(names):
            child = directory / name
            if name.lower().endswith(METADATA_SUFFIXES) or child.resolve() in resolved_exclusions:
                continue
            if is_image(name) or not child.is_dir():
                yield child
            elif child in used_directories:
                yield from iterate_ignored(child, max_depth - 1)
            elif max_depth > 0 and any(iterate_ignored(child, max_depth - 1)):
                yield child

    return list(iterate_ignored(root, max_depth=8))


def warn_ignored_paths(paths: Sequence[Path]) -> None:
    if paths:
        log.warning("not read, because of their directory, role or format: %s", format_truncated_list(paths, 10))


def find_role_directories(directory: Path, roles: Sequence[str] = ROLES) -> list[dict[str, Path]]:
    """Returns {role: subdirectory} for each split that has the first role, as in `train_images` and `test_images`."""
    layout_by_split: dict[str, dict[str, Path]] = {}
    children = list_subdirectories(directory)
    for role in roles:
        for child in children:
            if match := ROLE_DIRECTORY_PATTERNS[role].fullmatch(child.name):
                layout = layout_by_split.setdefault((match["split"] or "").lower(), {})
                if role in layout:
                    raise InputError(f"{layout[role]} and {child} are both named as the {role} directory: rename one")
                layout[role] = child
    return [layout for layout in layout_by_split.values() if roles[0] in layout]


def find_layouts(root: Path, max_depth: int = 5) -> Iterator[dict[str, Path]]:
    """Yields each {role: directory} that has images and masks, at or below `root`."""
    layouts = find_role_directories(root)
    yield from (layout for layout in layouts if "mask" in layout)
    role_directories = {path for layout in layouts for path in layout.values()}
    if max_depth:
        for child in list_subdirectories(root):
            if child not in role_directories:
                yield from find_layouts(child, max_depth - 1)


def list_subdirectories(directory: Path) -> list[Path]:
    """Returns the visible subdirectories, sorted. Image names skip `is_dir`, which is a request on object storage."""
    children = _iterate_visible_children(directory)
    return sorted((child for child in children if not is_image(child.name) and child.is_dir()), key=str)


def _iterate_visible_children(directory: Path) -> Iterator[Path]:
    return (child for child in directory.iterdir() if not child.name.startswith(".") and child.name != "__MACOSX")


def _group_files_by_name(files: Listing) -> dict[str, Listing]:
    """Returns the files of a flat directory by role. Files without a role, such as confidence maps, are omitted."""
    role_by_name = {name: _get_named_role(name) for name in files.names}
    image_names = [name for name, role in role_by_name.items() if role == "image"]
    if len(image_names) == len(files):
        return {"image": files}
    stripped_name_counts = collections.Counter(map(strip_role_keywords, files.names))
    image_tokens = frozenset().union(*map(extract_tokens, image_names))
    image_numbers = set(map(extract_numbers, image_names))

    def is_companion(name: str, role: str) -> bool:
        """Returns whether `name` belongs to an image. wine_label.jpg and depth_of_field.jpg are images themselves."""
        if stripped_name_counts[strip_role_keywords(name)] > 1:
            return True
        tokens = extract_tokens(name)
        numbers = extract_numbers(name)
        is_in_series = tokens <= image_tokens and bool(numbers or not tokens)
        if role == "depth":
            return is_in_series or get_stem(name) != os.path.splitext(name)[0]
        return is_in_series and numbers in image_numbers

    names: dict[str, list[str]] = {"image": []}
    for name, role in role_by_name.items():
        if role == "image" or is_companion(name, role):
            names.setdefault(role, []).append(name)
        elif not name.lower().endswith(ARRAY_SUFFIXES):
            names["image"].append(name)
    names["image"] = _drop_auxiliary_images(names["image"], names.get("depth", []))
    return {role: Listing(files.directory, role_names) for role, role_names in names.items()}


def _get_named_role(name: str) -> str:
    base = os.path.splitext(name)[0]
    for text in (base.removeprefix(get_stem(name)), base):
        for role in reversed(ROLE_PATTERNS):
            if ROLE_PATTERNS[role].search(text):
                return role
    return "depth" if name.lower().endswith(ARRAY_SUFFIXES) else "image"


def _drop_auxiliary_images(image_names: list[str], depth_names: list[str]) -> list[str]:
    """Drops images such as conf_0.png or right0.png, unless no other image remains or the depth is named for them."""
    if not depth_names:
        return image_names
    auxiliary_tokens = AUXILIARY_TOKENS.difference(*map(extract_tokens, depth_names))
    primary_names = [
        name for name in image_names if not (extract_numbers(name) and extract_tokens(name) & auxiliary_tokens)
    ]
    return primary_names or image_names
