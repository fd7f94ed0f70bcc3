"""A worker on pipes. Its start is most of the wait for a run's first request."""

import gc
import os

gc.disable()  # imports make no garbage

# aiohttp loads the system's certificates as it is imported. A worker that needs them loads its own: see Route.tls.
_NO_CERTIFICATES = {"SSL_CERT_FILE": os.devnull, "SSL_CERT_DIR": os.devnull}
_before = {name: os.environ[name] for name in _NO_CERTIFICATES if name in os.environ}
os.environ.update(_NO_CERTIFICATES)

from phasescope.client.worker.main import main  # noqa: E402

for _name in _NO_CERTIFICATES:
    del os.environ[_name]
os.environ.update(_before)

gc.enable()
main()
