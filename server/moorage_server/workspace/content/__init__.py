"""Work on what files hold: edit, grep, search and PDF text. The API and the runner's tools share it."""
