"""The program that parses a PDF, under limits that it sets on itself before it reads a byte.

It takes the document on stdin, and answers with one line of JSON for the document and one for each page.
"""

import io
import json
import logging
import resource
import sys

OUT_OF_MEMORY = 3


def main(first_page: int, last_page: int, max_characters: int, memory_mb: int, cpu_seconds: int) -> None:
    for limit, value in (
        (resource.RLIMIT_AS, memory_mb << 20),
        (resource.RLIMIT_CPU, cpu_seconds),
        (resource.RLIMIT_FSIZE, 0),
        (resource.RLIMIT_CORE, 0),
    ):
        resource.setrlimit(limit, (value, value))
    logging.disable()
    import pypdf

    try:
        reader = pypdf.PdfReader(io.BytesIO(sys.stdin.buffer.read()))
        # Many PDFs are encrypted only to mark permissions, and open with the empty password.
        if reader.is_encrypted and not reader.decrypt(""):
            return _say(locked=True)
        page_count = len(reader.pages)
        _say(page_count=page_count, encrypted=reader.is_encrypted)
        room = max_characters
        for number in range(first_page, min(last_page, page_count) + 1):
            text = reader.pages[number - 1].extract_text().encode(errors="replace").decode()
            cost = len(text) + 16  # so that blank pages fill an answer too
            if cost > room and number > first_page:
                break
            _say(number=number, text=text[:room], truncated=len(text) > room)
            room -= cost
    except MemoryError:
        sys.exit(OUT_OF_MEMORY)
    except Exception as error:  # a parser fed damaged input can raise anything
        _say(problem=str(error)[:200] if isinstance(error, pypdf.errors.PyPdfError) else "it is malformed")


def _say(**fields: object) -> None:
    print(json.dumps(fields), flush=True)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
