"""Iceberg's own REST test server, with its tables on MinIO. A proxy supplies the faults."""

import json
import time
import uuid

import pytest
from pyiceberg.catalog.rest import RestCatalog
from pyiceberg.table.update import SetLocationUpdate

from harness import data, servers
from harness.cli import Lakeskip
from harness.proxy import Proxy

TOKEN = f"--catalog-option=token={servers.REST_TOKEN}"


@pytest.fixture(scope="module")
def server(minio, tmp_path_factory):
    started = servers.rest_catalog(tmp_path_factory.mktemp("rest"), minio)
    yield started
    started.stop()


@pytest.fixture
def theirs(server, minio):
    return RestCatalog("rest", uri=server.address, token=servers.REST_TOKEN, **minio.iceberg_properties)


@pytest.fixture
def name():
    return f"db.t{uuid.uuid4().hex}"


def ids(catalog, name):
    return sorted(catalog.load_table(name).scan().to_arrow()["id"].to_pylist())


def is_commit(method, path, name):
    return method == "POST" and path.endswith(name.split(".")[-1])


@pytest.mark.parametrize("login", [TOKEN, "--catalog-option=credential=lakeskip:hush-hush"])
def test_the_whole_job_with_vended_keys(login, server, theirs, name):
    ours, name = Lakeskip("--catalog", server.address, login), f"nested.{name}"
    ours.write(name, data.events(0, 900), "--partition-by=part", "--property=iceberg.dataSkippingStatsColumns=id")
    theirs.load_table(name).append(data.events(900, 90))
    ours("sql", f"ALTER TABLE {name} SET TBLPROPERTIES (iceberg.dataSkippingStatsColumns = 'key')")
    assert ours("analyze", name)["files_updated"] == 6
    assert ours("optimize", name, "--zorder-by=key", "--max-rows-per-file=110")["files_added"] == 9
    table = theirs.load_table(name)
    assert ids(theirs, name) == ours.ids(name) == list(range(990))
    assert len(list(table.scan("key < 100").plan_files())) == 3
    assert "write.metadata.metrics.column.id" not in table.properties and "hush" not in table.metadata.model_dump_json()


def test_a_wrong_login_is_named_and_not_shown(server, name):
    for login in ["--catalog-option=token=wrong-hush", "--catalog-option=credential=stranger:wrong-hush"]:
        message = Lakeskip("--catalog", server.address, login).refusal("scan", name)
        assert "401" in message and "token or credential" in message and "hush" not in message
    assert "there is no table" in Lakeskip("--catalog", server.address, TOKEN).refusal("scan", name)


def test_an_expired_token_is_renewed(server, name):
    def expire_at_the_commit(method, path, forward):
        has_expired = is_commit(method, path, name) and not expired
        expired.extend([path] if has_expired else [])
        return (419, [], b"") if has_expired else forward()

    expired = []
    with Proxy(server.port, expire_at_the_commit) as proxy:
        Lakeskip("--catalog", proxy.address, "--catalog-option=credential=lakeskip:x").write(name, data.events(0, 5))
    assert sum(path.endswith("/tokens") for _, path in proxy.requests) == 2


def test_an_outage_of_some_seconds_is_outlasted(server, theirs, name):
    statuses = [503, 429, 500, 502, 504]

    def fail_at_first(_method, _path, forward):
        return (statuses.pop(), [], b"") if statuses else forward()

    with Proxy(server.port, fail_at_first) as proxy:
        Lakeskip("--catalog", proxy.address, TOKEN).write(name, data.events(0, 5))
    assert ids(theirs, name) == list(range(5))


@pytest.mark.parametrize("command", ["write", "optimize"])
@pytest.mark.parametrize("fault", ["rival", "500 before", "500 after", "hang up after", "409 after", "504 and rival"])
def test_a_commit_lands_exactly_once(command, fault, server, theirs, name):
    Lakeskip("--catalog", server.address, TOKEN).write(name, data.events(0, 20), "--max-rows-per-file=10")
    commits = []

    def meddle(method, path, forward):
        commits.extend([path] if is_commit(method, path, name) else [])
        if not is_commit(method, path, name) or len(commits) > 1:
            return forward()
        if "rival" in fault:
            theirs.load_table(name).delete("id = 3")
        reply = forward() if fault == "rival" or "after" in fault else None
        return (int(fault[:3]), [], b"") if fault[0].isdigit() else reply if fault == "rival" else None

    with Proxy(server.port, meddle) as proxy:
        ours = Lakeskip("--catalog", proxy.address, TOKEN)
        report = ours.write(name, data.events(20, 10)) if command == "write" else ours("optimize", name)
    expected = set(range(30 if command == "write" else 20)) - ({3} if "rival" in fault else set())
    assert report["committed"] and ids(theirs, name) == sorted(expected)
    assert len(commits) == (1 if "after" in fault else 2)


def test_an_unknown_outcome_keeps_the_files(server, theirs, name):
    Lakeskip("--catalog", server.address, TOKEN).write(name, data.events(0, 10))
    delayed = []

    def hold_commits_back(method, path, forward):
        if not is_commit(method, path, name):
            return forward()
        delayed.append(forward)
        return 504, [], b""

    with Proxy(server.port, hold_commits_back) as proxy, pytest.raises(AssertionError, match="may or may not"):
        Lakeskip("--catalog", proxy.address, TOKEN).write(name, data.events(10, 10))
    assert [forward()[0] for forward in delayed] == [200, 409, 409]
    assert ids(theirs, name) == list(range(20))


def test_a_refusal_that_cannot_be_checked_keeps_the_files(server, theirs, name):
    Lakeskip("--catalog", server.address, TOKEN).write(name, data.events(0, 10))
    commits = []

    def refuse_from_the_commit_on(method, path, forward):
        if is_commit(method, path, name):
            commits.append(forward())
        return (403, [], b"") if commits else forward()

    with Proxy(server.port, refuse_from_the_commit_on) as proxy, pytest.raises(AssertionError, match="may or may not"):
        Lakeskip("--catalog", proxy.address, TOKEN).write(name, data.events(10, 10))
    assert ids(theirs, name) == list(range(20))


def test_a_redirected_commit_is_not_taken_for_done(server, theirs, name):
    Lakeskip("--catalog", server.address, TOKEN).write(name, data.events(0, 10))

    def redirect(method, path, forward):
        return (302, [("Location", path)], b"") if is_commit(method, path, name) else forward()

    with Proxy(server.port, redirect) as proxy, pytest.raises(AssertionError, match="redirects"):
        Lakeskip("--catalog", proxy.address, TOKEN).write(name, data.events(10, 10))


def test_a_table_that_moves_during_a_write_gets_no_missing_files(server, minio, theirs, name):
    Lakeskip("--catalog", server.address, TOKEN).write(name, data.events(0, 10))
    loads = []

    def move_before_the_last_load(_method, path, forward):
        loads.extend([path] if path.endswith(name.split(".")[-1]) else [])
        if len(loads) == 3:
            theirs.commit_table(theirs.load_table(name), (), (SetLocationUpdate(location=minio.new_location()),))
        return forward()

    with (
        Proxy(server.port, move_before_the_last_load) as proxy,
        pytest.raises(AssertionError, match="location changed"),
    ):
        Lakeskip("--catalog", proxy.address, TOKEN).write(name, data.events(10, 10))
    assert ids(theirs, name) == list(range(10))


def test_a_throttled_commit_waits_as_long_as_it_is_told(server, minio, theirs, name):
    Lakeskip("--catalog", server.address, TOKEN).write(name, data.events(0, 10))
    commits, pauses = [], ["3600", "2"]

    def throttle(method, path, forward):
        commits.extend([time.monotonic()] if is_commit(method, path, name) else [])
        return (429, [("Retry-After", pauses.pop(0))], b"") if is_commit(method, path, name) and pauses else forward()

    stored = minio.names(theirs.load_table(name).location())
    with Proxy(server.port, throttle) as proxy:
        with pytest.raises(AssertionError, match="pause of 3600 seconds"):
            Lakeskip("--catalog", proxy.address, TOKEN).write(name, data.events(10, 10))
        assert minio.names(theirs.load_table(name).location()) == stored
        Lakeskip("--catalog", proxy.address, TOKEN).write(name, data.events(10, 10))
    assert len(commits) == 3 and commits[2] - commits[1] >= 2
    assert ids(theirs, name) == list(range(20))


def test_a_failure_of_the_token_server_is_outlasted(server, theirs, name):
    failures = [None, (503, [], b""), (429, [], b"")]

    def fail_at_first(_method, path, forward):
        return failures.pop() if path.endswith("/tokens") and failures else forward()

    with Proxy(server.port, fail_at_first) as proxy:
        Lakeskip("--catalog", proxy.address, "--catalog-option=credential=lakeskip:x").write(name, data.events(0, 5))
    assert not failures and ids(theirs, name) == list(range(5))


def vending(name, config):
    """Adds to the settings that come with a table."""

    def meddle(method, path, forward):
        status, _, body = reply = forward()
        if method != "GET" or not path.endswith(name.split(".")[-1]):
            return reply
        result = json.loads(body)
        return status, [], json.dumps(result | {"config": result["config"] | config}).encode()

    return meddle


def test_the_settings_of_a_table_are_applied_or_refused(server, minio, theirs, name):
    Lakeskip("--catalog", server.address, TOKEN).write(name, data.events(0, 10), "--max-rows-per-file=5")
    # This MinIO has no key service, so a request for encryption can be seen but not carried out.
    with Proxy(minio.port, lambda method, _path, forward: (400, [], b"") if method == "PUT" else forward()) as store:
        kms = {"s3.sse.type": "kms", "s3.sse.key": "the-key", "s3.endpoint": store.address}
        for config, words in [
            ({"scan-planning-mode": "server"}, "scan-planning-mode"),
            ({"s3.sse.type": "rot13"}, "s3.sse.type"),
            ({"token": "hush-only-for-this-table"}, "401"),
            (kms, "cannot write"),
        ]:
            with Proxy(server.port, vending(name, config)) as proxy:
                message = Lakeskip("--catalog", proxy.address, TOKEN).refusal("optimize", name)
            assert words in message and "hush" not in message
        puts = [headers for (method, _), headers in zip(store.requests, store.headers, strict=True) if method == "PUT"]
    assert puts and all(put["x-amz-server-side-encryption-aws-kms-key-id"] == "the-key" for put in puts)

    with Proxy(server.port, vending(name, {"token": "client-credentials-token:sub=lakeskip"})) as proxy:
        assert Lakeskip("--catalog", proxy.address, TOKEN)("optimize", name)["committed"]
    assert ids(theirs, name) == list(range(10))


def test_keys_and_endpoint_each_come_whole_from_one_source(server, minio, name, monkeypatch):
    with Proxy(minio.port) as elsewhere:
        monkeypatch.setenv("AWS_ENDPOINT_URL_S3", elsewhere.address)
        for variable in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN"):
            monkeypatch.setenv(variable, "another-login")
        assert Lakeskip(*minio.flags).write(minio.new_location(), data.events(0, 5))["committed"]
        assert Lakeskip("--catalog", server.address, TOKEN).write(name, data.events(0, 5))["committed"]
    assert not elsewhere.requests
