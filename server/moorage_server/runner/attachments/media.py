"""What a file is, from its bytes alone, and images in a form that models take."""

import codecs
import io
import re

import filetype

HEAD_BYTES = 8192
IMAGE_TYPES = {"image/png": "PNG", "image/jpeg": "JPEG", "image/webp": "WEBP"}
PDF = "application/pdf"
SCALABLE_TYPES = {**IMAGE_TYPES, "image/gif": "GIF", "image/bmp": "BMP", "image/apng": "PNG"}
MAX_SCALED_PIXELS = 50_000_000

_BINARY_BYTE = re.compile(rb"[\x00-\x08\x0b\x0e-\x1a\x1c-\x1f]")
_TEXT_WITH_A_SIGNATURE = (PDF, "application/rtf", "application/postscript")
_SVG = re.compile(rb"\s*(?>(?:<\?.*?\?>|<!--.*?-->|<!DOCTYPE[^\[>]*(?:\[.*?\])?>)\s*)*+<svg[\s>]", re.DOTALL)


class UnreadableImage(Exception):
    pass


def media_type(head: bytes) -> str:
    """`head` is a file's first `HEAD_BYTES`."""
    guess: str | None = filetype.guess_mime(head) if head else None
    if guess in _TEXT_WITH_A_SIGNATURE:
        return guess
    # Text comes before short signatures: a table that starts with "BMI" is no bitmap.
    if head.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)) or not _BINARY_BYTE.search(head):
        return "image/svg+xml" if _SVG.match(head.removeprefix(codecs.BOM_UTF8)) else "text/plain"
    return guess or "application/octet-stream"


def image_size(data: bytes, kind: str, max_side: int) -> tuple[int, int]:
    """Its width and height. One within `max_side` is decoded whole, as a provider would."""
    from PIL import Image

    try:
        with Image.open(io.BytesIO(data), formats=[SCALABLE_TYPES[kind]]) as image:
            if max(image.size) <= max_side:
                image.load()
            return image.size
    except Exception as error:  # Pillow's decoders raise many kinds
        raise UnreadableImage("the image is damaged, or has too many pixels to open") from error


def fit_image(data: bytes, kind: str, max_side: int, max_size: int) -> tuple[bytes, str]:
    """The image and its media type: as it is if it fits, and otherwise as a smaller JPEG."""
    from PIL import Image, ImageOps

    width, height = image_size(data, kind, max_side)
    if kind in IMAGE_TYPES and max(width, height) <= max_side and len(data) <= max_size:
        return data, kind
    if width * height > MAX_SCALED_PIXELS:
        raise UnreadableImage(f"the image has {width}x{height} pixels, too many to scale down")
    try:
        with Image.open(io.BytesIO(data), formats=[SCALABLE_TYPES[kind]]) as opened:
            opened.thumbnail((max_side, max_side))
            layer = ImageOps.exif_transpose(opened).convert("RGBA")
    except Exception as error:
        raise UnreadableImage("the image is damaged") from error
    image = Image.alpha_composite(Image.new("RGBA", layer.size, "white"), layer).convert("RGB")
    while True:
        image.save(output := io.BytesIO(), "JPEG", quality=85)
        if output.tell() <= max_size:
            return output.getvalue(), "image/jpeg"
        if min(image.size) < 16:
            raise UnreadableImage("the image cannot be made small enough for the model")
        image = image.reduce(2)
