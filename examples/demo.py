"""The main job: files that a model cannot see are read by a command in a sandbox, through the store.

It uses the server at MOORAGE_ADDRESS, or else the background one.
"""

import hashlib
import sys
import textwrap

from samples import chart_png, report_pdf

from moorage import Abilities, Attachment, Client, MoorageError

# What a text-only model might write, once it is told where the files are.
READ_THE_FILES = r"""
set -e
{
    od -An -tu2 --endian=big -j16 -N8 "$CHART" | (read _ w _ h; echo "The chart is $w x $h pixels.")
    sed -n 's/.*(\(.*\)) Tj.*/The report says: \1/p' "$REPORT"
    sha256sum "$CHART" "$REPORT"
} > summary.txt
"""


def say(step: str, detail: str = "") -> None:
    print(f"\n{step}\n{textwrap.indent(detail, '   ')}".rstrip(), flush=True)


def main() -> None:
    files = {"Sales chart.PNG": chart_png(), "Résumé of the year.pdf": report_pdf()}
    with Client() as client:
        workspace = client.workspace("demo")
        attachments = [Attachment(data, name=name) for name, data in files.items()]
        chart, report = delivered = workspace.deliver(
            attachments, abilities=Abilities(images=False, pdfs=False)
        )
        records = (f"{each.name}: {each.media_type}, {each.outcome} ({each.reason})" for each in delivered)
        say("1. A user attaches two files, for a model that takes only text.", "\n".join(records))
        say("2. The model is told where they are.", delivered.notes)

        with workspace.sandbox() as box:
            paths = {"CHART": chart.working_path, "REPORT": report.working_path}
            result = box.run(READ_THE_FILES, env=paths)
            if result.exit_code != 0:
                sys.exit(f"The command failed: {result.stderr.decode()}")
            changes = ", ".join(f"{change.kind} {change.path}" for change in result.changes)
            say("3. A command reads them in a sandbox.", f"Revision {result.revision}: {changes}")
        say("4. The sandbox ends.", f"{box.id} is {box.info().lease.state}")

        summary = workspace.read("summary.txt").decode()
        say("5. The result is read back from the store.", summary)
    if not all(hashlib.sha256(data).hexdigest() in summary for data in files.values()):
        sys.exit("The sandbox saw other bytes than were attached.")
    say("The hashes match what was attached. Look around with: .venv/bin/moorage fs ls demo:")


if __name__ == "__main__":
    try:
        main()
    except MoorageError as error:
        sys.exit(f"Error: {error}")
