import shutil

import pytest

from stenet_jax import InputError
from stenet_jax.data import downloads, preparation
from stenet_jax.utils.files import Path
from tests import helpers


def test_nonstandard_split_is_accepted_for_testing_and_rejected_for_training(tmp_path):
    for directory_name in ("NJU2K_TRAIN", "NJU2K_TEST"):
        helpers.write_dataset(tmp_path / directory_name, ["000008_left"])
    downloaded = downloads.Downloads(Path(tmp_path))
    assert downloaded.find_split("nju2k", "test").list_names("nju2k") == {"000008_left"}
    with pytest.raises(InputError, match="may contain test images"):
        downloaded.find_split("nju2k", "train")


@pytest.mark.parametrize("inner_directory", ["", "pack/SIP"])
def test_archive_is_unpacked_only_while_it_is_read(tmp_path, inner_directory):
    helpers.write_dataset(tmp_path / "source" / inner_directory, "12")
    shutil.make_archive(tmp_path / "downloads/SIP", "zip", tmp_path / "source")
    layout = downloads.Downloads(Path(tmp_path / "downloads")).find_split("sip", "test")
    with downloads.open_split(layout, "sip", Path(tmp_path / "scratch")) as dataset:
        assert dataset.names == ["1", "2"]
        assert dataset[1].mask.any()
    assert not any((tmp_path / "scratch").iterdir())


def test_missing_splits_are_named_together_with_unsupported_archives(tmp_path):
    helpers.write_dataset(tmp_path / "SIP", "12")
    (tmp_path / "NLPR.rar").write_bytes(b"Rar!")
    requests = [("nlpr", "train"), ("sip", "test"), ("ssd", "test")]
    with pytest.raises(InputError, match=r"missing NLPR train, SSD test: .* unpack NLPR\.rar"):
        preparation.check_available(requests, str(tmp_path), str(tmp_path / "tfds"))


def test_truncated_archive_is_named(tmp_path):
    (tmp_path / "SIP.zip").write_bytes(b"PK\x03\x04")
    with pytest.raises(InputError, match=r"SIP\.zip is incomplete"):
        preparation.check_available([("sip", "test")], str(tmp_path), str(tmp_path / "tfds"))
