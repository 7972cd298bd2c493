"""Groups the image, depth and mask files of each example by name, never by position in a listing."""

import collections
import dataclasses
import os
import re
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from stenet_jax.errors import InputError, format_truncated_list
from stenet_jax.io import frames
from stenet_jax.io.embedded_depth import has_embedded_depth
from stenet_jax.io.formats import ARRAY_SUFFIXES, IMAGE_SUFFIXES
from stenet_jax.utils.files import Path

ROLES = ("image", "depth", "mask")
ROLE_KEYWORDS = {
    "image": "rgb|colou?r|images?|imgs?|photos?|ori",
    "depth": "depths?(?:[-_ ]?maps?)?|disparity|disp",
    "mask": "gts?|masks?|labels?|ground_?truth",
    "map": "sal|saliency|pred",
}
TRAILING_ROLE_KEYWORDS = re.compile(rf"(?<=.)([-_. ]({'|'.join(ROLE_KEYWORDS.values())}))+$", re.IGNORECASE)
# A role keyword anywhere in a name, as in depth_0 or camColor1.
ROLE_PATTERNS = {
    role: re.compile(rf"(?:(?<![A-Za-z])|(?<=[a-z])(?=[A-Z]))(?i:{keywords})(?![a-z])")
    for role, keywords in ROLE_KEYWORDS.items()
}


class Listing(Sequence[Path]):
    """The files of one directory. Only their names are kept, since a path object is several times larger."""

    def __init__(self, directory: Path, names: Iterable[str] = ()) -> None:
        self.directory = directory
        self.names = sorted(names)

    def __len__(self) -> int:
        return len(self.names)

    def __getitem__(self, index: Any) -> Any:
        return self.directory / self.names[index]

    def get_stems(self) -> set[str]:
        return set(map(get_stem, self.names))

    def filter_stems(self, pattern: str) -> "Listing":
        """Returns the files whose whole stem matches the regular expression `pattern`."""
        return Listing(self.directory, (name for name in self.names if re.fullmatch(pattern, get_stem(name))))


class Groups(Mapping[str, dict[str, Path]]):
    """{stem: {role: path}}, from each role's directory and its {stem: file name}. Embedded depth has no path."""

    def __init__(self, stems: list[str], roles: dict[str, tuple[Path, dict[str, str]]]) -> None:
        self._stems = stems
        self._roles = roles

    def __len__(self) -> int:
        return len(self._stems)

    def __iter__(self) -> Iterator[str]:
        return iter(self._stems)

    def __getitem__(self, stem: str) -> dict[str, Path]:
        return {role: directory / names[stem] for role, (directory, names) in self._roles.items() if stem in names}


@dataclasses.dataclass(frozen=True)
class Matches:
    """Files grouped by stem, and an error message for each stem that could not be grouped.

    Attributes:
      groups: {stem: {role: path}}, sorted by stem.
      problems: messages for duplicate stems, and for files of the primary role that lack a file of another role.
      orphan_errors: messages for files of the other roles that lack a file of the primary role.
    """

    groups: Groups
    problems: list[str]
    orphan_errors: list[str]

    def require_complete(self) -> Groups:
        """Returns the groups, or raises an `InputError` if any file is unmatched."""
        if errors := self.problems + self.orphan_errors:
            raise InputError(
                format_truncated_list(errors, separator="; ") + ": add the missing files, or remove these ones"
            )
        return self.groups


def get_stem(name: str) -> str:
    """Returns `name` without its suffix and without trailing role keywords such as `_depth` or `_GT`."""
    return TRAILING_ROLE_KEYWORDS.sub("", os.path.splitext(name)[0])


def list_images(directory: Path) -> Listing:
    """Returns the image and array files in `directory`, except hidden ones."""
    if not directory.is_dir():
        raise InputError(f"{directory} is not a directory")
    return Listing(directory, filter(is_image, (path.name for path in directory.iterdir())))


def is_image(name: str) -> bool:
    return name.lower().endswith(IMAGE_SUFFIXES + ARRAY_SUFFIXES) and not name.startswith(".")


def match_files(files: Mapping[str, Listing], is_recording: bool = False) -> Matches:
    """Groups {role: files}. The first role is the primary one: each of its files needs one of every other role.

    Files pair by stem, then by their tokens and numbers, and depth also by timestamp. An image with embedded depth
    needs no depth file.

    Args:
      is_recording: whether the files are consecutive frames, in whose names more numbers count as timestamps.
    """
    names: dict[str, dict[str, str]] = {role: {} for role in files}  # {role: {stem: file name}}
    duplicate_errors = {}
    for role, listing in files.items():
        for name in listing.names:
            stem = sys.intern(get_stem(name))
            first_name = names[role].setdefault(stem, name)
            if first_name != name:
                duplicate_errors[stem] = (
                    f"{listing.directory / first_name} and {listing.directory / name} share the stem {stem!r}"
                )

    primary_role, *other_roles = files
    primary_names = names[primary_role]
    primary_directory = files[primary_role].directory
    for role in other_roles:
        _pair_by_tokens(primary_names, names[role])
    time_errors = _pair_by_time(primary_names, names["depth"], is_recording) if "depth" in other_roles else {}

    complete_stems = []
    problems = []
    for stem, name in sorted(primary_names.items()):
        missing_roles = [role for role in other_roles if stem not in names[role]]
        if "depth" in missing_roles and has_embedded_depth(primary_directory / name):
            missing_roles.remove("depth")
        if stem in duplicate_errors:
            problems.append(duplicate_errors[stem])
        elif missing_roles:
            detail = time_errors.get(stem, "")
            problems.append(f"{primary_directory / name} has no {' or '.join(missing_roles)}{detail}")
        else:
            complete_stems.append(stem)
    orphan_errors = [
        f"{files[role].directory / name} has no {primary_role}"
        for role in other_roles
        for stem, name in names[role].items()
        if stem not in primary_names
    ]
    groups = Groups(complete_stems, {role: (files[role].directory, names[role]) for role in files})
    return Matches(groups, problems, orphan_errors)


def strip_role_keywords(name: str) -> str:
    """Returns `name` without its suffix and role keywords, which is the same for color_0.png and depth_0.png."""
    base = os.path.splitext(name)[0]
    for pattern in ROLE_PATTERNS.values():
        base = pattern.sub(" ", base)
    return " ".join(re.findall(r"[^-_. ]+", base))


def extract_tokens(name: str) -> frozenset[str]:
    """Returns the non-numeric tokens of a file name, in lower case and without role keywords."""
    return frozenset(re.findall(r"[^\d ]+", strip_role_keywords(name).lower()))


def extract_numbers(name: str) -> tuple[str, ...]:
    """Returns the numbers of a file name, without leading zeros."""
    return tuple(number.lstrip("0") for number in frames.NUMBER.findall(os.path.splitext(name)[0]))


def _pair_by_tokens(primary_names: dict[str, str], other_names: dict[str, str]) -> None:
    """Moves each unpaired file of `other_names` under the stem of an unpaired primary file, if that is unique.

    Names pair if they differ only in role keywords, as color_0 and depth_0 do. Failing that, they pair if they have the
    same numbers and the primary name only adds tokens, as with left0 and depth0.
    """
    for get_key in (strip_role_keywords, extract_numbers):
        candidates: dict[object, tuple[list[str], list[str]]] = collections.defaultdict(lambda: ([], []))
        for stem in primary_names.keys() - other_names.keys():
            candidates[get_key(primary_names[stem])][0].append(stem)
        for stem in other_names.keys() - primary_names.keys():
            candidates[get_key(other_names[stem])][1].append(stem)
        for primary_stems, other_stems in candidates.values():
            if len(primary_stems) == len(other_stems) == 1:
                primary_stem = primary_stems[0]
                other_stem = other_stems[0]
                if extract_tokens(other_names[other_stem]) <= extract_tokens(primary_names[primary_stem]):
                    other_names[primary_stem] = other_names.pop(other_stem)


def _pair_by_time(image_names: dict[str, str], depth_names: dict[str, str], is_recording: bool) -> dict[str, str]:
    """Gives each unpaired image the nearest depth frame in time, which images may share, and drops unused frames.

    Returns {stem: explanation} for the images whose nearest depth frame is too distant.
    """
    if image_names.keys() == depth_names.keys():
        return {}
    depth_times = {
        stem: time for stem, name in depth_names.items() if (time := frames.parse_timestamp(name, is_recording))
    }
    timeline = frames.Timeline(
        (strip_role_keywords(time.remainder), time.seconds, depth_names[stem]) for stem, time in depth_times.items()
    )
    for stem in depth_times.keys() - image_names.keys():
        del depth_names[stem]

    explanations = {}
    for stem in image_names.keys() - depth_names.keys():
        time = frames.parse_timestamp(image_names[stem], is_recording)
        if time and (nearest := timeline.find_nearest(strip_role_keywords(time.remainder), time.seconds)):
            difference, name = nearest
            if difference <= frames.MAX_TIME_DIFFERENCE_SECONDS:
                depth_names[stem] = name
            else:
                limit = frames.MAX_TIME_DIFFERENCE_SECONDS
                explanations[stem] = f" within {limit} s: the nearest is {difference:.3f} s away"
    return explanations
