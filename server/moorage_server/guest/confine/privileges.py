"""Give up privileges, and put the guest out of the commands' reach."""

import os
import struct

from moorage_server.guest import linux
from moorage_server.guest.errors import Ignoring

_PR_SET_DUMPABLE, _PR_CAPBSET_DROP, _PR_SET_NO_NEW_PRIVS, _PR_CAP_AMBIENT = 4, 24, 38, 47
_PR_SET_KEEPCAPS = 8
_PR_CAP_AMBIENT_CLEAR_ALL = 4
_CAPABILITY_VERSION = 0x20080522
_CAP_DAC_OVERRIDE = 1


def drop(user_id: int | None = None) -> None:
    """Keep one capability, which commands do not inherit: with it, `chmod 000` hides no file."""
    linux.call("prctl", _PR_CAP_AMBIENT, _PR_CAP_AMBIENT_CLEAR_ALL, 0, 0, 0)
    for capability in range(64):
        with Ignoring(OSError):  # Beyond the last one that this kernel knows.
            linux.call("prctl", _PR_CAPBSET_DROP, capability, 0, 0, 0)
    if user_id is not None:
        linux.call("prctl", _PR_SET_KEEPCAPS, 1, 0, 0, 0)
        os.setgroups([])
        os.setresgid(user_id, user_id, user_id)
        os.setresuid(user_id, user_id, user_id)
    use_capability(True)
    linux.call("prctl", _PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0)
    # Commands have the same user id. This closes ptrace, /proc/1/mem and /proc/1/fd to them.
    linux.call("prctl", _PR_SET_DUMPABLE, 0, 0, 0, 0)


def use_capability(effective: bool) -> None:
    kept = 1 << _CAP_DAC_OVERRIDE
    sets = struct.pack("6I", kept * effective, kept, 0, 0, 0, 0)
    linux.syscall("capset", struct.pack("Ii", _CAPABILITY_VERSION, 0), sets)
