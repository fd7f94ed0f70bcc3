"""Which address a request goes to, and the id that keeps its conversation on one replica of a sticky router."""

import itertools
import uuid
from collections import OrderedDict
from collections.abc import Sequence

from phasescope.client.http.route import Route
from phasescope.profile.model import MAX_USERS
from phasescope.workload.prompt import Prompt

_SINGLE_REQUEST = 1 << 127  # keeps its id apart from a conversation's with the same number


class Addresses:
    """Takes them in turn, and keeps a conversation on one."""

    def __init__(self, routes: Sequence[Route], worker: int) -> None:
        self._turns = itertools.islice(itertools.cycle(routes), worker, None)
        self._only = routes[0] if len(routes) == 1 else None
        self._by_conversation: OrderedDict[int, Route] = OrderedDict()  # the longest silent first

    def route_for(self, prompt: Prompt) -> Route:
        if self._only:
            return self._only
        if prompt.session is None:
            return next(self._turns)
        route = self._by_conversation.pop(prompt.session, None) or next(self._turns)
        if may_go_on(prompt):
            self._by_conversation[prompt.session] = route
        if len(self._by_conversation) > MAX_USERS:
            self._by_conversation.popitem(last=False)
        return route


def may_go_on(prompt: Prompt) -> bool:
    """Whether its conversation may have another turn. A trace's row does not say that it is the last."""
    return prompt.session is not None and (prompt.continues or prompt.trace_row is not None)


def session_id(nonce: int, prompt: Prompt, request: int) -> str:
    """New in each run. A single request is a conversation of its own."""
    number = _SINGLE_REQUEST | request if prompt.session is None else prompt.session
    return str(uuid.UUID(int=nonce << 64 | number, version=4))
