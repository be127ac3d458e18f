"""A real MinIO on loopback. conftest.py makes the fixtures `minio`, `bucket` and `proxy` of it."""

import contextlib
import http.client
import itertools
import json
import os
import shutil
import socket
import subprocess
import time
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pytest

KEY_ID, SECRET, REGION = "STOKERTESTKEYID", "stoker/test+secret/0123456789", "eu-test-1"


def isolate(monkeypatch: pytest.MonkeyPatch, folder: Path, variables: Mapping[str, str]) -> None:
    """Hides the user's own AWS settings, proxies and certificates, so all stays on loopback."""
    for name in list(os.environ):
        if name.upper().endswith(("_PROXY", "_CA_BUNDLE")) or name.startswith(("AWS_", "SSL_CERT")):
            monkeypatch.delenv(name)
    own = {
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_CONFIG_FILE": str(folder / "aws-config"),
        "AWS_SHARED_CREDENTIALS_FILE": str(folder / "aws-credentials"),
    }
    for name, value in {**own, **variables}.items():
        monkeypatch.setenv(name, value)


def unused_port() -> int:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return int(probe.getsockname()[1])


@dataclass(frozen=True)
class Bucket:
    name: str
    client: Any  # botocore's, which does not go through the proxy

    def url(self, key: str = "") -> str:
        return f"s3://{self.name}/{key}".rstrip("/")

    def put(self, key: str, content: bytes) -> str:
        self.client.put_object(Bucket=self.name, Key=key, Body=content)
        return self.url(key)

    def upload(self, path: Path | str, key: str) -> str:
        """Copies a file or a whole folder to `key`, and returns its URL."""
        path = Path(path)
        if path.is_file():
            return self.put(key, path.read_bytes())
        files = [file for file in path.rglob("*") if file.is_file()]
        with ThreadPoolExecutor(4) as pool:
            list(pool.map(lambda f: self.upload(f, f"{key}/{f.relative_to(path)}"), files))
        return self.url(key)

    def make_public(self, *, listable: bool = True) -> None:
        rights = {"s3:GetObject": f"{self.name}/*"}
        rights |= {"s3:ListBucket": self.name} if listable else {}
        statements = [
            {"Effect": "Allow", "Principal": "*", "Action": right, "Resource": f"arn:aws:s3:::{on}"}
            for right, on in rights.items()
        ]
        policy = json.dumps({"Version": "2012-10-17", "Statement": statements})
        self.client.put_bucket_policy(Bucket=self.name, Policy=policy)


class Minio:
    """Skips the test if there is no MinIO."""

    def __init__(self, folder: Path) -> None:
        program = os.environ.get("STOKER_MINIO") or shutil.which("minio")
        if not program:
            pytest.skip("there is no MinIO: name it in STOKER_MINIO, or put it on PATH")
        self._sessions = pytest.importorskip("botocore.session")
        self._folder, self._numbers = folder, itertools.count()
        # Another test may take the port before MinIO does.
        if not any(self._start(program) for _ in range(3)):
            pytest.fail(f"MinIO did not start:\n{(folder / 'log').read_text()}")
        self._client = self.client("s3")

    def _start(self, program: str) -> bool:
        self.port = unused_port()
        self.url = f"http://127.0.0.1:{self.port}"
        variables = {
            "HOME": str(self._folder),
            "MINIO_ROOT_USER": KEY_ID,
            "MINIO_ROOT_PASSWORD": SECRET,
            "MINIO_SITE_REGION": REGION,
            "MINIO_UPDATE": "off",
            "MINIO_BROWSER": "off",
            # It would allow only a few requests at once where memory is short.
            "MINIO_API_REQUESTS_MAX": "1000",
        }
        command = [program, "server", "--quiet", "--address", f"127.0.0.1:{self.port}", "data"]
        with (self._folder / "log").open("w") as log:
            self._process = subprocess.Popen(
                command, cwd=self._folder, env=variables, stdout=log, stderr=log
            )
        deadline = time.monotonic() + 120
        while self._process.poll() is None and time.monotonic() < deadline:
            connection = http.client.HTTPConnection("127.0.0.1", self.port, timeout=30)
            with contextlib.closing(connection), contextlib.suppress(OSError):
                connection.request("GET", "/minio/health/cluster")
                if connection.getresponse().status == 200:
                    return True
            time.sleep(0.05)
        self.stop()
        return False

    def stop(self) -> None:
        self._process.kill()
        self._process.wait()
        shutil.rmtree(self._folder / "data", ignore_errors=True)

    def variables(self) -> dict[str, str]:
        return {
            "AWS_ENDPOINT_URL": self.url,
            "AWS_ACCESS_KEY_ID": KEY_ID,
            "AWS_SECRET_ACCESS_KEY": SECRET,
            "AWS_REGION": REGION,
        }

    def client(self, service: str) -> Any:
        with pytest.MonkeyPatch.context() as patch:
            isolate(patch, self._folder, {})
            return self._sessions.Session().create_client(
                service,
                REGION,
                endpoint_url=self.url,
                aws_access_key_id=KEY_ID,
                aws_secret_access_key=SECRET,
            )

    def make_bucket(self) -> Bucket:
        name = f"bucket-{next(self._numbers)}"
        self._client.create_bucket(Bucket=name)
        return Bucket(name, self._client)
