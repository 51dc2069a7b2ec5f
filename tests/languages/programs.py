"""Where `make test-clients` leaves what it built."""

from pathlib import Path

ROOT = Path(__file__).parents[2]
GO, JAVA, TYPESCRIPT = (ROOT / "clients" / name for name in ("go", "java", "typescript"))
# The options make the JVM start sooner.
RUN_JAVA = ["java", "-XX:TieredStopAtLevel=1", "-cp", f"{JAVA}/target/*:{JAVA}/target/dependency/*"]

PROBES = {"go": [GO / ".build/bin/probe"], "typescript": ["node", TYPESCRIPT / "dist/test/probe.js"]}
TOURS = {
    "go": [GO / ".build/bin/tour"],
    "java": [*RUN_JAVA, JAVA / "examples/Tour.java"],
    "typescript": ["node", TYPESCRIPT / "dist/examples/tour.js"],
}
