"""The servers that a run can load: one that is already running, or the simulator."""

import http.client
import json
import secrets
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from urllib.parse import urlsplit

from msgspec.structs import replace

from phasescope.errors import ServerError
from phasescope.profile.model import SwitchValues, Target
from phasescope.servers import simulator
from phasescope.servers.config import SchedulerConfig
from phasescope.simulator.hardware import SERVED_COST
from phasescope.simulator.process import running_simulator
from phasescope.steps.cost import StepCost
from phasescope.wire.address import Endpoint

_SWITCH_TIMEOUT_S = 5


class Server:
    """Says how to get a server for one run. This one was started by someone else, at the target's address."""

    kind: str | None = None  # such as "simulator", or None if only the preflight can tell

    def running(self, target: Target) -> AbstractContextManager[Target]:
        """Yields the target with its address, once it takes requests. Whatever was started ends with the block."""
        return nullcontext(target)

    def set_switches(self, endpoint: Endpoint, switches: SwitchValues) -> SwitchValues:
        """Changes settings of the running server, and returns all that it has. Most servers have none."""
        return {}


class SimulatedServer(Server):
    """The simulator, in a process of its own."""

    kind = simulator.ENGINE.name

    def __init__(self, config: SchedulerConfig = simulator.DEFAULTS, cost: StepCost = SERVED_COST) -> None:
        self._config = config
        self._cost = cost
        self._owner_key = secrets.token_urlsafe()  # with which only this process can change the fleet that it starts

    @contextmanager
    def running(self, target: Target) -> Iterator[Target]:
        with running_simulator(self._config, self._cost, self._owner_key) as url:
            yield replace(target, url=url)

    def set_switches(self, endpoint: Endpoint, switches: SwitchValues) -> SwitchValues:
        """It blocks, but the simulator is on loopback."""
        url = urlsplit(endpoint.sibling("/simulator"))
        connection = http.client.HTTPConnection(url.netloc, timeout=_SWITCH_TIMEOUT_S)
        try:
            headers = {"Content-Type": "application/json", "Authorization": f"Bearer {self._owner_key}"}
            connection.request("POST", url.path, json.dumps(switches), headers)
            reply = connection.getresponse()
            if reply.status == http.client.FORBIDDEN and switches:
                raise ServerError("A stage changes the simulator's fleet, which only `phasescope demo` can do.")
            if reply.status != http.client.OK:
                raise ValueError(f"status {reply.status}")
            return dict(json.loads(reply.read()))
        except (OSError, ValueError, TypeError, http.client.HTTPException) as fault:
            if not switches:  # a router in front of it passes on no such request
                return {}
            raise ServerError(f"The simulator did not accept its settings: {fault}. Check that it runs.") from None
        finally:
            connection.close()


def identified(server: Server, kind: str | None) -> Server:
    """The server as the preflight found it: an address may lead to `phasescope simulate`."""
    if kind == SimulatedServer.kind and not isinstance(server, SimulatedServer):
        return SimulatedServer()
    return server
