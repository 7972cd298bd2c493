import pytest

from stenet_jax import InputError
from stenet_jax.evaluation.image_selection import ImageIndex
from stenet_jax.evaluation.report.attributes import read_attributes
from stenet_jax.utils.files import Path

IMAGE_INDEX = ImageIndex({"SIP": ["1", "2"], "DUT-RGBD": ["0001", "0012"]})


def read_text(directory, text, encoding="utf-8"):
    (directory / "attributes.csv").write_bytes(text.encode(encoding))
    return read_attributes(Path(directory / "attributes.csv"), IMAGE_INDEX)


@pytest.mark.parametrize(
    "text",
    [
        "dataset,image,light\nSIP,2,dark\nDUT-RGBD,0012,dark\nSIP,1,\nNLPR,7,dark\n",
        "\ufeffTitle;;\r\n\r\n Light ;Image;\r\ndark;sip/2.jpg;\r\n;;\r\nDark;12;\r\n",
        'image\tlight\n"2"\t dark \ndut_rgbd/0012_GT.png\tdark',
    ],
)
def test_spreadsheet_forms_give_same_attributes(tmp_path, text):
    assert read_text(tmp_path, text) == {"SIP": {"light": {"2": "dark"}}, "DUT-RGBD": {"light": {"0012": "dark"}}}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("name,light\n2,dark", "needs a header"),
        ("image,light\n2,dark\n3,dark", "line 3: there is no image '3'"),
        ("image,light\n2,dark\n2,bright", "line 3: an earlier line"),
        ("image,light\n1,dark", "line 2: .* ambiguous: write SIP/1 or DUT-RGBD/0001"),
        ("image,light\n2,dark,dim", "line 2 has a value in a column without a heading"),
        ("image,light,light\n2,dark,dim", "repeats a column"),
        ("image,light\n", "has no attribute"),
    ],
)
def test_invalid_file_is_rejected_with_cause(tmp_path, text, message):
    with pytest.raises(InputError, match=message):
        read_text(tmp_path, text)


def test_other_encoding_is_rejected(tmp_path):
    with pytest.raises(InputError, match="UTF-8"):
        read_text(tmp_path, "image,light\n2,d\xe4mmrig", "cp1252")


def test_unicode_forms_are_merged_and_skipped_datasets_are_named(tmp_path, caplog):
    text = "dataset,image,scene\n\uff33\uff29\uff30,1,caf\u00e9\nSIP,2,cafe\u0301\nSPI,3,street"
    assert read_text(tmp_path, text) == {"SIP": {"scene": {"1": "caf\u00e9", "2": "caf\u00e9"}}}
    assert "other datasets: SPI" in caplog.text
