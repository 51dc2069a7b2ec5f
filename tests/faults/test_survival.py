"""One fault at a time, each with the exact outcome that it must have."""

import signal

import pytest

import moorage
from moorage_server.providers.base import MachineSpec
from tests.support.machines import list_machines, stop_machines, with_provider
from tests.support.tcp_proxy import TcpProxy
from tests.support.waiting import wait_until

only_cloud = pytest.mark.parametrize("backend", ["cloud"], indirect=True)
QUICK_TAKEOVER = {"claim_seconds": 2}


def test_a_command_survives_the_server_being_killed(start_server):
    server = start_server(**QUICK_TAKEOVER)
    with server.client() as client:
        ws = client.workspace("survivor")
        box = ws.sandbox()
        line = "echo once >> runs; echo up; sleep 1; seq 2000000; echo late > f; exit 9"
        box.start(line, exec_id="job").poll(wait=60)
        server.kill()
        server.start()
        result = box.run(line, exec_id="job")
        assert result.stdout == b"up\n" + b"".join(b"%d\n" % n for n in range(1, 2_000_001))
        assert (result.exit_code, ws.read("runs"), ws.read("f")) == (9, b"once\n", b"late\n")
        assert not box.run("true").machine_replaced


def test_after_a_kill_an_unrenewed_lease_ends_and_a_renewed_one_holds(start_server, backend):
    server = start_server(**QUICK_TAKEOVER, commit_interval_seconds=3600)
    with server.client() as client:
        ws = client.workspace("leak")
        abandoned, renewed = ws.sandbox(ttl=5), ws.sandbox(ttl=5)
        renewed.lease.renew(600)
        abandoned.run("(sleep .2; echo background > g) & echo kept > f")
    server.kill()
    server.start()
    with server.client() as client:
        wait_until(lambda: [lease.id for lease in client.leases()] == [renewed.lease.id], "the expiry")
        ws = client.workspace("leak")
        assert (ws.read("f"), ws.read("g")) == (b"kept\n", b"background\n")
        assert (len(list_machines(backend)), client.budget().held.memory_mb) == (1, 1024)


def test_a_dead_machine_ends_its_exec_and_is_replaced(start_server, backend):
    with start_server().client() as client, client.workspace("mortal").sandbox() as box:
        box.run("echo before > f")
        doomed = box.start("echo up; sleep 600", exec_id="doomed")
        doomed.poll(wait=60)
        stop_machines(backend)
        for attempt in (doomed.wait, lambda: box.run("echo up; sleep 600", exec_id="doomed")):
            with pytest.raises(moorage.ExecError) as lost:
                attempt()
            result = lost.value.result
            assert (result.end, result.commit_state, result.exit_code) == ("sandbox_dead", "lost", None)
        after = box.run("cat f")
        assert (after.stdout, after.machine_replaced, box.run("true").machine_replaced) == (
            b"before\n",
            True,
            False,
        )


@only_cloud  # a frozen process can hold SQLite's lock for good
def test_any_replica_answers_and_a_frozen_one_is_fenced(start_server):
    first, second = start_server(**QUICK_TAKEOVER), start_server(**QUICK_TAKEOVER)
    with first.client() as one, second.client() as two:
        box = one.workspace("shared").sandbox()
        same_box, ws = two.sandbox(box.id), two.workspace("shared")
        ws.write("f", b"through two\n")
        assert box.run("cat f").stdout == same_box.run("cat f").stdout == b"through two\n"
        started = box.start("cat >> f; echo finished", stdin_open=True, exec_id="job")
        same_box.exec("job").write(b"input\n")

        first.process.send_signal(signal.SIGSTOP)
        same_box.exec("job").close_stdin()
        assert same_box.exec("job").wait().stdout == b"finished\n"
        assert ws.read("f") == b"through two\ninput\n"
        ws.write("f", b"newer\n")
        first.process.send_signal(signal.SIGCONT)
        assert started.wait().stdout == b"finished\n"
        after = box.run("cat f")
        assert (after.stdout, after.machine_replaced, after.conflicts) == (b"newer\n", False, [])

        draining = box.start("read _; echo drained", stdin_open=True)
        second.stop()
        draining.write(b"\n")
        assert (second.process.poll(), draining.wait().stdout) == (0, b"drained\n")


@only_cloud
def test_while_the_store_is_down_nothing_is_clean_and_then_it_lands(start_server, backend):
    with TcpProxy(backend.s3.port) as store:
        endpoint = {"AWS_ENDPOINT_URL": f"http://127.0.0.1:{store.port}"}
        server = start_server(env=endpoint, commit_patience_seconds=5)
        with moorage.Client(server.address, token=server.token, retry_seconds=0) as client:
            ws = client.workspace("outage")
            box, abandoned = ws.sandbox(), ws.sandbox()
            store.mode = "fail"
            with pytest.raises(moorage.UnavailableError, match="store"):
                ws.sandbox()
            wait_until(lambda: len(list_machines(backend)) == 2, "the failed create to leave nothing")

            with pytest.raises(moorage.ExecError) as pending:
                box.run("echo safe > f", exec_id="job", commit_wait=1)
            assert (pending.value.result.exit_code, pending.value.result.commit_state) == (0, "pending")

            unlucky = abandoned.start("echo gone > g; exit 5")
            wait_until(lambda: unlucky.info().state == "committing")
            assert abandoned.stop(wait=0).holds_capacity
            assert "lost" in wait_until(lambda: abandoned.lease.info().detail)
            assert (unlucky.info().exit_code, unlucky.info().commit_state) == (5, "lost")

            store.mode = "pass"
            assert box.exec("job").wait().commit_state == "committed"
            assert ([entry.name for entry in ws.list("")], ws.read("f")) == (["f"], b"safe\n")
        server.stop()


def test_a_machine_that_no_lease_names_is_stopped(start_server, backend):
    start_server(cleanup_interval_seconds=0.5)
    with_provider(backend, lambda provider: provider.start(MachineSpec("orphan")))
    wait_until(lambda: list_machines(backend) == [], "the orphan to go")
