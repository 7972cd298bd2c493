import shutil
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from stenet_jax import InputError
from stenet_jax.io import outputs
from stenet_jax.io.outputs import OutputWriter
from stenet_jax.utils.files import Path


@pytest.fixture
def output(tmp_path):
    return Path(tmp_path, "project/out/table.csv")


def write_output(path, source, content="content", overwrite=False):
    OutputWriter([path], source, overwrite).write(path, content)


def test_source_must_have_every_recorded_entry(output):
    write_output(output, {"first": 1})
    write_output(output, {"first": 1, "second": 2}, "extended")
    for source in ({"first": 1}, {"first": 2, "second": 1}):
        with pytest.raises(InputError, match="--overwrite"):
            write_output(output, source)
    assert output.read_text() == "extended"


def test_state_is_inside_output_directory_and_has_no_path(output, tmp_path):
    write_output(output, {"data": tmp_path / "project/data"})
    files = [path for path in tmp_path.rglob("*") if path.is_file()]
    assert all(path.is_relative_to(output.parent) for path in files)
    assert not any(b"project" in path.read_bytes() for path in files)


@pytest.mark.parametrize(("copied", "data"), [("project", "copy/data"), ("project/out", "project/data")])
def test_copied_output_keeps_its_provenance(output, tmp_path, copied, data):
    write_output(output, {"data": tmp_path / "project/data"})
    shutil.copytree(tmp_path / copied, tmp_path / "copy")
    (copy,) = map(Path, (tmp_path / "copy").rglob("table.csv"))
    with pytest.raises(InputError, match="--overwrite"):
        write_output(copy, {"data": tmp_path / "other"})
    write_output(copy, {"data": tmp_path / data}, "new")
    assert copy.read_text() == "new"


def test_modification_after_first_check_is_kept(output):
    write_output(output, {})
    writer = OutputWriter([output], {}, overwrite=False)
    output.write_text("edited")
    with pytest.raises(InputError, match="edited"):
        writer.write(output, "new")
    assert output.read_text() == "edited"


def test_only_one_of_concurrent_sources_writes(output):
    writers = [OutputWriter([output], {"index": index}, overwrite=False) for index in range(8)]
    barrier = threading.Barrier(len(writers))

    def write_together(index):
        barrier.wait()
        writers[index].write(output, str(index))

    with ThreadPoolExecutor(len(writers)) as pool:
        futures = [pool.submit(write_together, index) for index in range(len(writers))]
    assert [str(index) for index, future in enumerate(futures) if not future.exception()] == [output.read_text()]


def test_interrupted_write_is_repeated(output, monkeypatch):
    write_output(output, {}, "old")
    write_atomically = outputs.write_atomically

    def write_record_only(path, content):
        if path != output:
            write_atomically(path, content)

    with monkeypatch.context() as patch:
        patch.setattr(outputs, "write_atomically", write_record_only)
        OutputWriter([output], {}, overwrite=False).write(output, "new", "fingerprint")
    writer = OutputWriter([output], {}, overwrite=False)
    assert not writer.reuse_output(output, "fingerprint")
    writer.write(output, "new", "fingerprint")
    assert writer.reuse_output(output, "fingerprint")
    assert output.read_text() == "new"
