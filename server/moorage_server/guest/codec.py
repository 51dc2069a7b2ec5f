"""As much MessagePack as the frames use. The standard library has none, and `json` is slow to import."""

from __future__ import annotations

import struct

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_CONSTANTS = {0xC0: None, 0xC2: False, 0xC3: True}
_NUMBERS = {0xCA + i: struct.Struct(">" + code) for i, code in enumerate("fdBHIQbhiq")}
_SIZED = {
    tag + i: (kind, struct.Struct(">" + code))
    for kind, tag, codes in ((bytes, 0xC4, "BHI"), (str, 0xD9, "BHI"), (list, 0xDC, "HI"), (dict, 0xDE, "HI"))
    for i, code in enumerate(codes)
}
_tag_and_size = struct.Struct(">BI").pack


def encode(value: object) -> bytes:
    parts: list[bytes | bytearray] = []
    _encode(value, parts)
    return b"".join(parts)


def _encode(value: object, parts: list[bytes | bytearray]) -> None:
    if isinstance(value, str):
        text = value.encode(errors="replace")
        parts += _tag_and_size(0xDB, len(text)), text
    elif value is None:
        parts.append(b"\xc0")
    elif isinstance(value, bool):
        parts.append(b"\xc3" if value else b"\xc2")
    elif isinstance(value, int):
        parts.append(struct.pack(">Bq", 0xD3, value))
    elif isinstance(value, float):
        parts.append(struct.pack(">Bd", 0xCB, value))
    elif isinstance(value, (bytes, bytearray)):
        parts += _tag_and_size(0xC6, len(value)), value
    elif isinstance(value, (list, tuple)):
        parts.append(_tag_and_size(0xDD, len(value)))
        for item in value:
            _encode(item, parts)
    elif isinstance(value, dict):
        parts.append(_tag_and_size(0xDF, len(value)))
        for key, item in value.items():
            _encode(key, parts)
            _encode(item, parts)
    else:
        raise TypeError(f"cannot encode {type(value)}")


def decode(data: bytes) -> Any:
    return _decode(data, 0)[0]


def _decode(data: bytes, position: int) -> tuple[Any, int]:
    tag = data[position]
    position += 1
    kind: type
    if tag < 0x80:
        return tag, position
    if tag >= 0xE0:
        return tag - 0x100, position
    if tag < 0xC0:
        kind, size = (
            (dict, tag - 0x80) if tag < 0x90 else (list, tag - 0x90) if tag < 0xA0 else (str, tag - 0xA0)
        )
    elif tag in _CONSTANTS:
        return _CONSTANTS[tag], position
    elif number := _NUMBERS.get(tag):
        return number.unpack_from(data, position)[0], position + number.size
    else:
        kind, length = _SIZED[tag]
        (size,) = length.unpack_from(data, position)
        position += length.size

    if kind is str or kind is bytes:
        raw = data[position : position + size]
        return raw.decode() if kind is str else raw, position + size
    items = []
    for _ in range(size if kind is list else 2 * size):
        item, position = _decode(data, position)
        items.append(item)
    return items if kind is list else dict(zip(items[::2], items[1::2], strict=True)), position
