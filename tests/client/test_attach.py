import os
import socket
import stat
from concurrent.futures import ThreadPoolExecutor

import pytest

import moorage
from tests.support.waiting import wait_until

UPPERCASE_SERVER = """
import socket
listener = socket.create_server(("127.0.0.1", 8000))
print("listening", flush=True)
while True:
    with listener.accept()[0] as peer:
        peer.sendall(peer.makefile("rb").read().upper())
"""


def read_until(output, ending):
    seen = b""
    while ending not in seen:
        seen += next(output).data
    return seen


def read_all(connection):
    with connection.makefile("rb") as file:
        return file.read()


def test_a_terminal_is_resized_and_the_exit_code_follows_the_last_byte(box):
    started = box.start(
        "trap 'stty size; exit 3' WINCH; stty size; while :; do sleep .05; done", terminal=(30, 90)
    )
    with started.attach() as attach:
        output = attach.output()
        read_until(output, b"30 90\r\n")
        attach.resize(45, 150)
        assert b"".join(chunk.data for chunk in output) == b"45 150\r\n"
    assert started.latest.exit_code == 3


def test_detaching_leaves_the_command_for_the_next_driver_and_its_viewers(box):
    started = box.start("cat", stdin_open=True)
    with started.attach() as first:
        first.write("one ")
        read_until(first.output(), b"one ")
    with started.attach(first.offset) as second, started.attach(drive=False) as viewer:
        with pytest.raises(moorage.FailedPreconditionError):
            viewer.write("not mine")
        second.write("two")
        second.close_stdin()
        assert b"".join(chunk.data for chunk in second.output()) == b"two"
        assert b"".join(chunk.data for chunk in viewer.output()) == b"one two"


def test_a_displaced_driver_is_told(box):
    started = box.start("cat", stdin_open=True)
    with started.attach() as first, started.attach(), pytest.raises(moorage.AbortedError):
        first.write("late")
        list(first.output())


def test_closing_ends_a_reader_on_another_thread(box):
    with box.start("sleep 600").attach(drive=False) as viewer, ThreadPoolExecutor() as pool:
        reading = pool.submit(list, viewer.output())
        viewer.close()
        assert reading.result() == []


def test_the_socket_is_private_and_serves_one_client(box):
    started = box.start("echo ready; tr a-z A-Z; exit 6", stdin_open=True)
    with started.attach_socket() as offered, socket.socket(socket.AF_UNIX) as connection:
        assert stat.S_IMODE(os.stat(os.path.dirname(offered.socket_path)).st_mode) == 0o700
        connection.connect(offered.socket_path)
        assert connection.recv(6) == b"ready\n"
        with socket.socket(socket.AF_UNIX) as second, pytest.raises(FileNotFoundError):
            second.connect(offered.socket_path)
        connection.sendall(b"shout")
        connection.shutdown(socket.SHUT_WR)
        assert read_all(connection) == b"SHOUT"
        assert offered.finished.result(60).exit_code == 6
        offered.close()


def test_the_socket_ends_with_a_command_whose_input_is_never_closed(box):
    started = box.start("exit 3", stdin_open=True)
    with started.attach_socket() as offered, socket.socket(socket.AF_UNIX) as connection:
        connection.connect(offered.socket_path)
        assert read_all(connection) == b""
        assert offered.finished.result(60).exit_code == 3


@pytest.mark.parametrize("connected", [False, True])
def test_closing_the_socket_detaches_and_leaves_nothing(box, connected):
    started = box.start("echo ready; cat", stdin_open=True)
    with started.attach_socket() as offered, socket.socket(socket.AF_UNIX) as connection:
        if connected:
            connection.connect(offered.socket_path)
            connection.recv(6)
        offered.close()
        assert not connected or read_all(connection) == b""
    assert offered.finished.result(60).exit_code is None
    assert not os.path.exists(os.path.dirname(offered.socket_path))
    started.write("still here", eof=True)
    assert started.wait().stdout == b"ready\nstill here"


def test_a_forwarded_port_carries_each_connection_with_its_half_close(box):
    next(box.start(["python3", "-c", UPPERCASE_SERVER]).stream())
    with box.forward(8000) as forward:
        for data in (b"small", b"large" * 1_000_000):
            with socket.create_connection(("127.0.0.1", forward.port)) as connection:
                connection.sendall(data)
                connection.shutdown(socket.SHUT_WR)
                assert read_all(connection) == data.upper()
    with pytest.raises(ConnectionRefusedError):
        socket.create_connection(("127.0.0.1", forward.port))


def test_a_port_where_nothing_listens_is_reported(box):
    errors = []
    with box.forward(8001, on_error=errors.append) as forward:
        with (
            pytest.raises(ConnectionResetError),
            socket.create_connection(("127.0.0.1", forward.port)) as peer,
        ):
            peer.recv(1)
        assert isinstance(wait_until(lambda: errors)[0], moorage.FailedPreconditionError)
