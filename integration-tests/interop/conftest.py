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


@pytest.fixture
def settings(spark):
    """Changes Spark's settings for one test."""
    changed = {}

    def change(values):
        for key, value in values.items():
            changed.setdefault(key, spark.conf.get(key, None))
            spark.conf.set(key, value)

    yield change
    for key, value in changed.items():
        spark.conf.unset(key) if value is None else spark.conf.set(key, value)
