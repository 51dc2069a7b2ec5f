"""`python -m moorage_server` is `moorage serve`."""

from moorage_server.cli.serve import serve

serve(prog_name="moorage serve")
