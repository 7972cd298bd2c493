"""gcp-storage-emulator, extended with the `x-goog-generation` header that Orbax's TensorStore requires."""

import contextlib
import sys

from gcp_storage_emulator.__main__ import main
from gcp_storage_emulator.exceptions import NotFound
from gcp_storage_emulator.handlers import objects

download_object = objects.download


def download_with_generation(request, response, storage, *arguments, **options):
    with contextlib.suppress(NotFound):
        stored_object = storage.get_file_obj(request.params["bucket_name"], request.params["object_id"])
        response["x-goog-generation"] = stored_object["generation"]
    download_object(request, response, storage, *arguments, **options)


if __name__ == "__main__":
    objects.download = download_with_generation
    main(sys.argv[1:])
