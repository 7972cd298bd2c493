"""JPEG files as containers: the primary image, and the depth map that a phone appends to a portrait."""

import base64
import collections
import io
import itertools
import re
from collections.abc import Iterator
from typing import IO, NamedTuple
from xml.etree import ElementTree

from PIL import MpoImagePlugin

from stenet_jax.io.formats import PNG_SIGNATURE

SIGNATURE = b"\xff\xd8\xff"
END_MARKER = b"\xff\xd9"
START_OF_SCAN = 0xDA
MULTI_PICTURE_PREFIX = b"MPF\0"
XMP_PREFIX = b"http://ns.adobe.com/xap/1.0/\0"
EXTENDED_XMP_PREFIX = b"http://ns.adobe.com/xmp/extension/\0"
APPLE_POLARITIES = {"disparity": "bright", "depth": "dark"}


class EmbeddedDepth(NamedTuple):
    """An encoded depth image, stored in the orientation of the primary image. `near` is "bright" or "dark"."""

    content: bytes
    near: str


def read_segments(file: IO[bytes]) -> list[bytes]:
    """Returns the payloads of the header segments of a JPEG `file`, which it leaves at the start of the scan data."""
    payloads = []
    file.seek(2)
    previous_byte = b""
    while byte := file.read(1):
        if previous_byte == b"\xff" and byte not in b"\xff\0":  # Decoders skip any other bytes between segments.
            payload_size = max(int.from_bytes(file.read(2)) - 2, 0)
            payloads.append(file.read(payload_size))
            if byte[0] == START_OF_SCAN:
                return payloads
        previous_byte = byte
    raise ValueError("the file ends before its scan data")


def extract_primary_image(content: bytes) -> bytes:
    """Returns the first JPEG stream of `content`, without appended images such as an Ultra HDR gain map.

    A stream without an end marker gets one in place of any zero padding. The decoder then reports missing scan data,
    whereas it would decode the zeros of an interrupted copy as pixels.
    """
    file = io.BytesIO(content)
    segments = read_segments(file)  # Skips any thumbnail, which has an end marker of its own.
    end_offset = content.find(END_MARKER, file.tell())
    if end_offset >= 0:
        return content[: end_offset + len(END_MARKER)]
    if not _has_all_scans(content[file.tell() - len(segments[-1]) - 4 :]):
        raise ValueError("the file ends before its last scan")
    stream = content[: max(len(content.rstrip(b"\0")), file.tell())]
    stuffing = b"\0" if stream.endswith(b"\xff") else b""
    return stream + stuffing + END_MARKER


def _has_all_scans(scans: bytes) -> bool:
    """Returns whether `scans` reach full precision in all 64 coefficients of each component that they mention.

    The decoder accepts a progressive stream that ends between two scans, and gives a blurred image.
    """
    coefficient_counts: collections.Counter[int] = collections.Counter()
    for marker in re.finditer(rb"\xff\xda\x00[\x08\x0a\x0c\x0e]", scans):
        header = scans[marker.end() : marker.start() + 2 + marker[0][-1]]
        _, *components, first_coefficient, last_coefficient, precision = header
        is_final = precision & 0x0F == 0
        final_count = last_coefficient - first_coefficient + 1 if is_final else 0
        for component_id in components[::2]:
            coefficient_counts[component_id] += final_count
    return set(coefficient_counts.values()) == {64}


def may_contain_depth(segments: list[bytes]) -> bool:
    """Returns False if the header `segments` alone show that the file has no depth map."""
    return any(
        segment.startswith(MULTI_PICTURE_PREFIX)
        or (segment.startswith((XMP_PREFIX, EXTENDED_XMP_PREFIX)) and b"Depth" in segment)
        for segment in segments
    )


def find_embedded_depth(content: bytes) -> EmbeddedDepth | None:
    """Returns the depth map of an Apple or Google portrait, or None for any other JPEG file.

    Raises:
      ValueError, SyntaxError: the metadata is malformed, or describes a depth map that the file does not contain.
    """
    segments = read_segments(io.BytesIO(content))
    if not may_contain_depth(segments):
        return None
    return _find_google_depth(segments, content) or _find_apple_depth(segments, content)


def _find_apple_depth(segments: list[bytes], content: bytes) -> EmbeddedDepth | None:
    """Apple stores depth as a further image of the Multi-Picture Format, whose own XMP states its type."""
    has_index = any(segment.startswith(MULTI_PICTURE_PREFIX) for segment in segments)
    if not has_index or b"AuxiliaryImageType" not in content:
        return None
    container = MpoImagePlugin.MpoImageFile(io.BytesIO(content))
    for index in range(1, container.n_frames):
        container.seek(index)
        properties = _collect_properties(ElementTree.fromstring(container.info.get("xmp", b"<empty/>").rstrip(b"\0")))
        if near := APPLE_POLARITIES.get(properties.get("AuxiliaryImageType", "")):
            return EmbeddedDepth(content[container.offset :], near)
    return None


def _find_google_depth(segments: list[bytes], content: bytes) -> EmbeddedDepth | None:
    """Reads Dynamic Depth and its predecessor GDepth. Both of their encodings store near surfaces as low values."""
    for packet in _iterate_xmp_packets(segments):
        if b"Depth" not in packet:
            continue
        root = ElementTree.fromstring(packet.rstrip(b"\0"))
        if encoded := _collect_properties(root, namespace="/photos/1.0/depthmap/").get("Data"):
            return EmbeddedDepth(base64.b64decode(encoded), "dark")
        depth_uri = _collect_properties(root).get("DepthURI")
        for directory in root.iterfind(".//{*}Directory"):
            items = [_collect_properties(item) for item in directory.iterfind("./*/{*}li")]
            for index, item in enumerate(items):
                if item.get("Semantic") == "Depth" or (depth_uri and item.get("DataURI") == depth_uri):
                    return EmbeddedDepth(_extract_item(content, items, index), "dark")
    return None


def _extract_item(content: bytes, items: list[dict[str, str]], index: int) -> bytes:
    """Returns item `index` of a Google container, whose items follow the primary image (item 0) in order.

    Cameras insert unlisted data before or after the items, so the offset is counted from both ends of the file.
    """
    sizes = [int(item.get("Length", 0)) + int(item.get("Padding", 0)) for item in items]
    primary_size = len(extract_primary_image(content))
    first_item_offset = primary_size + int(items[0].get("Padding", 0))
    for offset in (first_item_offset + sum(sizes[1:index]), len(content) - sum(sizes[index:])):
        if offset >= primary_size and content.startswith((SIGNATURE, PNG_SIGNATURE), offset):
            return content[offset : offset + sizes[index]]
    raise ValueError("the container directory lists a depth map that is not in the file")


def _iterate_xmp_packets(segments: list[bytes]) -> Iterator[bytes]:
    yield from (segment.removeprefix(XMP_PREFIX) for segment in segments if segment.startswith(XMP_PREFIX))
    # After its prefix, an extension segment has a 32-byte packet ID, a 4-byte packet size and a 4-byte offset.
    chunks = [
        segment.removeprefix(EXTENDED_XMP_PREFIX) for segment in segments if segment.startswith(EXTENDED_XMP_PREFIX)
    ]
    for _, packet_chunks in itertools.groupby(sorted(chunks), key=lambda chunk: chunk[:32]):
        yield b"".join(chunk[40:] for chunk in packet_chunks)


def _collect_properties(root: ElementTree.Element, namespace: str = "") -> dict[str, str]:
    """Returns {local name: value} of the XMP properties below `root` whose namespace contains `namespace`.

    XMP writes a property either as an attribute or as an element.
    """
    properties = {}
    for element in root.iter():
        for name, value in [(element.tag, element.text or ""), *element.items()]:
            if namespace in name and value.strip():
                properties[name.rpartition("}")[2]] = value.strip()
    return properties
