"""Files as users attach them."""

import hashlib
import io
import random
import struct
import zlib

from PIL import Image
from pypdf import PdfWriter
from pypdf.generic import DictionaryObject, NameObject, StreamObject

CSV = b"region,sales\r\nnorth,17\r\nsouth,25\r\n"
SVG = b'<?xml version="1.0"?>\n<!-- a dot -->\n<svg xmlns="http://www.w3.org/2000/svg"><circle r="1"/></svg>'
HEIC = b"\0\0\0\x18ftypheic\0\0\0\0mif1heic" + bytes(200)


def sha256(data):
    return hashlib.sha256(data).hexdigest()


def image(format="PNG", size=(32, 32), seed=0):
    pixels = random.Random(seed).randbytes(size[0] * size[1] * 3)
    Image.frombytes("RGB", size, pixels).save(output := io.BytesIO(), format)
    return output.getvalue()


def png_of_length(length):
    """A valid PNG, padded by a private chunk before its last one."""
    plain = image()
    body = b"prVt" + bytes(length - len(plain) - 12)
    chunk = struct.pack(">I", len(body) - 4) + body + struct.pack(">I", zlib.crc32(body))
    return plain[:-12] + chunk + plain[-12:]


def pdf(*pages, password=None):
    def dictionary(**items):
        return DictionaryObject({NameObject(f"/{name}"): value for name, value in items.items()})

    writer = PdfWriter()
    font = dictionary(
        Type=NameObject("/Font"), Subtype=NameObject("/Type1"), BaseFont=NameObject("/Helvetica")
    )
    for text in pages:
        page = writer.add_blank_page(300, 100)
        page[NameObject("/Resources")] = dictionary(Font=dictionary(F1=font))
        content = StreamObject()
        content.set_data(f"BT /F1 12 Tf 10 50 Td ({text}) Tj ET".encode())
        page.replace_contents(content)
    if password:
        writer.encrypt(password, algorithm="AES-256")
    writer.write(output := io.BytesIO())
    return output.getvalue()
