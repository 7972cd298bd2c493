"""Builds JPEG files with the containers that phones write."""

import base64
import io
import struct

import numpy as np
from PIL import Image

GOOGLE = "http://ns.google.com/photos"
NAMESPACES = {
    "x": "adobe:ns:meta/",
    "rdf": "http://www.w3.org/1999/02/22-rdf-syntax-ns#",
    "hdrgm": "http://ns.adobe.com/hdr-gain-map/1.0/",
    "apdi": "http://ns.apple.com/pixeldatainfo/1.0/",
    "Container": f"{GOOGLE}/1.0/container/",
    "Item": f"{GOOGLE}/1.0/container/item/",
    "DepthMap": f"{GOOGLE}/dd/1.0/depthmap/",
    "GDepth": f"{GOOGLE}/1.0/depthmap/",
}


def make_xmp(attributes="", children=""):
    declarations = " ".join(f'xmlns:{prefix}="{uri}"' for prefix, uri in NAMESPACES.items())
    description = f"<rdf:Description {attributes}>{children}</rdf:Description>"
    return f"<x:xmpmeta {declarations}><rdf:RDF>{description}</rdf:RDF></x:xmpmeta>".encode()


def encode_image(pixels, file_format="JPEG", orientation=None, **options):
    exif = Image.Exif()
    if orientation:
        exif[0x0112] = orientation
    buffer = io.BytesIO()
    Image.fromarray(pixels).save(buffer, file_format, **{"quality": 95, "exif": exif} | options)
    return buffer.getvalue()


def insert_segment(stream, marker, payload):
    return stream[:2] + bytes([0xFF, marker]) + struct.pack(">H", len(payload) + 2) + payload + stream[2:]


def insert_extended_xmp(stream, packet, chunk_size=200):
    """Inserts the chunks in reverse order, which the XMP specification allows."""
    for offset in range(0, len(packet), chunk_size):
        header = b"http://ns.adobe.com/xmp/extension/\0" + b"0" * 32 + struct.pack(">II", len(packet), offset)
        stream = insert_segment(stream, 0xE1, header + packet[offset : offset + chunk_size])
    return stream


def join_multi_picture(primary, *auxiliaries):
    """Appends JPEG streams to `primary`, and gives it a Multi-Picture Format index (CIPA DC-007)."""
    image_count = 1 + len(auxiliaries)
    entries_offset = 8 + 2 + 3 * 12 + 4
    primary_size = len(primary) + 8 + entries_offset + 16 * image_count
    fields = [(0xB000, 7, 4, int.from_bytes(b"0100")), (0xB001, 4, 1, image_count)]
    fields.append((0xB002, 7, 16 * image_count, entries_offset))
    index = b"MM\0*" + struct.pack(">IH", 8, 3) + b"".join(struct.pack(">HHII", *field) for field in fields) + bytes(4)
    index += struct.pack(">IIII", 0x030000, primary_size, 0, 0)
    offset = primary_size - 10  # Offsets count from the index, which starts at byte 10.
    for auxiliary in auxiliaries:
        index += struct.pack(">IIII", 0, len(auxiliary), offset, 0)
        offset += len(auxiliary)
    return insert_segment(primary, 0xE2, b"MPF\0" + index) + b"".join(auxiliaries)


def make_ultra_hdr(rgb):
    version = 'hdrgm:Version="1.0"'
    gain_range = 'hdrgm:GainMapMin="0" hdrgm:GainMapMax="1" hdrgm:HDRCapacityMin="0" hdrgm:HDRCapacityMax="1"'
    gain_map = encode_image(np.full((8, 8), 255, np.uint8), xmp=make_xmp(f"{version} {gain_range}"))
    return join_multi_picture(encode_image(rgb, xmp=make_xmp(version)), gain_map)


def make_apple_portrait(rgb, disparity, orientation=None):
    def encode_auxiliary(pixels, kind):
        return encode_image(pixels, xmp=make_xmp("", f"<apdi:AuxiliaryImageType>{kind}</apdi:AuxiliaryImageType>"))

    gain_map = encode_auxiliary(~disparity, "urn:com:apple:photo:2020:aux:hdrgainmap")
    primary = encode_image(rgb, orientation=orientation)
    return join_multi_picture(primary, gain_map, encode_auxiliary(disparity, "disparity"))


def make_pixel_portrait(rgb, disparity, orientation=None, gap=b""):
    """`gap` is unlisted data between the primary image and the items."""
    items = {"Original": encode_image(rgb), "Depth": encode_image(~disparity), "Confidence": encode_image(disparity)}
    entries = "".join(
        f'<rdf:li><Container:Item Item:Semantic="{semantic}" Item:Length="{len(content)}"/></rdf:li>'
        for semantic, content in ({"Primary": b""} | items).items()
    )
    xmp = make_xmp("", f"<Container:Directory><rdf:Seq>{entries}</rdf:Seq></Container:Directory>")
    return encode_image(rgb, orientation=orientation, xmp=xmp) + gap + b"".join(items.values())


def make_dynamic_depth(rgb, disparity, orientation=None):
    items = {"primary_image": b"", "android/original_image": encode_image(rgb)}
    items["android/depthmap"] = encode_image(~disparity, "PNG")
    entries = "".join(
        f"<rdf:li><rdf:value><Item:Length>{len(content)}</Item:Length><Item:DataURI>{uri}</Item:DataURI></rdf:value>"
        "</rdf:li>"
        for uri, content in items.items()
    )
    directory = f"<Container:Directory><rdf:Seq>{entries}</rdf:Seq></Container:Directory>"
    xmp = make_xmp('DepthMap:DepthURI="android/depthmap"', directory)
    primary = insert_extended_xmp(encode_image(rgb, orientation=orientation), xmp)
    return primary + b"".join(items.values()) + b"a vendor's trailer"


def make_gdepth(rgb, disparity, orientation=None):
    encoded_depth = base64.b64encode(encode_image(~disparity, "PNG")).decode()
    primary = encode_image(rgb, orientation=orientation, xmp=make_xmp('GDepth:Format="RangeInverse"'))
    return insert_extended_xmp(primary, make_xmp(f'GDepth:Data="{encoded_depth}"'))
