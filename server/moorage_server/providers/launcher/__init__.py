"""The process that does on the host what `local` machines need, so that the server does none of it.

It uses only the standard library, and keeps all that it knows in its directory: one that dies is simply
started again.
"""
