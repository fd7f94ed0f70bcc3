"""The least that a Python client can do with kernel timestamps: poll, read and parse. It keeps no time and no figure.

python bare_client.py URL STREAMS REQUESTS_EACH TOKENS
"""

import select
import socket
import sys
import time
from urllib.parse import urlsplit

from msgspec import DecodeError

from phasescope.client.http.read_ring import ReadRing
from phasescope.host import raise_file_limit
from phasescope.wire.chat_forms import content_form

SO_TIMESTAMPNS = 35
POLL_EVERY_S = 0.004
STARTS_A_POLL = 8


def main(url, streams, requests_each, tokens):
    raise_file_limit()
    body = b'{"max_tokens":%d}' % tokens
    request = b"POST /v1/chat/completions HTTP/1.1\r\nContent-Length: %d\r\n\r\n%b" % (len(body), body)
    address, decode, poller = urlsplit(url), content_form(None).decode, select.epoll()
    sockets, left, ring = {}, {}, ReadRing.open()
    while streams or sockets:
        polled_s = time.monotonic()
        for _ in range(min(streams, STARTS_A_POLL)):
            streams -= 1
            new = socket.create_connection((address.hostname, address.port))
            new.setsockopt(socket.SOL_SOCKET, SO_TIMESTAMPNS, 1)
            new.sendall(request)
            poller.register(new, select.EPOLLIN)
            sockets[new.fileno()], left[new.fileno()] = new, requests_each - 1
        ready = [each for each, _ in poller.poll(0)]
        datas = ring.read(ready)[0] if ring else [sockets[each].recvmsg(32768, 64)[0] for each in ready]
        for descriptor, data in zip(ready, datas, strict=True):
            if data.endswith(b"\n0\r\n\r\n"):
                if left[descriptor]:
                    left[descriptor] -= 1
                    sockets[descriptor].sendall(request)
                else:
                    sockets.pop(descriptor).close()
            else:
                try:  # noqa: SIM105 - suppress() would cost as much as the parsing
                    decode(data.partition(b"data:")[2])
                except DecodeError:
                    pass
        time.sleep(max(0, polled_s + POLL_EVERY_S - time.monotonic()))


if __name__ == "__main__":
    main(sys.argv[1], *map(int, sys.argv[2:5]))
