"""The standard splits of the benchmarks, each identified by its size and a fingerprint of its image names."""

import hashlib
import re
from collections.abc import Collection
from typing import NamedTuple


class BenchmarkInfo(NamedTuple):
    """A benchmark. The regular expressions `aliases` and `image_name` match its directory names and image stems."""

    title: str
    aliases: str
    image_name: str
    credit: str


class Split(NamedTuple):
    benchmark: str
    part: str
    size: int
    fingerprint: str

    def __str__(self) -> str:
        return f"the standard {BENCHMARKS[self.benchmark].title} {self.part} split"


BENCHMARKS = {
    "nju2k": BenchmarkInfo("NJU2K", "nju2k|njud|nju2000|nju", r"\d{6}_left", "Ju et al., ICIP 2014"),
    "nlpr": BenchmarkInfo("NLPR", "nlpr|nlr", r"\d+_\d\d-\d\d-\d\d", "Peng et al., ECCV 2014"),
    "dut_rgbd": BenchmarkInfo("DUT-RGBD", "dut.?rgbd|dutlf(.?depth)?|dut", r"\d{4}", "Piao et al., ICCV 2019"),
    "sip": BenchmarkInfo("SIP", "sip", r"\d+", "Fan et al., TNNLS 2020"),
    "stere": BenchmarkInfo("STERE", "stereo?|ssb", r".+", "Niu et al., CVPR 2012"),
    "lfsd": BenchmarkInfo("LFSD", "lfsd", r"\d+", "Li et al., CVPR 2014"),
    "ssd": BenchmarkInfo("SSD", "ssd", r".+", "Zhu and Li, ICCVW 2017"),
    "des": BenchmarkInfo("DES", "des|rgbd135", r"RGBD_data_\d+", "Cheng et al., ICIMCS 2014"),
}

SPLITS = (
    Split("nju2k", "train", 1485, "44fbf0ed291d931c"),
    Split("nju2k", "test", 500, "b34b6c40ebf902b1"),
    Split("nlpr", "train", 700, "d9578e6c95d74179"),
    Split("nlpr", "test", 300, "e47a414ed471a01c"),
    Split("dut_rgbd", "train", 800, "0cd970d1db91191e"),
    Split("dut_rgbd", "test", 400, "a61c55a8dcdef9ba"),
    Split("sip", "test", 929, "8b7bf9f60b54d1fa"),
    Split("stere", "test", 1000, "c3b24d8b2cbf17ab"),
    Split("lfsd", "test", 100, "47005c624a8948a2"),
    Split("ssd", "test", 80, "c3af4cb707d9f5cd"),
    Split("des", "test", 135, "3817b64a9f50d40d"),
)

NONSTANDARD_SPLITS = {
    "a9a15201586c1152": "the other 500-image NJU2K test split, which holds 2 standard training images"
}


def compute_fingerprint(names: Collection[str]) -> str:
    return hashlib.sha256("\n".join(sorted(names)).encode(errors="surrogateescape")).hexdigest()[:16]


def identify_split(names: Collection[str], directory_name: str) -> Split | None:
    """Returns the standard split that has exactly the image names `names`, or None."""
    key = len(names), compute_fingerprint(names)
    split = next((split for split in SPLITS if (split.size, split.fingerprint) == key), None)
    # SIP and LFSD only number their images from 1, as any dataset might.
    if split and split.benchmark in ("sip", "lfsd") and find_benchmark_name(directory_name) != split.benchmark:
        return None
    return split


def identify_test_split(names: Collection[str], directory_name: str) -> str | None:
    """Returns the key of the benchmark whose standard test split has exactly the image names `names`, or None."""
    split = identify_split(names, directory_name)
    return split.benchmark if split and split.part == "test" else None


def get_standard_split(benchmark: str, part: str) -> Split | None:
    return next((split for split in SPLITS if (split.benchmark, split.part) == (benchmark, part)), None)


def match_alias(name: str) -> str | None:
    """Returns the key of the benchmark that has the alias `name`, in any case."""
    return next((key for key, benchmark in BENCHMARKS.items() if re.fullmatch(benchmark.aliases, name.lower())), None)


def find_benchmark_name(text: str) -> str | None:
    """Returns the key of the last benchmark that `text`, a directory name or a path, mentions."""
    mentions = [
        (match.start(), key)
        for key, benchmark in BENCHMARKS.items()
        for match in re.finditer(rf"(?<![a-z])({benchmark.aliases})(?![a-z])", text.lower())
    ]
    return max(mentions)[1] if mentions else None


def describe_test_split(names: Collection[str], directory_name: str) -> str | None:
    """Returns a description if the image names `names` are a known test split, standard or not."""
    is_known = identify_test_split(names, directory_name) or compute_fingerprint(names) in NONSTANDARD_SPLITS
    return describe_split(names, directory_name) if is_known else None


def describe_split(names: Collection[str], directory_name: str) -> str:
    """Returns one line that states whether the image names `names` are a standard split."""
    if split := identify_split(names, directory_name):
        return str(split)
    if description := NONSTANDARD_SPLITS.get(compute_fingerprint(names)):
        return description
    if benchmark := find_benchmark_name(directory_name):
        standard_splits = [split for split in SPLITS if split.benchmark == benchmark]
        if any(split.size == len(names) for split in standard_splits):
            detail = "the count fits but the names differ"
        else:
            sizes = " and ".join(f"{split.size} {split.part}" for split in standard_splits)
            detail = f"that has {sizes} images, this {len(names)}"
        return f"not a standard {BENCHMARKS[benchmark].title} split: {detail}"
    return "not a standard split"
