"""Finding a leak in the report: what was live at exit, and what keeps growing."""

import gzip
import pickle
import random
import re
import textwrap

import pytest
from reports import HEAD, SAMPLES, TRACES, alloc, command, page_of, rows_of, words_of


class Program:
    """Writes the trace of a made-up program."""

    def __init__(self):
        self.rows = []

    def alloc(self, source, size, tag=""):
        n = len(self.rows) + 1
        self.rows.append(f"alloc,{n},0,device,1,,2,{n:#x},{size},{tag},{source},\n")
        return n, size

    def free(self, *blocks):
        for n, size in blocks:
            self.rows.append(f"free,{len(self.rows) + 1},0,device,1,,2,{n:#x},{size},,,\n")

    def step(self, source="model"):
        """A forward pass that holds its activations, and a backward pass that frees them."""
        for block in reversed([self.alloc(source, 10**6) for _ in range(10)]):
            self.free(self.alloc("backward", 10**6), block)

    def train(self, steps, activation, layers=24, named=True, leak=0):
        """Steps of a layered model, whose optimizer makes its state during the first."""

        def alloc(source, size):
            return self.alloc(source if named else "", size)

        gradients = []
        for step in range(steps):
            self.free(*gradients)
            gradients, activations = [], []
            for _ in range(layers):
                scores = alloc("scores", activation)
                activations.append(alloc("forward", activation))
                self.free(scores)
            while activations:
                scratch = alloc("backward", activation)
                gradients.append(alloc("gradients", 4096))
                self.free(scratch, activations.pop())
            for _ in range(layers):
                if step == 0:
                    alloc("state", 4096), alloc("state", 4096)
                self.free(alloc("update", 4096))
            if leak:
                alloc("leak", leak)

    def snapshot(self):
        """The page of the same run as PyTorch would have recorded it."""
        events, live = [], {}
        for row in self.rows:
            action, _, _, _, _, _, _, pointer, size, _, source, _ = row.split(",")
            frames = [{"filename": f"{source}.py", "line": 1}] if source else []
            block = {"addr": int(pointer, 16), "size": int(size), "frames": frames}
            events.append(block | {"action": action.replace("free", "free_requested")})
            if not live.pop(pointer, None):
                live[pointer] = block | {"state": "active_allocated"}
        segments = [
            {"device": 0, "address": each["addr"], "total_size": each["size"], "blocks": [each]}
            for each in live.values()
        ]
        return page_of(pickle.dumps({"segments": segments, "device_traces": [events]}))

    def page(self):
        return page_of(HEAD + "".join(self.rows))

    def growing(self, field="source"):
        page = self.page()
        found = f'class="growing-{field}"' in page
        return [row[0] for row in rows_of(page, f"growing-{field}")] if found else []


@pytest.fixture
def program():
    made = Program()
    for _ in range(20):
        made.alloc("weights", 10**7)
    return made


@pytest.mark.parametrize("steps", [4, 5, 6, 7, 9, 13, 30, 500])
def test_a_small_leak_is_found_among_the_large_temporaries_of_its_own_line(program, steps):
    # Like cuBLAS's workspace, this comes from the same line and is no leak.
    program.alloc("model", 1 << 25)
    for _ in range(steps):
        program.step()
        program.alloc("model", 512)
    assert program.growing() == ["model"]


@pytest.mark.parametrize("steps", [1, 2, 3, 4, 5, 8, 100])
def test_steps_that_free_what_they_allocate_do_not_grow(program, steps):
    for _ in range(2 + steps):
        program.step()
    assert 'id="growing"' not in program.page()


@pytest.mark.parametrize("named", [True, False], ids=["sources", "sizes"])
@pytest.mark.parametrize("activation", [2048, 4096, 10**6])
@pytest.mark.parametrize("layers", [6, 24, 96])
@pytest.mark.parametrize("steps", [1, 2, 3, 4, 5, 12])
def test_what_piles_up_layer_by_layer_does_not_grow(steps, layers, activation, named):
    program = Program()
    program.train(steps, activation, layers, named)
    assert 'id="growing"' not in program.page() + program.snapshot()


@pytest.mark.parametrize("activation", [2048, 4096, 10**6])
@pytest.mark.parametrize("steps", [4, 5, 12])
def test_a_leak_in_a_layered_model_is_found_from_four_steps_on(program, steps, activation):
    program.train(steps, activation, leak=8)
    assert program.growing() == ["leak"]
    assert [row[0] for row in rows_of(program.snapshot(), "growing-source")] == ["leak.py:1"]


def verdict(page):
    """The id of the page's section on growth, or None if it has nothing to say."""
    found = re.search('<section id="(growing|too-short)"', page)
    return found and found[1]


@pytest.mark.parametrize("named", [True, False], ids=["sources", "sizes"])
@pytest.mark.parametrize("activation", [2048, 10**6])
@pytest.mark.parametrize("layers", [6, 24])
def test_a_recording_that_ends_anywhere_in_its_first_step_is_too_short(layers, activation, named):
    program = Program()
    for _ in range(layers):
        program.alloc("weights" if named else "", 4096)
    program.train(1, activation, layers, named)
    while program.rows:
        assert verdict(program.page()) == verdict(program.snapshot()) == "too-short", program.rows
        program.rows.pop()


@pytest.mark.parametrize("converted", [False, True])
@pytest.mark.parametrize("tensors", [5, 100, 1200])
def test_a_model_that_is_still_loading_is_too_short(tensors, converted):
    program = Program()
    for _ in range(tensors):
        staged = [program.alloc("load", 2 * 10**6)] if converted else []
        program.alloc("load", 10**6)
        program.free(*staged)
    assert verdict(program.page()) == verdict(program.snapshot()) == "too-short"


@pytest.mark.parametrize("temporaries", [0, 1, 2])
def test_a_small_loop_that_keeps_much_grows_if_the_program_ran_to_its_end(temporaries):
    program = Program()
    program.alloc("weights", 10**7)
    for _ in range(50):
        blocks = [program.alloc("scratch", 10**6) for _ in range(temporaries)]
        program.alloc("leak", 10**6)
        program.free(*blocks)
    assert verdict(program.page()) == "too-short"
    program.rows.append("exit,1000,,,,,,,,,,\n")
    assert program.growing() == ["leak"]


@pytest.mark.parametrize("steps", [1, 2, 3])
def test_a_short_healthy_program_that_ran_to_its_end_does_not_grow(program, steps):
    program.train(steps, 10**6)
    program.rows.append("exit,10000,,,,,,,,,,\n")
    assert verdict(program.page()) == "too-short"


def test_a_loop_that_frees_nothing_grows_once_it_holds_more_blocks_than_a_model(program):
    for _ in range(20_000):
        program.alloc("leak", 8)
    assert program.growing() == ["leak"]


@pytest.mark.parametrize(
    ("steps", "leak", "expected"),
    [(3, 0, "too-short"), (3, 8, "too-short"), (4, 0, None), (4, 8, "growing")],
)
def test_the_page_says_that_fewer_than_four_steps_are_too_short(program, steps, leak, expected):
    program.train(steps, 10**6, leak=leak)
    assert verdict(program.page()) == verdict(program.snapshot()) == expected


def test_the_command_prints_that_a_recording_is_too_short(tmp_path):
    (tmp_path / "trace.csv").write_text(HEAD + alloc(1, 100))
    result = command("report", tmp_path / "trace.csv", "-o", tmp_path / "page.html")
    sentence = "The recording is too short to tell whether memory keeps growing."
    assert sentence in result.stderr
    assert sentence in (tmp_path / "page.html").read_text(encoding="utf-8")


def recorded(name):
    return gzip.decompress((TRACES / f"{name}.csv.gz").read_bytes()).decode().splitlines()


@pytest.mark.parametrize(
    ("name", "first_step"), [("gpt2_train", 2900), ("resnet50_train", 2200), ("gpt2_generate", 800)]
)
def test_a_recorded_healthy_job_does_not_grow_wherever_it_is_cut(name, first_step):
    lines, length = recorded(name), 2
    while length < 12_000:
        allowed = ["too-short"] if length < first_step else ["too-short", None]
        assert verdict(page_of("\n".join([*lines[:length], ""]))) in allowed, length
        length += 1 + length // 25


def recorded_steps(name, steps, leak):
    """The page of the first steps of a recorded job of 20, each of which leaks a block."""
    head, *rows = recorded(name)
    length = len(rows) // 20
    rows = rows[: steps * length]
    for end in range(length - 1, len(rows), length):
        rows[end] += f"\nalloc,{10**9 + end},{leak}"
    return page_of("\n".join([head, *rows, ""]))


@pytest.mark.parametrize("steps", [4, 5, 20])
@pytest.mark.parametrize("name", ["gpt2_train", "resnet50_train"])
def test_a_small_leak_in_a_recorded_job_is_found(name, steps):
    assert [row[0] for row in rows_of(recorded_steps(name, steps, 777), "growing-size")] == ["777"]


@pytest.mark.parametrize("seed", range(10))
def test_a_leak_is_found_in_four_steps_of_uneven_size(program, seed):
    pick = random.Random(seed)
    for _ in range(4):
        size = 1000 * pick.randrange(32, 513)
        for block in reversed([program.alloc("model", size) for _ in range(10)]):
            program.free(program.alloc("backward", size), block)
        program.alloc("leak", 8)
    assert program.growing() == ["leak"]


def test_a_forward_pass_that_was_dropped_before_the_snapshot_does_not_grow():
    program = Program()
    program.free(*[program.alloc("forward", 10**6) for _ in range(24)])
    assert 'id="growing"' not in program.snapshot()


def test_a_leak_in_small_steps_is_found_after_a_few_large_ones(program):
    program.train(4, 10**6)
    for _ in range(300):
        program.free(program.alloc("evaluation", 100))
        program.alloc("leak", 8)
    assert program.growing() == ["leak"]


def test_a_model_that_is_dropped_midway_hides_no_leak(program):
    model = [program.alloc("first model", 10**9) for _ in range(20)]
    for step in range(30):
        program.step()
        program.alloc("leak", 8)
        if step == 15:
            program.free(*model)
    assert program.growing() == ["leak"]


@pytest.mark.parametrize("length", [1, 2, 10, 40])
def test_a_queue_of_large_blocks_hides_no_leak(program, length):
    queue = []
    for _ in range(100):
        program.step()
        program.alloc("leak", 8)
        queue.append(program.alloc("queue", 10**9))
        if len(queue) > length:
            program.free(queue.pop(0))
    assert program.growing() == ["leak"]


def test_a_lone_tensor_that_is_joined_to_in_each_step_grows():
    program = Program()
    joined = program.alloc("joined", 1000)
    for step in range(2, 100):
        joined, older = program.alloc("joined", 1000 * step), joined
        program.free(older)
    assert program.growing() == ["joined"]


def test_each_shape_of_leak_is_found_with_the_largest_first(program):
    joined, local = program.alloc("concatenated", 1), []
    for step in range(200):
        program.step()
        joined, older = program.alloc("concatenated", 5000 * (step + 1)), joined
        program.free(older)
        local.append(program.alloc("freed on return", 4000))
        if step < 120:
            program.alloc("only in training", 3000)
        if step >= 130:
            program.alloc("only in evaluation", 2000)
        if step % 40 == 39:
            program.alloc("each epoch", 1000)
    program.free(*local)
    assert program.growing() == [
        "concatenated",
        "freed on return",
        "only in training",
        "only in evaluation",
        "each epoch",
    ]


@pytest.mark.parametrize("seed", range(10))
def test_memory_that_levels_off_or_is_given_back_does_not_grow(program, seed):
    pick = random.Random(seed)
    held = {name: [] for name in ("cache", "ring", "two epochs", "five epochs")}
    for step in range(200):
        program.step()
        for name, most in (("cache", 100), ("ring", 10)):
            held[name].append(program.alloc(name, pick.randrange(1, 999) if most == 10 else 500))
            if len(held[name]) > most:
                program.free(held[name].pop(0))
        for name, period in (("two epochs", 100), ("five epochs", 40)):
            if step % period == 0:
                program.free(*held[name])
                held[name].clear()
            held[name].append(program.alloc(name, 700))
    assert program.growing() == []


def test_lines_tags_and_the_sizes_of_unnamed_blocks_are_judged_apart(program):
    for step in range(30):
        program.step()
        program.alloc("one line", 100, tag=f"step {step}")
        program.alloc(f"line {step}", 200, tag="<one tag>")
        program.alloc("", 300)
    found = [program.growing(field) for field in ("source", "tag", "size")]
    assert found == [["one line"], ["<one tag>"], ["300"]] and "<one tag>" not in program.page()


def test_only_the_ten_largest_are_listed(program):
    for _ in range(30):
        program.step()
        for line in range(1, 14):
            program.alloc(line, line)
    assert program.growing() == [str(line) for line in range(13, 3, -1)]
    assert "3 more grew by less" in program.page()


def test_rows_after_the_exit_are_read_but_do_not_change_what_was_live_at_it():
    after = "exit,3,,,,,,,,,,\nfree,4,0,device,1,,2,0x100,100,,,\n" + alloc(5, 9000, "late")
    page = page_of(HEAD + alloc(1, 100, "a") + alloc(2, 20, "b") + after)
    assert rows_of(page, "overview") == [
        ["GPU 0, device memory", "9020", "unknown", "120", "3", "0"]
    ]
    assert [row[0] for row in rows_of(page, "live-at-exit", "by-tag")] == ["a", "b"]
    assert [row[0] for row in rows_of(page, "at-peak", "by-tag")] == ["late", "b"]
    assert "120 in 2 blocks, when the program began to exit; 9020 never freed" in words_of(page)
    assert 'id="problems"' not in page


def test_a_recorded_run_of_pytorch_and_cupy_shows_its_three_leaks_and_nothing_else():
    page = page_of((SAMPLES / "three_leaks.csv.gz").read_bytes())
    # Line 10 also holds two workspaces of cuBLAS, which take 33 MiB.
    assert [[row[0], *row[3:]] for row in rows_of(page, "growing-source")] == [
        ["/tmp/demo/three_leaks.py:10", "66060288", "32"],
        ["/tmp/demo/three_leaks.py:13", "24000000", "30"],
        ["/tmp/demo/three_leaks.py:14", "12000000", "30"],
    ]
    # CUPOOL_LEAKS printed these figures in the same run.
    assert "144019712 in 109 blocks, when the program began to exit" in words_of(page)


@pytest.fixture
def traced(tmp_path, monkeypatch):
    """Turns the trace on for child processes, and returns a function that makes its page."""
    monkeypatch.setenv("CUPOOL_TRACE", str(tmp_path / "trace.csv"))
    monkeypatch.setenv("CUPOOL_SOURCE_LINES", "1")

    def report():
        result = command("report", tmp_path / "trace.csv", "-o", tmp_path / "page.html")
        assert result.returncode == 0, result.stderr
        return (tmp_path / "page.html").read_text(encoding="utf-8"), result.stderr

    return report


def check_three_leaks(code, page, printed, leaked):
    """The page must begin with the three lines that the code marks, and what each has leaked."""
    lines = enumerate(textwrap.dedent(code).splitlines(), 1)
    sources = [f"<string>:{number}" for number, line in lines if "# leak" in line]
    assert re.search("<section[^>]*>", page)[0] == '<section id="growing">'
    rows = rows_of(page, "growing-source")
    assert [row[0].split()[0] for row in rows] == sources
    assert re.findall(r"keeps growing: source (\S+),", printed) == sources
    at_exit = {row[0]: row[1:3] for row in rows_of(page, "live-at-exit", "by-source")}
    for source, row, size in zip(sources, rows, leaked, strict=True):
        assert at_exit[source] == [row[4], row[3]]
        # CuPy rounds a size up to 512 bytes.
        assert row[4] == "30" and size <= int(row[3]) // 30 < size + 512


def test_the_page_of_a_leaking_program_begins_with_its_three_lines(gpu, traced, child):
    code = """
        import cupool
        pool = cupool.Device(0).pool
        weights, history, masks, sums = [pool.buffer(1 << 22) for _ in range(8)], [], [], []
        for _ in range(30):
            hidden, logits = pool.buffer(1 << 22), pool.buffer(1 << 20)  # leak
            gradients = [pool.buffer(1 << 22) for _ in weights]
            del hidden
            history.append(logits)
            masks.append(pool.buffer(800_000, tag="masks"))  # leak
            sums.append(pool.buffer(400_000))  # leak
    """
    child(code)
    page, printed = traced()
    check_three_leaks(code, page, printed, [1 << 20, 800_000, 400_000])
    assert [row[0] for row in rows_of(page, "growing-tag")] == ["masks"]


def test_the_page_of_a_pytorch_and_cupy_loop_begins_with_its_three_leaking_lines(run, traced):
    code = """
        import cupy, torch, cupool
        pool = cupool.Pool(cupool.Device(0), name="job")
        cupool.torch.install(pool), cupool.cupy.install(pool)
        model = torch.nn.Sequential(torch.nn.Linear(512, 512), torch.nn.ReLU()).cuda()
        history, masks, sums = [], [], []
        # The first product allocates cuBLAS's workspaces, which stay live but are no leak.
        model(torch.randn(512, 512).cuda()).sum().backward()
        for _ in range(30):
            logits = model(torch.randn(512, 512).cuda())  # leak
            model.zero_grad(), logits.square().mean().backward()
            history.append(logits.detach())
            masks.append(cupy.zeros(100_000))  # leak
            sums.append(masks[-1][:50_000] + 1)  # leak
        print("done")
    """
    run("torch cupy", code)
    check_three_leaks(code, *traced(), [1 << 20, 800_000, 400_000])
