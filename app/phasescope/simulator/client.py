"""Reads and flips the simulator's switches."""

import http.client
import json
from urllib.parse import urlsplit

from phasescope.errors import ServerError
from phasescope.profile.model import Switches
from phasescope.wire.address import Endpoint

_TIMEOUT_S = 5


def flip(endpoint: Endpoint, switches: Switches) -> Switches:
    """Returns them all. It blocks, but the simulator is on loopback."""
    url = urlsplit(endpoint.sibling("/simulator"))
    connection = http.client.HTTPConnection(url.netloc, timeout=_TIMEOUT_S)
    try:
        connection.request("POST", url.path, json.dumps(switches), {"Content-Type": "application/json"})
        reply = connection.getresponse()
        if reply.status != 200:
            raise ValueError(f"status {reply.status}")
        return dict(json.loads(reply.read()))
    except (OSError, ValueError, TypeError, http.client.HTTPException) as fault:
        raise ServerError(f"The simulator did not take its switches: {fault}. Check that it still runs.") from None
    finally:
        connection.close()
