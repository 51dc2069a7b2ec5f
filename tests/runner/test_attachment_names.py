import shlex
import unicodedata

import pytest
from hypothesis import given
from hypothesis import strategies as st

from moorage_server.runner.attachments.media import media_type
from moorage_server.runner.attachments.names import safe_name
from moorage_server.workspace.paths import check_relative
from tests.runner import samples


@pytest.mark.parametrize(
    ("given_name", "safe"),
    [
        ("chart.png", "chart.png"),
        ("Shot 9.15\u202fAM.png", "Shot_9.15_AM.png"),
        ("the\u0301.txt", "th\u00e9.txt"),
        ("報告書.PDF", "報告書.PDF"),
        ("../../etc/passwd", "passwd"),
        ("C:\\Users\\me\\report (1).docx", "report_1.docx"),
        ("$(touch x); `y`\n.sh", "touch_x_y.sh"),
        ("invoice\u202egnp.exe", "invoice_gnp.exe"),
        ("--force.md", "force.md"),
        (".env", ".env"),
        ("🚀.png", "attachment.png"),
        ("..", "attachment"),
        ("", "attachment"),
        ("é" * 400 + ".tar.gz", "é" * 96 + ".tar.gz"),
    ],
)
def test_an_awkward_name_is_made_safe_and_keeps_its_extension(given_name, safe):
    assert safe_name(given_name) == safe


@given(st.text(), st.sampled_from(["", ".png", ".tar.gz"]))
def test_any_name_becomes_one_plain_word(stem, extension):
    safe = safe_name(stem + extension)
    assert b"/" not in check_relative(safe.encode())
    assert safe.endswith(extension)
    assert safe.isprintable()
    assert shlex.split(safe) == [safe]
    assert unicodedata.is_normalized("NFC", safe)


@pytest.mark.parametrize(
    ("content", "kind"),
    [
        (samples.image("JPEG"), "image/jpeg"),
        (samples.image("WEBP"), "image/webp"),
        (samples.pdf("x"), "application/pdf"),
        (b"\xef\xbb\xbf" + samples.SVG, "image/svg+xml"),
        (b"<html><svg></svg></html>", "text/plain"),
        (b"BMI,age\n22,31\n", "text/plain"),
        ("é;ü\r\n".encode("cp1252"), "text/plain"),
        ("a,b\r\n".encode("utf-16"), "text/plain"),
        (b"", "text/plain"),
        (b"\0\1\2\3", "application/octet-stream"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_the_media_type_comes_from_the_bytes(content, kind):
    assert media_type(content) == kind
