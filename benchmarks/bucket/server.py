"""Serves a folder on loopback as S3 would, with a delay and a link of limited speed.

Usage: server.py FOLDER DELAY_MS MEGABYTES_PER_SECOND

The folder is the prefix of its own name in the bucket "data". It prints its port, serves until its
input ends, and then prints its counts as JSON. It shares the cores with the loader, so it is one
thread that checks no signature, and takes a fraction of the CPU time of a real server.
"""

import bisect
import contextlib
import heapq
import itertools
import json
import os
import selectors
import socket
import subprocess
import sys
import time
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple
from urllib.parse import parse_qs, quote, unquote

BUCKET = "data"


class Link(NamedTuple):
    delay_ms: float
    megabytes_per_second: float = float("inf")


@dataclass
class Reply:
    connection: socket.socket
    head: bytes
    path: str = ""
    offset: int = 0
    size: int = 0  # of the file's part that is still to be sent


class Server:
    def __init__(self, folder: Path, link: Link) -> None:
        self.link, self.root = link, folder.parent
        files = {str(p.relative_to(self.root)): p.stat() for p in folder.rglob("*") if p.is_file()}
        self.objects = {k: (s.st_size, f'"{s.st_mtime_ns:032x}"') for k, s in files.items()}
        self.keys = sorted(self.objects)
        self.counts: Counter[str] = Counter()
        self.waiting: list[tuple[float, int, Reply]] = []
        self.numbers = itertools.count()
        self.link_is_free = 0.0
        self.selector = selectors.DefaultSelector()
        self.listener = socket.create_server(("127.0.0.1", 0), backlog=4096)

    def run(self) -> None:
        self.selector.register(self.listener, selectors.EVENT_READ)
        self.selector.register(sys.stdin, selectors.EVENT_READ)
        print(self.listener.getsockname()[1], flush=True)
        while True:
            limit = self.waiting[0][0] - time.monotonic() if self.waiting else None
            for key, _ in self.selector.select(limit):
                if key.fileobj is sys.stdin:
                    return
                if key.fileobj is self.listener:
                    self.accept()
                elif isinstance(key.data, Reply):
                    self.send(key.data)
                else:
                    self.receive(key.fileobj, key.data)
            while self.waiting and self.waiting[0][0] <= time.monotonic():
                self.send(heapq.heappop(self.waiting)[2])

    def accept(self) -> None:
        connection, _ = self.listener.accept()
        connection.setblocking(False)
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.selector.register(connection, selectors.EVENT_READ, bytearray())

    def close(self, connection: socket.socket) -> None:
        if connection.fileno() >= 0:
            self.selector.unregister(connection)
            connection.close()

    def receive(self, connection: socket.socket, request: bytearray) -> None:
        try:
            more = connection.recv(65536)
        except OSError:
            more = b""
        request += more
        if not more:
            self.close(connection)
        elif request.endswith(b"\r\n\r\n"):
            reply = self.answer(connection, request.decode())
            request.clear()
            # Replies take turns on the link, and each arrives when its last byte would.
            start = max(time.monotonic() + self.link.delay_ms / 1e3, self.link_is_free)
            seconds = (len(reply.head) + reply.size) / self.link.megabytes_per_second / 1e6
            self.link_is_free = start + seconds
            heapq.heappush(self.waiting, (self.link_is_free, next(self.numbers), reply))

    def send(self, reply: Reply) -> None:
        connection = reply.connection
        try:
            while reply.head:
                flags = getattr(socket, "MSG_MORE", 0) if reply.size else 0
                reply.head = reply.head[connection.send(reply.head, flags) :]
            if reply.size:
                self.send_file(reply)
        except BlockingIOError:
            self.selector.modify(connection, selectors.EVENT_WRITE, reply)
        except OSError:
            self.close(connection)
        else:
            if self.selector.get_key(connection).data is reply:
                self.selector.modify(connection, selectors.EVENT_READ, bytearray())

    def send_file(self, reply: Reply) -> None:
        file = os.open(reply.path, os.O_RDONLY)
        try:
            while reply.size:
                sent = os.sendfile(reply.connection.fileno(), file, reply.offset, reply.size)
                reply.offset, reply.size = reply.offset + sent, reply.size - sent
                self.counts["bytes"] += sent
        finally:
            os.close(file)

    def answer(self, connection: socket.socket, request: str) -> Reply:
        method, target, _ = request.split(" ", 2)
        path, _, query = target.partition("?")
        key = unquote(path).removeprefix(f"/{BUCKET}").removeprefix("/")
        self.counts["requests"] += 1
        if key not in self.objects:
            is_listing = "list-type" in query
            text = self.listing(query) if is_listing else "<Error><Code>NoSuchKey</Code></Error>"
            head = f"HTTP/1.1 {200 if is_listing else 404} \r\nContent-Length: {len(text)}\r\n\r\n"
            return Reply(connection, (head + ("" if method == "HEAD" else text)).encode())

        total, etag = self.objects[key]
        status, first, size, fields = 200, 0, total, ""
        if wanted := request.lower().partition("\r\nrange: bytes=")[2].partition("\r")[0]:
            start, _, last = wanted.partition("-")
            first = int(start)
            status, size = 206, min(int(last or total) + 1, total) - first
            fields = f"Content-Range: bytes {first}-{first + size - 1}/{total}\r\n"
        head = (
            f"HTTP/1.1 {status} \r\nContent-Length: {size}\r\nETag: {etag}\r\n{fields}"
            "Last-Modified: Mon, 01 Jan 2024 00:00:00 GMT\r\nAccept-Ranges: bytes\r\n\r\n"
        )
        size = 0 if method == "HEAD" else size
        return Reply(connection, head.encode(), f"{self.root}/{key}", first, size)

    def listing(self, query: str) -> str:
        options = {name: values[0] for name, values in parse_qs(query).items()}
        prefix, parts = options.get("prefix", ""), []
        at = int(options.get("continuation-token", bisect.bisect_left(self.keys, prefix)))
        end = bisect.bisect_left(self.keys, prefix + "\x7f")
        while at < end and len(parts) < int(options.get("max-keys", 1000)):
            key = self.keys[at]
            slash = key.find("/", len(prefix)) if "delimiter" in options else -1
            if slash >= 0:
                parts.append(
                    f"<CommonPrefixes><Prefix>{key[: slash + 1]}</Prefix></CommonPrefixes>"
                )
                at = bisect.bisect_left(self.keys, key[: slash + 1] + "\x7f")
                continue
            size, etag = self.objects[key]
            parts.append(
                f"<Contents><Key>{quote(key)}</Key><ETag>{etag}</ETag><Size>{size}</Size>"
                "<LastModified>2024-01-01T00:00:00.000Z</LastModified></Contents>"
            )
            at += 1
        more = f"<NextContinuationToken>{at}</NextContinuationToken>" if at < end else ""
        truncated = f"<IsTruncated>{str(at < end).lower()}</IsTruncated>"
        return f"<ListBucketResult>{truncated}{more}{''.join(parts)}</ListBucketResult>"


@contextlib.contextmanager
def serving(folder: Path, link: Link) -> Iterator[tuple[dict[str, str], dict[str, float]]]:
    """Gives the variables that lead a client there, and counts that are filled in at the end."""
    command = [sys.executable, __file__, str(folder), *map(str, link)]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        endpoint = f"http://127.0.0.1:{int(process.stdout.readline())}"
        variables = {
            "AWS_ENDPOINT_URL": endpoint,
            "AWS_ENDPOINT_URL_S3": endpoint,
            "S3_ENDPOINT_URL": endpoint,  # Mosaic Streaming's
            "AWS_ACCESS_KEY_ID": "benchmark",
            "AWS_SECRET_ACCESS_KEY": "benchmark",
            "AWS_REGION": "us-east-1",
            "AWS_DEFAULT_REGION": "us-east-1",
            "AWS_EC2_METADATA_DISABLED": "true",
            "no_proxy": "127.0.0.1",
        }
        counts: dict[str, float] = {}
        yield variables, counts
        counts |= json.loads(process.communicate()[0])


if __name__ == "__main__":
    server = Server(Path(sys.argv[1]), Link(*map(float, sys.argv[2:4])))
    started = time.process_time()
    server.run()
    print(json.dumps({"bytes": 0, **server.counts, "cpu_seconds": time.process_time() - started}))
