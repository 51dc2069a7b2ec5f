"""The places and numbers that the provider, the guest's image and the two containers of a pod agree on."""

from moorage_server.guest.protocol import HOME, PRIVATE

PORT = 7301
SECRET_BYTES = 32

IMAGE_RUNTIME = "/runtime"
"""In the guest's image: an interpreter with all its libraries, which runs from anywhere."""
IMAGE_NFT = "/nft"

OWN = PRIVATE.rpartition("/")[0]
"""Where both containers mount the volume that carries the runtime across."""
RUNTIME = f"{PRIVATE}/runtime"
SECRET = f"{PRIVATE}/secret"
VOLUME = f"{PRIVATE}/volume"
PINS = f"{PRIVATE}/pins"
TERMINATION_LOG = f"{PRIVATE}/termination-log"

CONFIGURATION, KEY, CERTIFICATE, TOKEN = "configuration", "key", "certificate", "token"
"""The files of the secret."""

SCRATCH = {"home": HOME, "tmp": "/tmp", "var-tmp": "/var/tmp", "shm": "/dev/shm"}
"""Where commands see each directory of the volume, the workspace aside."""
ACCOUNT_FILES = ("passwd", "group")


def loader(directory: str) -> list[str]:
    """The start of a command line that takes no library from the image that it runs in."""
    return [f"{directory}/lib/ld.so", "--inhibit-cache", "--library-path", f"{directory}/lib"]


def command(runtime: str, module: str) -> list[str]:
    # The image's own OpenSSL settings were written for another library.
    start = "import os; os.environ['OPENSSL_CONF'] = os.devnull; "
    start += f"from moorage_server.guest.pod.{module} import main; main()"
    return [*loader(runtime), f"{runtime}/bin/python", "-I", "-S", "-B", "-X", "utf8", "-c", start]
