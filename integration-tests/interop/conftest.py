import pytest

from harness import servers
from harness import spark as sparks


@pytest.fixture(scope="session")
def minio(tmp_path_factory):
    server = servers.Minio(tmp_path_factory.mktemp("minio"))
    yield server
    server.stop()


@pytest.fixture(params=["disk", "minio"])
def store(request):
    """None for local disk, or the MinIO server."""
    return request.getfixturevalue("minio") if request.param == "minio" else None


@pytest.fixture(scope="session")
def warehouse(tmp_path_factory):
    return tmp_path_factory.mktemp("warehouse")


@pytest.fixture(scope="session")
def spark(warehouse):
    session = sparks.start(warehouse)
    sparks.tune_for_small_tables(session)
    yield session
    session.stop()
