"""The S3 contract, against a second server: `pytest tests/seaweedfs/contract.py`.

The default run does not collect this file, because it needs SeaweedFS's `weed` on PATH.
"""

import json
import secrets
import shutil
import subprocess
import time
from pathlib import Path

import boto3
import psutil
import pytest
from botocore.config import Config
from botocore.exceptions import BotoCoreError, ClientError

from intentlog.local.ports import HOST, free_port
from tests.stores.test_bucket_contract import *  # noqa: F403  So that new cases run here too.

_BUCKET = "intentlog"
_READY_SECONDS = 60
_PORTS = [
    f"{part}.port{kind}" for part in ("s3", "master", "volume", "filer") for kind in ("", ".grpc")
]


@pytest.fixture(scope="module")
def seaweedfs(tmp_path_factory):
    """The server's process, and the settings that lead to it."""
    weed = shutil.which("weed")
    if not weed:
        pytest.skip("SeaweedFS's `weed` is not on PATH")
    folder = tmp_path_factory.mktemp("seaweedfs")
    ports = _distinct_ports()
    env = {
        "INTENTLOG_S3_URL": f"s3://{_BUCKET}",
        "AWS_ENDPOINT_URL": f"http://{HOST}:{ports['s3.port']}",
        "AWS_ACCESS_KEY_ID": "intentlog",
        "AWS_SECRET_ACCESS_KEY": secrets.token_hex(20),
        "AWS_REGION": "us-east-1",
    }
    # With no identity, the server would take any secret.
    keys = {"accessKey": env["AWS_ACCESS_KEY_ID"], "secretKey": env["AWS_SECRET_ACCESS_KEY"]}
    identity = {"name": "intentlog", "credentials": [keys], "actions": ["Admin"]}
    (folder / "s3.json").write_text(json.dumps({"identities": [identity]}))
    command = [
        weed,
        "server",  # Never `mini`, which listens on all interfaces.
        "-s3",
        f"-ip={HOST}",
        f"-ip.bind={HOST}",
        "-master.telemetry=false",
        "-s3.port.iceberg=0",
        *(f"-{name}={port}" for name, port in ports.items()),
        f"-dir={folder}",
        "-s3.config=s3.json",
        # Each bucket takes several volumes, and each test makes a bucket.
        "-volume.max=500",
        "-master.volumeSizeLimitMB=8",
        # Or these would be left in the system's temporary folder.
        "-s3.localSocket=s3.sock",
        "-filer.localSocket=filer.sock",
    ]
    log = folder / "weed.log"
    with log.open("wb") as file:
        process = subprocess.Popen(
            command, cwd=folder, stdin=subprocess.DEVNULL, stdout=file, stderr=file
        )
    try:
        _wait_until_ready(process, env, log)
        yield process, env
    finally:
        process.kill()  # Its data is thrown away, and a clean stop takes many seconds.
        process.wait()
        for name, port in ports.items():  # No flag moves these sockets.
            if name.endswith(".grpc"):
                Path(f"/tmp/seaweedfs-{name.split('.')[0]}-grpc-{port}.sock").unlink(
                    missing_ok=True
                )


@pytest.fixture
def aws(seaweedfs):
    return seaweedfs[1]


def test_the_server_listens_on_loopback_alone(seaweedfs):
    sockets = psutil.Process(seaweedfs[0].pid).net_connections("inet")
    assert {socket.laddr.ip for socket in sockets} == {HOST}


def _distinct_ports():
    ports = set()
    while len(ports) < len(_PORTS):
        ports.add(free_port())
    return dict(zip(_PORTS, ports, strict=True))


def _wait_until_ready(process, env, log):
    client = boto3.client(
        "s3",
        endpoint_url=env["AWS_ENDPOINT_URL"],
        aws_access_key_id=env["AWS_ACCESS_KEY_ID"],
        aws_secret_access_key=env["AWS_SECRET_ACCESS_KEY"],
        region_name=env["AWS_REGION"],
        config=Config(retries={"total_max_attempts": 1}, read_timeout=30),
    )
    deadline = time.monotonic() + _READY_SECONDS
    while process.poll() is None and time.monotonic() < deadline:
        try:
            # For its first 15 s or so, the server makes one volume and then waits for volume
            # servers to join. Only a write to a second bucket shows that it has stopped waiting.
            for name in (_BUCKET, "second"):
                if name not in [found["Name"] for found in client.list_buckets()["Buckets"]]:
                    client.create_bucket(Bucket=name)
                client.put_object(Bucket=name, Key="ready", Body=b"x")
            return
        except (BotoCoreError, ClientError):
            time.sleep(0.2)
    pytest.fail(f"SeaweedFS did not start:\n{log.read_text(errors='replace')[-2000:]}")
