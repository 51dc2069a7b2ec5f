"""A small PNG and a small PDF, as a user might attach them."""

import io

from PIL import Image, ImageDraw

SALES = {"Spring": 40, "Summer": 95, "Autumn": 70, "Winter": 25}


def chart_png() -> bytes:
    image = Image.new("RGB", (320, 140), "white")
    draw = ImageDraw.Draw(image)
    for place, (season, sold) in enumerate(SALES.items()):
        left = 20 + 75 * place
        draw.rectangle((left, 115 - sold, left + 50, 115), fill="steelblue")
        draw.text((left, 120), season, fill="black")
    file = io.BytesIO()
    image.save(file, "PNG")
    return file.getvalue()


def report_pdf() -> bytes:
    """One page, uncompressed, so that a sandbox with no PDF library can read its text."""
    text = b"BT /F1 14 Tf 72 720 Td (Boats sold this year: %d) Tj ET" % sum(SALES.values())
    objects = [
        b"<< /Type /Catalog /Pages 2 0 R >>",
        b"<< /Type /Pages /Kids [3 0 R] /Count 1 >>",
        b"<< /Type /Page /Parent 2 0 R /MediaBox [0 0 612 792] /Contents 4 0 R"
        b" /Resources << /Font << /F1 5 0 R >> >> >>",
        b"<< /Length %d >>\nstream\n%s\nendstream" % (len(text), text),
        b"<< /Type /Font /Subtype /Type1 /BaseFont /Helvetica >>",
    ]
    body, index = b"%PDF-1.4\n", b"xref\n0 %d\n0000000000 65535 f \n" % (len(objects) + 1)
    for number, content in enumerate(objects, start=1):
        index += b"%010d 00000 n \n" % len(body)
        body += b"%d 0 obj\n%s\nendobj\n" % (number, content)
    trailer = b"trailer\n<< /Size %d /Root 1 0 R >>\nstartxref\n%d\n%%%%EOF\n" % (len(objects) + 1, len(body))
    return body + index + trailer
