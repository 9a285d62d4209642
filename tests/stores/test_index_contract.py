"""One contract for every index adapter, then what is particular to each."""

import asyncio
import json
import shutil
import signal
import socket
import struct
import subprocess
import sys
import threading
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, closing, contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from uuid import UUID, uuid4

import pytest
from qdrant_client import AsyncQdrantClient

from intentlog.protocol.errors import BadSetup, Unavailable
from intentlog.stores.embedders import Sparse, Vector
from intentlog.stores.index import (
    SERVER_VERSION_MIN,
    Index,
    IndexInUse,
    Place,
    Point,
    layout,
    open_index,
)
from intentlog.stores.index.embedded import EmbeddedIndex
from intentlog.stores.index.folder import Folder
from intentlog.stores.index.server import ServerIndex, build_client

pytestmark = [
    pytest.mark.filterwarnings("ignore:Payload indexes have no effect"),
    pytest.mark.filterwarnings("ignore:Api key is used with an insecure connection"),
]

EPISODE = UUID(int=1)
EAST, NORTH_EAST, NORTH = [1.0, 0.0], [1.0, 1.0], [0.0, 1.0]


def point(vector: Vector = EAST, *, workspace_id: int = 1, episode_id: UUID = EPISODE) -> Point:
    point_id = uuid4()
    sequence_index = point_id.int % 2**48  # Tells one point's place from another's.
    place = Place(workspace_id, episode_id, sequence_index, 2, "plánner", "NOTE", 1_700_000_000_123)
    return Point(point_id, vector, place)


async def places(index: Index, name: str, query: Vector, **where) -> list[Place]:
    matches = await index.search(name, query, **{"workspace_id": 1, "limit": 10} | where)
    return [match.place for match in matches]


@asynccontextmanager
async def closing_index(index: Index) -> AsyncIterator[Index]:
    try:
        yield index
    finally:
        await index.close()


@pytest.fixture
def name() -> str:
    return f"test_{uuid4().hex}"


@pytest.fixture(params=["embedded", "local_mode", "server"])
def where(request: pytest.FixtureRequest, tmp_path: Path) -> dict | None:
    if request.param == "server":
        url = request.getfixturevalue("servers").qdrant_url
        if url is None:
            pytest.skip("no Qdrant server: it needs Docker")
        return {"url": url}
    return {"path": tmp_path} if request.param == "embedded" else None


@pytest.fixture
async def index(where: dict | None, name: str) -> AsyncIterator[Index]:
    opened = await open_index(**where) if where else ServerIndex(AsyncQdrantClient(":memory:"))
    async with closing_index(opened):
        yield opened
        await opened.drop(name)


# The contract.


async def test_a_server_says_its_version(index):
    assert (await index.version() or SERVER_VERSION_MIN) >= SERVER_VERSION_MIN


async def test_search_returns_the_nearest_places_best_first(index: Index, name: str):
    await index.create(name, 2)
    far, near, exact = point(NORTH), point(NORTH_EAST), point(EAST)
    await index.upsert(name, [far, near, exact])

    matches = await index.search(name, [3.0, 0.0], workspace_id=1, limit=2)

    assert [match.place for match in matches] == [exact.place, near.place]
    assert [match.score for match in matches] == pytest.approx([1, 0.5**0.5], abs=1e-3)


async def test_sparse_search_favours_rare_terms(index: Index, name: str):
    await index.create(name, None)
    common = [point(Sparse([7], [1.1])) for _ in range(4)]
    rare, wordless = point(Sparse([2**32 - 1], [1.0])), point(Sparse([], []))
    await index.upsert(name, [*common, rare, wordless, point(Sparse([9], [1.0]))])

    found = await places(index, name, Sparse([2**32 - 1, 7], [1.0, 1.0]))

    assert found[0] == rare.place
    assert set(found[1:]) == {each.place for each in common}
    assert await places(index, name, Sparse([], [])) == []
    assert await index.present(name, [wordless.id]) == {wordless.id}


@pytest.mark.parametrize(("dimensions", "vector"), [(2, EAST), (None, Sparse([1], [1.0]))])
async def test_search_stays_in_its_workspace_and_episode(index: Index, name, dimensions, vector):
    await index.create(name, dimensions)
    here, nearby = point(vector), point(vector, episode_id=uuid4())
    foreign = point(vector, workspace_id=2)
    await index.upsert(name, [here, nearby, foreign])
    await index.write_mark(name, 1)

    assert set(await places(index, name, vector)) == {here.place, nearby.place}
    assert await places(index, name, vector, episode_id=EPISODE) == [here.place]
    assert await places(index, name, vector, workspace_id=2) == [foreign.place]
    assert await places(index, name, vector, workspace_id=0, episode_id=EPISODE) == []


async def test_a_score_reveals_nothing_of_another_workspace(index: Index, name: str):
    await index.create(name, None)
    word = Sparse([1], [1.0])
    await index.upsert(name, [point(word), point(Sparse([2], [1.0]))])
    (before,) = await index.search(name, word, workspace_id=1, limit=10)

    await index.upsert(name, [point(word, workspace_id=2) for _ in range(5)])

    assert await index.search(name, word, workspace_id=1, limit=10) == [before]


async def test_writes_are_repeatable(index: Index, name: str):
    await asyncio.gather(*(index.create(name, 2) for _ in range(3)))
    kept, gone = point(), point()
    replacement = point(NORTH)._replace(id=kept.id)
    for _ in range(2):
        await index.upsert(name, [kept, gone])
        await index.upsert(name, [replacement])
        await index.upsert(name, [])
        await index.delete(name, [gone.id, uuid4()])
        await index.delete(name, [])
        await index.create(name, 2)

    assert await places(index, name, EAST) == [replacement.place]
    assert await index.present(name, [kept.id, gone.id]) == {kept.id}
    assert await index.present(name, []) == set()


@pytest.mark.parametrize(("first", "second"), [(2, 3), (2, None), (None, 2)])
async def test_create_refuses_another_shape(index: Index, name: str, first, second):
    await index.create(name, first)
    with pytest.raises(BadSetup, match="INTENTLOG_EMBEDDER"):
        await index.create(name, second)


async def test_scroll_lists_every_point_once_in_id_order(index: Index, name: str):
    await index.create(name, 2)
    points = [point() for _ in range(layout.SLICE_POINTS_MAX + 20)]
    points += [point()._replace(id=UUID(int=extreme)) for extreme in (0, 2**128 - 1)]
    ids = [each.id for each in points]
    await index.upsert(name, points)
    await index.write_mark(name, 5)

    listed: list[tuple[UUID, Place]] = []
    while page := await index.scroll(name, after=listed[-1][0] if listed else None, limit=100):
        assert len(page) <= 100
        listed += page

    assert listed == sorted((each.id, each.place) for each in points)
    assert await index.present(name, ids) == set(ids)
    await index.delete(name, ids)
    assert await index.scroll(name, after=None, limit=1) == []
    assert await index.read_mark(name) == 5


async def test_the_mark_lives_and_dies_with_the_collection(index: Index, name: str):
    assert await index.read_mark(name) is None
    await index.create(name, 2)
    assert await index.read_mark(name) == 0
    for mark in (2**63 - 1, 3):
        await index.write_mark(name, mark)
        assert await index.read_mark(name) == mark
    await index.drop(name)
    await index.drop(name)
    assert await index.read_mark(name) is None
    await index.create(name, None)
    assert await index.read_mark(name) == 0


async def test_only_create_makes_a_collection(index: Index, name: str):
    for call in (
        lambda: index.upsert(name, [point()]),
        lambda: index.delete(name, [uuid4()]),
        lambda: index.search(name, EAST, workspace_id=1, limit=1),
        lambda: index.scroll(name, after=None, limit=1),
        lambda: index.present(name, [uuid4()]),
        lambda: index.write_mark(name, 1),
    ):
        with pytest.raises(Unavailable, match=r"^Qdrant"):
            await call()
    assert await index.read_mark(name) is None


async def test_a_refused_write_leaves_the_collection_usable(index: Index, name: str):
    await index.create(name, 2)
    good = point()
    await index.upsert(name, [good])
    with pytest.raises(Unavailable, match=r"^Qdrant"):
        await index.upsert(name, [point([1.0, 2.0, 3.0])])
    assert await places(index, name, EAST) == [good.place]


async def test_a_collection_name_cannot_be_a_path(index: Index):
    with pytest.raises(ValueError, match="not a collection name"):
        await index.drop("a/b")


@pytest.mark.parametrize("settings", [{}, {"url": "http://127.0.0.1:1", "path": Path("unused")}])
async def test_open_needs_exactly_one_location(settings: dict):
    with pytest.raises(BadSetup, match="exactly one"):
        await open_index(**settings)


def test_importing_the_roles_loads_no_driver():
    script = "import sys, intentlog.stores.index, intentlog.stores.embedders; print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert not {"qdrant_client", "qdrant_edge", "fastembed", "numpy"} & set(modules)


# The server adapter, against a scripted server.


class ScriptedQdrant(ThreadingHTTPServer):
    """Answers each "METHOD path" from `replies`, and keeps each request's body."""

    def __init__(self) -> None:
        super().__init__(("127.0.0.1", 0), ScriptedHandler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.replies: dict[str, tuple[int, object]] = {}
        self.requests: list[tuple[str, bytes]] = []

    def bodies(self, route: str) -> list[bytes]:
        return [body for seen, body in self.requests if seen == route]


class ScriptedHandler(BaseHTTPRequestHandler):
    server: ScriptedQdrant

    def answer(self) -> None:
        route = f"{self.command} {self.path.partition('?')[0]}"
        self.server.requests.append(
            (route, self.rfile.read(int(self.headers.get("Content-Length", 0))))
        )
        status, result = self.server.replies.get(route, (404, None))
        body = json.dumps({"result": result, "status": "ok", "time": 0}).encode()
        self.send_response(status)
        self.send_header("Content-Length", str(len(body)))
        self.send_header("Retry-After", "1")
        self.end_headers()
        self.wfile.write(body)

    do_GET = do_PUT = do_POST = answer

    def log_message(self, *_: object) -> None:
        pass


@pytest.fixture
def qdrant() -> Iterator[ScriptedQdrant]:
    with ScriptedQdrant() as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture
async def remote(qdrant: ScriptedQdrant) -> AsyncIterator[Index]:
    async with closing_index(await open_index(url=qdrant.url)) as index:
        yield index


COMPLETED = (200, {"operation_id": 1, "status": "completed"})


@pytest.mark.parametrize(
    ("reply", "reason"),
    [
        ((200, {"operation_id": 1, "status": "acknowledged"}), "acknowledged"),
        ((200, {"operation_id": 1, "status": "wait_timeout"}), "wait_timeout"),
        ((200, "not a result"), "ValidationError"),
        ((429, None), "rate limit"),
        ((403, None), "API key"),
        ((503, None), "HTTP 503"),
    ],
)
async def test_only_a_completed_write_counts(qdrant: ScriptedQdrant, remote: Index, reply, reason):
    qdrant.replies["PUT /collections/c/points"] = reply
    qdrant.replies["POST /collections/c/points/delete"] = reply
    for write in (
        lambda: remote.upsert("c", [point()]),
        lambda: remote.delete("c", [uuid4()]),
        lambda: remote.write_mark("c", 1),
    ):
        with pytest.raises(Unavailable, match=f"^Qdrant.*{reason}"):
            await write()
    assert len(qdrant.requests) == 3  # No version check and no hidden retry.


async def test_the_loser_of_a_create_race_indexes_every_filtered_key(qdrant, remote: Index):
    winner = AsyncQdrantClient(":memory:")
    await ServerIndex(winner).create("c", 2)
    without_indexes = (await winner.get_collection("c")).model_dump(mode="json")
    qdrant.replies = {
        "GET /collections/c/exists": (200, {"exists": False}),
        "PUT /collections/c": (409, None),
        "GET /collections/c": (200, without_indexes),
        "PUT /collections/c/index": COMPLETED,
        "POST /collections/c/points/query": (200, {"points": []}),
    }

    await remote.create("c", 2)
    await remote.search("c", EAST, workspace_id=1, episode_id=EPISODE, limit=1)

    indexes = map(json.loads, qdrant.bodies("PUT /collections/c/index"))
    (query,) = map(json.loads, qdrant.bodies("POST /collections/c/points/query"))
    indexed = {each["field_name"]: each["field_schema"] for each in indexes}
    assert indexed == layout.PAYLOAD_INDEXES
    assert {condition["key"] for condition in query["filter"]["must"]} == set(indexed)


async def test_a_large_upsert_is_split_by_size(qdrant: ScriptedQdrant, remote: Index):
    qdrant.replies["PUT /collections/c/points"] = COMPLETED
    points = [point([-1.2345678901234567e-100] * 4096) for _ in range(50)]

    await remote.upsert("c", points)

    bodies = qdrant.bodies("PUT /collections/c/points")
    assert max(map(len, bodies)) <= layout.SLICE_BYTES_MAX < sum(map(len, bodies))
    sent = [UUID(each["id"]) for body in bodies for each in json.loads(body)["points"]]
    assert sent == [each.id for each in points]


async def test_a_404_from_something_else_is_not_taken_for_a_wipe(remote: Index):
    with pytest.raises(Unavailable, match="HTTP 404"):
        await remote.read_mark("c")


async def test_a_server_that_is_down_is_unavailable_and_no_secret_is_shown():
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        url = f"http://user:secret-password@127.0.0.1:{closed.getsockname()[1]}"
        async with closing_index(await open_index(url=url, api_key="secret-key")) as index:
            with pytest.raises(Unavailable, match=r"^Qdrant.*INTENTLOG_QDRANT_URL") as caught:
                await index.read_mark("c")
    assert "secret" not in str(caught.value)
    assert caught.value.__cause__ is not None


async def test_a_silent_server_meets_the_deadline():
    with socket.create_server(("127.0.0.1", 0)) as silent:
        client = build_client(f"http://127.0.0.1:{silent.getsockname()[1]}", None)
        async with closing_index(ServerIndex(client, deadline_seconds=0.1)) as index:
            with pytest.raises(Unavailable, match="in time"):
                await index.upsert("c", [point()])


@pytest.mark.parametrize(
    ("url", "api_key"),
    [
        ("ftp://user:secret@127.0.0.1", None),
        ("http://user:secret@127.0.0.1:port", None),
        ("http://127.0.0.1:1", "secret\n"),
    ],
)
async def test_a_malformed_setting_is_refused_without_quoting_it(url: str, api_key: str | None):
    with pytest.raises(BadSetup) as caught:
        await open_index(url=url, api_key=api_key)
    assert "secret" not in str(caught.value)


# The embedded engine.


@pytest.fixture
async def embedded(tmp_path: Path) -> AsyncIterator[Index]:
    async with closing_index(await open_index(path=tmp_path / "index")) as index:
        await index.create("c", 2)
        yield index


async def test_the_folder_has_one_owner_at_a_time(embedded: Index, tmp_path: Path):
    with pytest.raises(IndexInUse, match=r"process that owns it.*INTENTLOG_QDRANT_URL"):
        await open_index(path=tmp_path / "index")
    await embedded.write_mark("c", 7)
    await embedded.close()

    with pytest.raises(Unavailable, match="closed"):
        await embedded.read_mark("c")
    async with closing_index(await open_index(path=tmp_path / "index")) as successor:
        assert await successor.read_mark("c") == 7


def test_the_embedded_engine_indexes_every_filtered_key(tmp_path: Path):
    with closing(Folder(tmp_path)) as folder:
        folder.create("c", 2)
        with folder.shard("c") as shard:
            assert set(shard.info().payload_schema) == set(layout.search_filter(1, EPISODE))


async def test_a_deleted_dense_vector_leaves_the_disk(embedded: Index, tmp_path: Path):
    def on_disk() -> bool:
        files = filter(Path.is_file, tmp_path.rglob("*"))
        return any(struct.pack("ff", 0.6, 0.8) in file.read_bytes() for file in files)

    erased = point([0.6, 0.8])
    for _ in range(2):  # A retry must not leave a second copy behind.
        await embedded.upsert("c", [erased])
    assert on_disk()
    await embedded.delete("c", [erased.id])
    assert not on_disk()


@pytest.mark.parametrize("wiped", ["index/c.shard", "index"])
async def test_a_wipe_under_the_owner_reads_as_missing(embedded: Index, tmp_path: Path, wiped):
    before, after = point(), point()
    await embedded.upsert("c", [before])
    shutil.rmtree(tmp_path / wiped)

    with pytest.raises(Unavailable, match="no collection"):
        await embedded.upsert("c", [after])
    assert await embedded.read_mark("c") is None
    with pytest.raises(IndexInUse):
        await open_index(path=tmp_path / "index")

    await embedded.create("c", 2)
    await embedded.upsert("c", [after])
    await embedded.close()
    async with closing_index(await open_index(path=tmp_path / "index")) as reopened:
        assert await places(reopened, "c", EAST) == [after.place]


async def test_a_restore_under_the_owner_brings_back_the_old_mark(embedded: Index, tmp_path: Path):
    shard, backup = tmp_path / "index/c.shard", tmp_path / "backup"
    old = point()
    await embedded.upsert("c", [old])
    await embedded.write_mark("c", 1)
    subprocess.run(["cp", "-R", shard, backup], check=True)  # Unlike shutil, it keeps files sparse.
    await embedded.upsert("c", [point()])
    await embedded.write_mark("c", 2)

    shutil.rmtree(shard)
    backup.rename(shard)

    assert await embedded.read_mark("c") == 1
    assert await places(embedded, "c", EAST) == [old.place]


async def test_close_keeps_the_lock_until_a_timed_out_call_has_ended(tmp_path: Path):
    disk_recovers, closed = threading.Event(), threading.Event()

    class StalledFolder(Folder):
        def create(self, collection: str, dimensions: int | None) -> None:
            self.own()
            disk_recovers.wait()
            super().create(collection, dimensions)

        def close(self) -> None:
            super().close()
            if disk_recovers.is_set():
                closed.set()

    index = EmbeddedIndex(StalledFolder(tmp_path), deadline_seconds=0.3)
    with pytest.raises(Unavailable, match="in time"):
        await index.create("c", 2)
    await index.close()
    with pytest.raises(IndexInUse):
        await open_index(path=tmp_path)

    disk_recovers.set()
    assert await asyncio.to_thread(closed.wait, 30)
    async with closing_index(await open_index(path=tmp_path)) as successor:
        assert await successor.read_mark("c") == 0


def test_a_hung_call_does_not_keep_the_process_alive():
    script = """
import asyncio, threading
from intentlog.stores.index.thread import SerialThread

async def main():
    await asyncio.wait([SerialThread("hung").submit(threading.Event().wait)], timeout=0.05)

asyncio.run(main())
"""
    assert subprocess.run([sys.executable, "-c", script], timeout=30).returncode == 0


WRITE_FOR_EVER = """
import asyncio, itertools, pathlib, sys, uuid
from intentlog.stores.embedders import Sparse
from intentlog.stores.index import Place, Point, open_index

async def main():
    index = await open_index(path=pathlib.Path(sys.argv[1]))
    dense = sys.argv[2] == "dense"
    await index.create("c", 2 if dense else None)
    for step in itertools.count(await index.read_mark("c") + 1):
        # Each step writes the previous step's points again, as a retry would.
        await index.upsert("c", [
            Point(
                uuid.UUID(int=n),
                [1.0, 0.0] if dense else Sparse([1], [1.0]),
                Place(1, uuid.UUID(int=1), n, 0, "agent", "NOTE", 0),
            )
            for n in range(max(step - 2, 0) * 50, step * 50)
        ])
        await index.write_mark("c", step)
        print(step, flush=True)

asyncio.run(main())
"""


@contextmanager
def killed_on_leaving(script: str, *arguments: object) -> Iterator[subprocess.Popen[bytes]]:
    command = [sys.executable, "-c", script, *map(str, arguments)]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as child:
        try:
            yield child
        finally:
            child.kill()


@pytest.mark.parametrize(("kind", "query"), [("dense", EAST), ("sparse", Sparse([1], [1.0]))])
async def test_confirmed_writes_survive_kill_9(tmp_path: Path, kind: str, query: Vector):
    for delay_seconds in (0, 0.007, 0.023):
        with killed_on_leaving(WRITE_FOR_EVER, tmp_path, kind) as child:
            confirmed = int(child.stdout.readline())
            with pytest.raises(IndexInUse):
                await open_index(path=tmp_path)
            await asyncio.sleep(delay_seconds)
            child.kill()
            confirmed = max([confirmed, *map(int, child.stdout)])

        async with closing_index(await open_index(path=tmp_path)) as index:
            mark = await index.read_mark("c")
            found = await places(index, "c", query, episode_id=EPISODE, limit=100_000)
        assert mark >= confirmed
        assert {place.sequence_index for place in found} >= set(range(mark * 50))


DIE_IN_CREATE = """
import asyncio, os, pathlib, signal, sys
from intentlog.stores.index import open_index

def die_at(event, arguments):
    if event == sys.argv[2] and str(arguments[0]).endswith(".draft"):
        os.kill(os.getpid(), signal.SIGKILL)

async def main():
    index = await open_index(path=pathlib.Path(sys.argv[1]))
    sys.addaudithook(die_at)
    await index.create("c", 3)

asyncio.run(main())
"""


@pytest.mark.parametrize("event", ["open", "os.rename"])
async def test_a_create_cut_short_by_kill_9_never_happened(tmp_path: Path, event: str):
    with killed_on_leaving(DIE_IN_CREATE, tmp_path, event) as child:
        assert child.wait() == -signal.SIGKILL
    assert any((tmp_path / "c.shard").iterdir())

    async with closing_index(await open_index(path=tmp_path)) as index:
        assert await index.read_mark("c") is None
        await index.create("c", 2)
        await index.upsert("c", [written := point()])
        assert await places(index, "c", EAST) == [written.place]
