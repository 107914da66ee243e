"""`latency.py PORT STORE_PORT` relays a store on loopback, and holds each request back as a distant store would.

`GET /traffic` is answered at once, with the requests by method and the bytes downloaded since it was last asked.
"""

import collections
import contextlib
import json
import os
import socket
import sys
import threading
import time

DELAY_SECONDS = 0.030
METHODS = (b"GET /", b"HEAD /", b"PUT /", b"POST /", b"DELETE /")
BLOCK_BYTES = 1 << 20

events: collections.deque[tuple[str, int]] = collections.deque()


def report_traffic(client: socket.socket) -> None:
    totals: collections.Counter[str] = collections.Counter()
    while events:
        name, amount = events.popleft()
        totals[name] += amount
    client.sendall(b"HTTP/1.0 200 OK\r\n\r\n" + json.dumps(totals).encode())


def relay_answers(store: socket.socket, client: socket.socket) -> None:
    """Through a pipe, so that the relay takes little of the processor from what is measured."""
    outlet, inlet = os.pipe()
    with contextlib.suppress(OSError):
        while waiting := os.splice(store.fileno(), inlet, BLOCK_BYTES):
            events.append(("bytes", waiting))
            while waiting:
                waiting -= os.splice(outlet, client.fileno(), waiting)
        client.shutdown(socket.SHUT_RDWR)
    os.close(outlet)
    os.close(inlet)


def relay_requests(client: socket.socket, store_port: int) -> None:
    with client, socket.create_connection(("127.0.0.1", store_port)) as store:
        for side in (client, store):
            side.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        answers = threading.Thread(target=relay_answers, args=(store, client))
        answers.start()
        with contextlib.suppress(OSError):
            while block := client.recv(BLOCK_BYTES):
                if block.startswith(b"GET /traffic "):
                    report_traffic(client)
                    break
                # A client waits for each answer, so a request always starts a block.
                if block.startswith(METHODS):
                    events.append((block[: block.index(b" ")].decode(), 1))
                    time.sleep(DELAY_SECONDS)
                store.sendall(block)
        with contextlib.suppress(OSError):
            store.shutdown(socket.SHUT_RDWR)
        answers.join()


if __name__ == "__main__":
    with socket.create_server(("127.0.0.1", int(sys.argv[1])), backlog=1024) as listener:
        while True:
            threading.Thread(target=relay_requests, args=(listener.accept()[0], int(sys.argv[2]))).start()
