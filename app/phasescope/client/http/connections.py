"""Which connection carries a request, and what becomes of it afterwards.

A balancer may pick a replica for each connection, so a few that were kept for the whole run would leave replicas idle.
Real users share none. A conversation therefore keeps a connection to itself, and when it is over, that is replaced.
"""

import asyncio
import contextlib
from collections import deque
from collections.abc import Callable, Coroutine
from typing import Any

import aiohttp
from aiohttp.http_exceptions import HttpProcessingError

from phasescope.client.http.connection import Connection, Opener
from phasescope.client.http.exchange import Exchange
from phasescope.client.http.loop import LoopClock
from phasescope.client.http.route import Route
from phasescope.client.http.spread import may_go_on
from phasescope.events import NO_USER

REQUEST_FAULTS = (aiohttp.ClientError, HttpProcessingError, OSError)

_KEEP_ALIVE_US = 4_000_000  # many servers close an idle connection after 5 s
_SWEEP_EVERY_S = 0.5
_STALE_WITHIN_US = 2_000_000  # a connection that lasted longer was alive, and a retry would hide that wait
_CONNECTING_SHARE = 0.01  # the most of its time that a closed loop's user spends on replacing its connection
_US_A_REPLACEMENT = 250_000  # in a closed loop. Each costs as much as a hundred tokens.
# A connection that is closed in the usual way blocks its port for a minute, and a host has about 28,000 ports.
_US_A_CLOSE = 1_000_000 // 15
_CLOSES_AT_ONCE = 100

_Key = tuple[str, int | None]  # the address, and the conversation that the connection waits for


class Connections:
    """Make it inside a loop that runs on `clock`."""

    def __init__(
        self,
        clock: LoopClock,
        tls: Any,
        request_of: Callable[[Exchange], bytes],
        on_fault: Callable[[Exchange, Exception], None],
    ) -> None:
        self._clock = clock
        self._request_of = request_of
        self._on_fault = on_fault
        self._opener = Opener(clock, tls, self._done)
        self._loop = asyncio.get_running_loop()
        self._idle: dict[_Key, deque[tuple[Connection, int]]] = {}  # each with when it came back, the oldest first
        self._owned: set[Connection] = set()  # those that carry a later turn of their conversation
        self._opening: set[asyncio.Task[None]] = set()
        self._closes_paid_until_us = -_CLOSES_AT_ONCE * _US_A_CLOSE
        self._next_replacement_us = 0
        self._sweep: asyncio.TimerHandle | None = None

    def send(self, exchange: Exchange) -> None:
        url = exchange.route.endpoint.url
        if exchange.prompt.turn > 1 and (connection := self._take((url, exchange.prompt.session))):
            self._owned.add(connection)
        elif not (connection := self._take((url, None))):
            self._open_for(exchange)
            return
        connection.send(exchange, self._request_of(exchange), was_open=True)

    async def aclose(self) -> None:
        for idle in self._idle.values():
            for connection, _ in idle:
                connection.close(reset=False)
        await self._opener.close()

    def _take(self, key: _Key) -> Connection | None:
        idle = self._idle.get(key)
        while idle:
            connection, since_us = idle.popleft()
            if connection.is_open and self._clock.now_us() - since_us < _KEEP_ALIVE_US:
                return connection
            self._close(connection)
        return None

    def _open_for(self, exchange: Exchange) -> None:
        async def open_and_send() -> None:
            try:
                connection = await self._opener.open(exchange.route)
            except REQUEST_FAULTS as fault:
                exchange.disconnected()
                self._on_fault(exchange, fault)
            else:
                connection.send(exchange, self._request_of(exchange), was_open=False)

        exchange.let_go = self._start(open_and_send()).cancel

    async def _open_ahead(self, route: Route) -> None:
        with contextlib.suppress(*REQUEST_FAULTS):  # the request that needs it will find the fault
            self._keep(await self._opener.open(route), (route.endpoint.url, None))

    def _start(self, opening: Coroutine[None, None, None]) -> asyncio.Task[None]:
        task = self._loop.create_task(opening)
        self._opening.add(task)
        task.add_done_callback(self._opening.discard)
        return task

    def _done(self, connection: Connection, exchange: Exchange, fault: Exception | None) -> None:
        was_owned = connection in self._owned
        self._owned.discard(connection)
        if connection.is_reusable:
            self._pass_on(connection, exchange, was_owned)
            return
        self._close(connection)
        if fault is None:
            return
        unheard = exchange.reused_connection and not exchange.heard
        if unheard and self._clock.now_us() - exchange.last_us < _STALE_WITHIN_US:
            self._open_for(exchange)
        else:
            self._on_fault(exchange, fault)

    def _pass_on(self, connection: Connection, exchange: Exchange, was_owned: bool) -> None:
        """To its conversation's next turn, to anybody, or to nobody."""
        route = exchange.route
        if exchange.user is None or route.endpoint.vendor:  # a paid API balances each request
            self._keep(connection, (route.endpoint.url, None))
            return
        is_arrival = exchange.user == NO_USER
        has_successor = is_arrival and was_owned  # which was opened after the first turn
        if may_go_on(exchange.prompt):
            self._keep(connection, (route.endpoint.url, exchange.prompt.session))
        elif has_successor or (self._has_ports() and (is_arrival or self._takes_turn_to_replace(connection))):
            self._close(connection)
        else:
            self._keep(connection, (route.endpoint.url, None))
            return
        if is_arrival and not has_successor:  # an open loop's TTFT would count the wait for a connection
            self._start(self._open_ahead(route))

    def _takes_turn_to_replace(self, connection: Connection) -> bool:
        """In a closed loop, whose many users already have as many connections."""
        now_us = self._clock.now_us()
        has_paid_off = connection.connect_us <= _CONNECTING_SHARE * (now_us - connection.opened_us)
        if now_us < self._next_replacement_us or not has_paid_off:
            return False
        self._next_replacement_us = now_us + _US_A_REPLACEMENT
        return True

    def _keep(self, connection: Connection, key: _Key) -> None:
        self._idle.setdefault(key, deque()).append((connection, self._clock.now_us()))
        self._sweep = self._sweep or self._loop.call_later(_SWEEP_EVERY_S, self._close_the_expired)

    def _close_the_expired(self) -> None:
        expired_us = self._clock.now_us() - _KEEP_ALIVE_US
        for key, idle in list(self._idle.items()):
            while idle and idle[0][1] < expired_us:
                self._close(idle.popleft()[0])
            if not idle:
                del self._idle[key]
        self._sweep = self._loop.call_later(_SWEEP_EVERY_S, self._close_the_expired) if self._idle else None

    def _has_ports(self) -> bool:
        return self._closes_paid_until_us <= self._clock.now_us()

    def _close(self, connection: Connection) -> None:
        has_ports = self._has_ports()
        if has_ports and connection.is_open:
            saved_up_us = self._clock.now_us() - _CLOSES_AT_ONCE * _US_A_CLOSE
            self._closes_paid_until_us = max(self._closes_paid_until_us, saved_up_us) + _US_A_CLOSE
        connection.close(reset=not has_ports)
