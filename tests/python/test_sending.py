"""Buffers that are sent to another process, which holds them."""

import contextlib
import ctypes
import multiprocessing
import os
import pickle
import random
import signal
import socket
import struct
import time
from pathlib import Path

import pytest

import cupool
from cupool import raw

MIB = 1 << 20
KINDS = {"driver": {"shareable": True}, "expandable": {"shareable": True, "expandable": True}}
SPAWN = multiprocessing.get_context("spawn")


def serve(pipe):
    """Runs each function that comes down the pipe on a dict that lasts, and answers."""
    state = {"gpu": cupool.Device(0)}
    while True:
        try:
            function, arguments = pipe.recv()
            pipe.send(function(state, *arguments))
        except EOFError:
            return
        except cupool.Error as error:
            pipe.send(error)
        function = arguments = None


class Other:
    def __init__(self):
        self.pipe, theirs = SPAWN.Pipe()
        self.process = SPAWN.Process(target=serve, args=(theirs,), daemon=True)
        self.process.start()
        theirs.close()

    def __call__(self, function, *arguments):
        self.pipe.send((function, arguments))
        if isinstance(answer := self.pipe.recv(), Exception):
            raise answer
        return answer

    def kill(self):
        self.process.kill()
        self.process.join()


@pytest.fixture
def other(gpu):
    made = Other()
    yield made
    made.kill()


@pytest.fixture(params=KINDS)
def options(request):
    return KINDS[request.param]


def keep(state, *buffers):
    state.setdefault("kept", []).extend(buffers)


def receive(state, *descriptors):
    keep(state, *(cupool.receive_buffer(each, state["gpu"].stream) for each in descriptors))


def read(state):
    return [sorted(set(each.tobytes())) for each in state["kept"]]


def write(state, value):
    for each in state["kept"]:
        each.fill(value)


def drop(state):
    del state["kept"]
    state["gpu"].stream.synchronize()


def make(state, options, count, nbytes):
    pool = state["pool"] = cupool.Pool(state["gpu"], **options)
    return [cupool.send_buffer(filled(pool, 5, nbytes)) for _ in range(count)]


def sent_count(state):
    return state["pool"].stats().sent_buffers


def open_sockets(state=None):
    links = []
    for each in Path("/proc/self/fd").iterdir():
        with contextlib.suppress(FileNotFoundError):
            links.append(os.readlink(each))
    return sum(each.startswith("socket:") for each in links)


def filled(pool, value, nbytes):
    buffer = pool.buffer(nbytes)
    buffer.fill(value, wait=False)
    return buffer


def wait_until(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.002)


def wait_for_holds(pool, count):
    wait_until(lambda: pool.stats().sent_buffers == count)


def test_the_sender_may_drop_what_it_has_sent(gpu, other, options):
    pool, sizes = cupool.Pool(gpu, **options), [1, 700, 700, MIB, 5 * MIB + 3, 21 * MIB]
    sockets = other(open_sockets)
    for _ in range(3):
        sent = [cupool.send_buffer(filled(pool, i, size)) for i, size in enumerate(sizes)]
        pool.trim()
        other(receive, *sent)
        for size in sizes:
            filled(pool, 255, size)
        assert other(read) == [[i] for i in range(len(sizes))]
        assert pool.stats().sent_buffers == pool.stats().live_blocks == len(sizes)
        other(drop)
        wait_for_holds(pool, 0)
        assert pool.stats().live_blocks == 0
    pool.trim()
    wait_until(lambda: other(open_sockets) == sockets)
    assert pool.stats().reserved_bytes == 0 or not pool.settings.expandable


def test_both_sides_see_the_same_bytes_however_often_they_are_sent(gpu, other, options):
    pool = cupool.Pool(gpu, **options)
    whole = filled(pool, 1, 9 * MIB)
    other(keep, whole[3:5], whole[3:5], whole[5 * MIB : 7 * MIB + 1])
    other(write, 2)
    data = whole.tobytes()
    assert (data.count(2), data[2:6]) == (2 * MIB + 3, bytes([1, 2, 2, 1]))
    whole.fill(3)
    assert other(read) == [[3]] * 3
    other(drop)
    wait_for_holds(pool, 0)


def driver_calls(state, name):
    controls = (ctypes.c_void_p * 3).in_dll(ctypes.CDLL(os.environ["CUPOOL_DRIVER"]), "cupool_sim")
    return ctypes.CFUNCTYPE(ctypes.c_uint64, ctypes.c_char_p)(controls[2])(name.encode())


def imported_pages(state):
    """How many pages the simulated driver has imported, and how many it has unmapped."""
    return [driver_calls(state, each) for each in ("cuMemImportFromShareableHandle", "cuMemUnmap")]


@pytest.mark.parametrize("ending", ["trim", "pause", "release", "death"])
def test_a_page_is_mapped_once_and_recalled_when_the_sender_lets_it_go(simulator, other, ending):
    sender = Other()
    for _ in range(3):
        other(receive, *sender(send_again, 5))
        assert other(read) == [[5]] * 2
        other(drop)
        wait_until(lambda: sender(sent_count) == 0)
    pages = sender(driver_calls, "cuMemCreate")
    assert other(imported_pages) == [pages, 0]
    if ending == "death":
        sender.kill()
    else:
        sender(let_go, ending)
    wait_until(lambda: other(imported_pages) == [pages, pages])
    sender.kill()


def send_again(state, value):
    if "pool" not in state:
        state["pool"] = cupool.Pool(state["gpu"], expandable=True)
    return [cupool.send_buffer(filled(state["pool"], value, size)) for size in (3 * MIB, 5 * MIB)]


def let_go(state, how):
    state["pool"].device.stream.synchronize()
    getattr(state["pool"], "close" if how == "release" else how)()


def test_a_stopped_receiver_holds_up_no_trim_and_then_sees_the_new_pages(gpu, other):
    pool = cupool.Pool(gpu, expandable=True)
    for value in (1, 2):
        other(keep, filled(pool, value, 8 * MIB))
        assert other(read) == [[value]]
        other(drop)
        wait_for_holds(pool, 0)
        os.kill(other.process.pid, signal.SIGSTOP)
        pool.trim()
        assert pool.stats().reserved_bytes == 0
        os.kill(other.process.pid, signal.SIGCONT)


def drop_under_work(state):
    """The copy is still to come when the buffer goes."""
    (buffer,), stream = state.pop("kept"), cupool.Stream(state["gpu"])
    state["copy"] = state["gpu"].pool.buffer(buffer.nbytes, stream)
    state["copy"].copy_from(buffer, stream, wait=False)


def finish_work(state):
    state["copy"].stream.synchronize()
    state["gpu"].pool.trim()
    return sorted(set(state["copy"].tobytes()))


def test_a_hold_lasts_until_the_receivers_gpu_has_finished(gpu, other, options):
    pool = cupool.Pool(gpu, **options)
    other(keep, filled(pool, 4, 3 * MIB))
    other(drop_under_work)
    pool.trim()
    filled(pool, 255, 3 * MIB).stream.synchronize()
    assert other(finish_work) == [4]
    wait_for_holds(pool, 0)


def test_what_a_receiver_has_dropped_serves_the_next_allocation_at_once(gpu, other, options):
    pool = cupool.Pool(gpu, limit=MIB, **options)
    pool.collect_on_pressure = False
    for _ in range(100):
        other(keep, pool.buffer(MIB))
        other(drop)


def fork_and_linger(state):
    if (child := os.fork()) == 0:
        time.sleep(300)
        os._exit(0)
    return child


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_a_killed_receiver_strands_nothing_though_its_child_lives(gpu, other, options):
    pool = cupool.Pool(gpu, **options)
    other(keep, filled(pool, 1, MIB), filled(pool, 2, 3 * MIB))
    child = other(fork_and_linger)
    try:
        wait_for_holds(pool, 2)
        other.kill()
        wait_for_holds(pool, 0)
        assert pool.stats().live_blocks == 0
    finally:
        os.kill(child, signal.SIGKILL)


def test_a_receiver_outlives_its_sender(gpu, other, options):
    first, second = other(make, options, 2, 3 * MIB)
    buffer = cupool.receive_buffer(first, gpu.stream)
    other.kill()
    assert set(buffer.tobytes()) == {5}
    for _ in range(2):
        with pytest.raises(cupool.ArgumentError, match="sender has exited"):
            cupool.receive_buffer(second, gpu.stream)
        buffer.close()
        gpu.stream.synchronize()


def test_a_stopped_sender_holds_up_no_release(gpu, other):
    """There are more releases than its socket has room for."""
    sent = other(make, KINDS["expandable"], 1500, 512)
    last, *buffers = (cupool.receive_buffer(each, gpu.stream) for each in sent)
    os.kill(other.process.pid, signal.SIGSTOP)
    del buffers
    gpu.stream.synchronize()
    os.kill(other.process.pid, signal.SIGCONT)
    wait_until(lambda: other(sent_count) == 1)
    assert set(last.tobytes()) == {5}
    last.close()
    gpu.stream.synchronize()


def test_a_damaged_or_replayed_descriptor_is_refused(gpu, other, options):
    pool = cupool.Pool(gpu, **options)
    sent = cupool.send_buffer(filled(pool, 6, 100))
    for bad, words in ((sent[:-1], "cut short"), (sent[:20] + b"\xff" + sent[21:], "damaged")):
        with pytest.raises(cupool.ArgumentError, match=words):
            other(receive, bad)
    other(receive, sent)
    with pytest.raises(cupool.ArgumentError, match="received already"):
        other(receive, sent)
    with pytest.raises(cupool.ArgumentError, match="received already"):
        cupool.receive_buffer(sent, gpu.stream)
    assert other(read) == [[6]]
    other(drop)
    wait_for_holds(pool, 0)


def test_a_sender_withdraws_a_descriptor_by_receiving_it(gpu, options):
    pool = cupool.Pool(gpu, **options)
    sent = cupool.send_buffer(pool.upload(b"mine"))
    assert cupool.receive_buffer(sent, gpu.stream).tobytes() == b"mine"
    assert pool.stats().sent_buffers == pool.stats().live_blocks == 0


def test_what_cannot_be_sent_says_why(gpu):
    pool = cupool.Pool(gpu, expandable=True)
    for buffer, words in (
        (cupool.Pool(gpu).buffer(8), "allocate it from a shareable pool"),
        (gpu.pinned_pool.buffer(8), "allocate it from a shareable pool"),
        (pool.buffer(0), "empty"),
    ):
        with pytest.raises(cupool.Error, match=words):
            cupool.send_buffer(buffer)
    with pytest.raises(cupool.Error, match=r"expandable.*cupool_buffer_send"):
        cupool.export_pool(pool)


def connect_to_sender_of(descriptor):
    made = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
    made.connect(f"\0cupool-{struct.unpack_from('Q', descriptor, 8)[0]:016x}")
    return made


def test_a_peer_that_talks_nonsense_and_never_reads_holds_up_nobody(gpu, other, options):
    pool, draw = cupool.Pool(gpu, **options), random.Random(1)
    buffer = filled(pool, 8, 3 * MIB)
    sent = cupool.send_buffer(buffer)
    values = [0, 1, 2**64 - 1, buffer.handle, pool.handle, buffer.ptr, buffer.ptr + 4 * MIB]
    with connect_to_sender_of(sent) as peer, connect_to_sender_of(sent):
        for _ in range(600):
            request = struct.pack("3Q", draw.randrange(7), draw.randrange(3), draw.choice(values))
            peer.send(request if draw.randrange(4) else draw.randbytes(draw.randrange(1, 60)))
        other(receive, sent)
        assert other(read) == [[8]]
    wait_for_holds(pool, 1)
    other(drop)
    wait_for_holds(pool, 0)


def answer_as_another_user(state, descriptor):
    os.seteuid(65534)
    with connect_to_sender_of(descriptor) as peer, contextlib.suppress(ConnectionError):
        peer.send(struct.pack("2Q", 1, 1) + descriptor[16:24])
        return peer.recv(1000)
    return b""


def test_another_users_process_gets_nothing(gpu, other):
    if os.geteuid() != 0:
        pytest.skip("only root can act as another user")
    pool = cupool.Pool(gpu, expandable=True)
    sent = cupool.send_buffer(pool.upload(b"mine"))
    assert other(answer_as_another_user, sent) == b""
    with pytest.raises(cupool.ArgumentError, match="another user's"):
        other(receive, sent)
    assert cupool.receive_buffer(sent, gpu.stream).tobytes() == b"mine"


# ---- Descriptors that are never received ----


def take_one_and_stall(take, told):
    kept = take()
    told.send(sorted(set(kept.tobytes())))
    time.sleep(300)


def start_taking(take):
    """Returns the process, and where it will say what it took."""
    hear, tell = SPAWN.Pipe()
    process = SPAWN.Process(target=take_one_and_stall, args=(take, tell), daemon=True)
    process.start()
    tell.close()
    return process, hear


def open_channel(kind):
    """Returns the sender's put, the receiver's get, and what the sender closes at the end."""
    if kind in ("Queue", "SimpleQueue"):
        queue = getattr(SPAWN, kind)()
        return queue.put, queue.get, [queue]
    reader, writer = SPAWN.Pipe(duplex=kind == "socket")
    return writer.send, reader.recv, [reader, writer]


@pytest.mark.parametrize("kind", ["Queue", "SimpleQueue", "pipe", "socket"])
@pytest.mark.parametrize("closes_first", [False, True])
def test_a_receiver_that_dies_with_buffers_unread_strands_nothing(gpu, kind, closes_first):
    pool = cupool.Pool(gpu, expandable=True)
    put, get, ends = open_channel(kind)
    process, hear = start_taking(get)
    for value in range(5):
        put(filled(pool, value, MIB))
    wait_for_holds(pool, 5)
    for end in ends if closes_first else ():
        end.close()
    assert hear.recv() == [0]
    pool.trim()
    assert pool.stats().sent_buffers == 5
    process.kill()
    process.join()
    for end in ends:
        end.close()
    del put, get, ends, end
    wait_until(lambda: pool.stats().sent_buffers == pool.stats().live_blocks == 0)


def test_what_a_dead_receiver_left_in_a_queue_serves_the_next_one(gpu):
    pool, queue = cupool.Pool(gpu, expandable=True), SPAWN.Queue()
    for value in range(2):
        queue.put(filled(pool, value, MIB))
    for value in range(2):
        process, hear = start_taking(queue.get)
        assert hear.recv() == [value]
        process.kill()
        process.join()
        wait_until(lambda left=1 - value: pool.stats().live_blocks == left)


def test_a_process_that_dies_before_it_reads_its_arguments_strands_nothing(gpu):
    pool = cupool.Pool(gpu, expandable=True)
    process = SPAWN.Process(target=print, args=(ExitsWhenUnpickled(), filled(pool, 1, MIB)))
    process.start()
    process.join()
    assert (process.exitcode, pool.stats().sent_buffers) == (7, 1)
    process.close()
    wait_until(lambda: pool.stats().sent_buffers == pool.stats().live_blocks == 0)


def test_a_process_gets_its_arguments_though_the_program_has_reached_its_end(gpu, child):
    code = """
        import multiprocessing, cupool

        buffer = cupool.Pool(cupool.Device(0), expandable=True).upload(b"late")
        arguments = "print(buffer.tobytes())", {"buffer": buffer}
        multiprocessing.get_context("spawn").Process(target=exec, args=arguments).start()
    """
    assert child(code) == "b'late'\n"


class ExitsWhenUnpickled:
    def __reduce__(self):
        return os._exit, (7,)


def test_the_other_end_sees_the_senders_close_whether_or_not_it_receives(gpu):
    pool, pipes = cupool.Pool(gpu, expandable=True), [SPAWN.Pipe(each) for each in (0, 1, 0, 1)]
    for _, writer in pipes:
        writer.send(filled(pool, 3, 64))
        writer.close()
    pickles = [reader.recv_bytes() for reader, _ in pipes]
    for (reader, _), each in zip(pipes[:2], pickles, strict=False):
        assert set(pickle.loads(each).tobytes()) == {3} and reader.poll(0)
    talker, deaf = socket.socketpair()
    with deaf:
        deaf.send(cupool.send_buffer(filled(pool, 3, 64), deaf.fileno()))
    with talker, pytest.raises(ConnectionError):
        talker.settimeout(120)
        talker.sendall(bytes(64 * MIB))
    for (reader, _), each in zip(pipes[2:], pickles[2:], strict=True):
        assert reader.poll(120)
        reader.close()
        pool.trim()
        assert set(pickle.loads(each).tobytes()) == {3}


def test_importing_cupool_leaves_the_order_of_exit_handlers_alone(child):
    assert child("import sys, cupool; print('multiprocessing.util' in sys.modules)") == "False\n"


def test_many_descriptors_in_one_channel_take_one_file(gpu):
    pool, (reader, writer) = cupool.Pool(gpu, expandable=True), socket.socketpair()
    buffer = filled(pool, 1, 64)
    cupool.receive_buffer(cupool.send_buffer(buffer), gpu.stream)
    sockets = open_sockets()
    for _ in range(2000):
        cupool.send_buffer(buffer, writer.fileno())
    assert open_sockets() <= sockets + 1
    reader.close()
    wait_for_holds(pool, 0)
    writer.close()


def test_a_channel_must_be_a_pipe_or_a_socket(gpu, tmp_path):
    pool = cupool.Pool(gpu, expandable=True)
    with (tmp_path / "file").open("wb") as file:
        for channel in (file.fileno(), 1_000_000, 2**32 + 1, 2**64 - 1):
            with pytest.raises(cupool.ArgumentError, match="not a socket or the writing end"):
                cupool.send_buffer(pool.buffer(8), channel)
    assert pool.stats().sent_buffers == 0


# ---- Pausing ----


def test_a_pause_leaves_held_pages_on_the_device_and_moves_the_rest(gpu, other):
    pool = cupool.Pool(gpu, expandable=True)
    before, held, after = (filled(pool, value, 64 * MIB) for value in (1, 2, 3))
    sent = cupool.send_buffer(held)
    pool.pause()
    stats = pool.stats()
    assert stats.sent_buffers == 1 and 64 * MIB <= stats.reserved_bytes <= 128 * MIB
    assert stats.reserved_bytes + stats.backup_bytes == 192 * MIB
    other(receive, sent)
    assert other(read) == [[2]]
    other(write, 9)
    with pytest.raises(cupool.PausedError):
        cupool.send_buffer(before)
    pool.resume()
    assert [set(each.tobytes()) for each in (before, held, after)] == [{1}, {9}, {3}]
    other(drop)
    pool.pause()
    assert pool.stats().reserved_bytes == 0
    pool.resume()
    other(keep, held)
    assert other(read) == [[9]]
    other(drop)
    wait_for_holds(pool, 0)


def test_a_reusable_descriptor_is_good_while_its_buffer_is_open_and_running(gpu, other):
    pool, sent = cupool.Pool(gpu, expandable=True), ctypes.create_string_buffer(128)
    buffer = filled(pool, 1, MIB)
    assert raw.cupool_buffer_send(buffer.handle, raw.CUPOOL_SEND_REUSABLE, sent, 128) == 0
    pool.pause()
    assert pool.stats().reserved_bytes == 0
    with pytest.raises(cupool.PausedError, match=r"the sender says.*paused"):
        other(receive, sent.raw)
    pool.resume()
    other(receive, sent.raw, sent.raw)
    buffer.close()
    with pytest.raises(cupool.ArgumentError, match="sender has released"):
        other(receive, sent.raw)
    assert other(read) == [[1], [1]]
    other(drop)
    wait_for_holds(pool, 0)
