"""How install and build-torch build, share and trust the compiled allocator.

PyTorch and the compiler are stand-ins, so that a build is quick and a test can hold it.
test_torch_allocator.py uses the real compiler.
"""

import os
import shutil
import signal
import stat
import subprocess
import sys
import textwrap

import pytest

TORCH = """
from types import SimpleNamespace

__version__ = "2.11.0+cu130"
version = SimpleNamespace(cuda="13.0", git_version="")
cuda = SimpleNamespace(is_initialized=lambda: False)
UntypedStorage = SimpleNamespace(
    _share_cuda_=None, _new_shared_cuda=None, _release_ipc_counter_cuda=None
)
_C = SimpleNamespace(_GLIBCXX_USE_CXX11_ABI=True, _accelerator_setAllocatorSettings=print)
"""
# It counts its runs, and if it is held it waits for a line from that pipe.
COMPILER = """
echo >> "$SITE/builds"
if [ -n "$HOLD" ]; then read -r _ < "$HOLD"; fi
for output; do :; done
cp "$LIBRARY" "$output"
"""
START = "import cupool.torch, errno, os, sys, torch\n"
INSTALL = "cupool.torch.install()\n"
# Root may write anywhere, so this refuses as a read-only file system would.
READ_ONLY = """
def refuse(event, arguments):
    writes = event == "os.mkdir" or (event == "open" and arguments[2] & (os.O_WRONLY | os.O_RDWR))
    if writes and str(arguments[0]).startswith({folder!r}):
        {action}
sys.addaudithook(refuse)
"""
REFUSE = "raise OSError(errno.EROFS, 'Read-only file system')"
NOBODY = 65534

as_root = pytest.mark.skipif(os.geteuid() != 0, reason="only root can give a file away")


class Site:
    def __init__(self, folder, library):
        self.folder, self.library, self.started = folder, library, []
        self.home = folder / "home/.cache/cupool"
        self.temporary = folder / f"tmp/cupool-{os.geteuid()}"
        for each in ("torch/lib", "home", "tmp"):
            (folder / each).mkdir(parents=True)
        for name in ("libc10.so", "libc10_cuda.so"):
            (folder / "torch/lib" / name).write_text(name)
        (folder / "torch/__init__.py").write_text(TORCH)
        (folder / "compiler").write_text(COMPILER)
        (folder / "builds").touch()

    @property
    def builds(self):
        return len((self.folder / "builds").read_text())

    @property
    def file(self):
        (found,) = self.home.glob("*.so")
        return found

    def python(self, *arguments, **variables):
        ours = {
            "PYTHONPATH": os.pathsep.join([str(self.folder), *sys.path]),
            "HOME": self.folder / "home",
            "XDG_CACHE_HOME": "",
            "TMPDIR": self.folder / "tmp",
            "CXX": f"sh '{self.folder}/compiler'",
            "SITE": self.folder,
            "LIBRARY": self.library,
            "HOLD": "",
        }
        process = subprocess.Popen(
            [sys.executable, "-B", *arguments],
            env=os.environ | ours | variables,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
            start_new_session=True,
        )
        self.started.append(process)
        return process

    def start(self, code=INSTALL, **variables):
        return self.python("-c", START + textwrap.dedent(code), **variables)

    def run(self, code=INSTALL, **variables):
        return finish(self.start(code, **variables))

    def build_torch(self, **variables):
        process = self.python("-m", "cupool", "build-torch", **variables)
        return (*process.communicate(), process.returncode)

    def start_ranks(self, count, code=INSTALL):
        """Returns a held builder, and the others once each has said that it waits."""
        os.mkfifo(self.folder / "hold")
        builder = self.start(code, HOLD=self.folder / "hold")
        assert builder.stderr.readline().startswith("cupool: building")
        self.hold = (self.folder / "hold").open("w")
        others = [self.start(code) for _ in range(count - 1)]
        for each in others:
            assert each.stderr.readline().startswith("cupool: waiting")
        return builder, others


def finish(process):
    said = process.communicate()[1]
    assert process.returncode == 0, said
    return said


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    path = tmp_path_factory.mktemp("library") / "allocator.so"
    source = b"void cupool_torch_install(void) {} void cupool_torch_send_tied(void) {}"
    subprocess.run(["cc", "-shared", "-fPIC", "-xc", "-", "-o", path], input=source, check=True)
    return path


@pytest.fixture
def site(tmp_path, library):
    made = Site(tmp_path, library)
    yield made
    for process in made.started:
        if process.poll() is None:
            os.killpg(process.pid, signal.SIGKILL)
            process.communicate()


# ---- Failures ----


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ("mock.patch.dict(os.environ, CXX='no-such-compiler')", "no-such-compiler"),
        ("mock.patch.dict(os.environ, CXX='false')", "false failed.*exited with 1"),
        ("mock.patch.dict(os.environ, LIBRARY=torch.__file__)", "invalid ELF header"),
        ("mock.patch.object(torch, '__version__', '2.8.0+cu128')", "needs PyTorch 2.9"),
    ],
)
def test_a_failed_build_raises_with_the_remedies_and_changes_nothing(gpu, site, change, cause):
    code = f"""
        import pytest
        from unittest import mock

        pool = cupool.Pool(cupool.Device(0))
        before = pool.settings, dict(vars(torch._C))
        with {change}, pytest.raises(cupool.Error, match="{cause}") as caught:
            cupool.torch.install(pool)
        assert "python -m cupool build-torch" in str(caught.value)
        assert "mem_pool" in str(caught.value)
        assert (pool.settings, vars(torch._C)) == before
        cupool.torch.install(pool)
        with pytest.raises(cupool.Error, match="has its allocator already"):
            cupool.torch.install(pool)
    """
    assert "Warning" not in site.run(code)


def test_build_torch_fails_with_the_cause(site):
    out, said, status = site.build_torch(CXX="no-such-compiler")
    assert (out, status) == ("", 1) and "no-such-compiler" in said and "Traceback" not in said
    site.home.chmod(0o777)
    _, said, status = site.build_torch()
    assert status == 1 and "can be written by other users" in said and site.builds == 0
    (site.folder / "torch/__init__.py").write_text("import absent")
    _, said, status = site.build_torch()
    assert status == 1 and "PyTorch cannot be imported" in said


# ---- An image ----


def test_a_cache_from_build_torch_needs_no_compiler_no_headers_and_no_write(site):
    headers = site.folder / "nvidia/cu13/include"
    headers.mkdir(parents=True)
    out, _, status = site.build_torch(CUDA_HOME=headers.parent, CUPOOL_DRIVER="no-such-driver")
    assert (out, status) == (f"{site.file}\n", 0)
    headers.rmdir()
    (site.folder / "moved").mkdir()
    shutil.move(site.folder / "torch", site.folder / "moved")
    path = os.pathsep.join([str(site.folder / "moved"), *sys.path])
    code = READ_ONLY.format(folder="/", action="os._exit(9)") + INSTALL
    assert site.run(code, CXX="no-such-compiler", PYTHONPATH=path) == ""


def test_another_build_of_pytorch_gets_a_file_of_its_own(site):
    site.run()
    site.run("torch.__version__ = '2.11.1+cu130'\n" + INSTALL)
    site.run("torch._C._GLIBCXX_USE_CXX11_ABI = False\n" + INSTALL)
    (site.folder / "torch/lib/libc10_cuda.so").write_text("rebuilt")
    site.run()
    assert site.builds == len(list(site.home.glob("*.so"))) == 4


@as_root
def test_roots_cache_serves_another_user(site):
    site.run()
    assert site.run(f"os.geteuid = lambda: {NOBODY}\n" + INSTALL, CXX="false") == ""


# ---- Several ranks ----


@pytest.mark.parametrize("read_only", [False, True])
def test_one_rank_builds_and_the_rest_wait(site, read_only):
    code = READ_ONLY.format(folder=str(site.folder / "home"), action=REFUSE) if read_only else ""
    builder, others = site.start_ranks(4, code + INSTALL)
    site.hold.close()
    assert [finish(each) for each in (builder, *others)] == [""] * 4
    assert site.builds == len(list((site.temporary if read_only else site.home).glob("*.so"))) == 1
    assert stat.S_IMODE(site.temporary.stat().st_mode) == 0o700


def test_another_rank_builds_if_the_builder_is_killed(site):
    builder, others = site.start_ranks(3)
    builder.kill()  # Its compiler lives on, and must not keep the lock.
    assert sorted("building" in finish(each) for each in others) == [False, True]
    site.hold.close()
    builder.communicate()
    assert site.builds == 2


def test_a_file_system_without_locks_still_keeps_the_build(site):
    code = """
        import fcntl

        def refuse(*arguments):
            raise OSError(errno.ENOLCK, "No locks available")

        fcntl.flock = refuse
        cupool.torch.install()
    """
    site.run(code)
    assert site.run() == "" and site.file.exists()


def test_a_full_home_costs_no_second_build(site):
    code = READ_ONLY.format(folder=str(site.home / "tmp"), action=REFUSE) + INSTALL
    site.run(code)
    assert site.run(code) == "" and site.builds == 1 and not list(site.home.glob("*.so"))


# ---- Trust ----


@pytest.mark.parametrize(
    "damage",
    [
        lambda data: b"",
        lambda data: data[: len(data) // 3],
        lambda data: data[:-1],
        lambda data: data[:4096] + bytes(len(data) - 4096),
    ],
    ids=["empty", "cut", "one byte short", "zeroed"],
)
def test_a_damaged_file_is_built_again(site, damage):
    site.run()
    whole = site.file.read_bytes()
    site.file.write_bytes(damage(whole))
    site.run()
    assert site.builds == 2 and site.file.read_bytes() == whole


def make_a_link(site):
    file = site.file
    file.symlink_to(file.rename(site.folder / "elsewhere"))


@pytest.mark.parametrize(
    "change",
    [
        pytest.param(lambda site: site.file.chmod(0o664), id="a group's file"),
        pytest.param(lambda site: site.file.chmod(0o646), id="anyone's file"),
        pytest.param(lambda site: site.home.chmod(0o775), id="a group's folder"),
        pytest.param(lambda site: site.home.chmod(0o1757), id="anyone's folder"),
        pytest.param(make_a_link, id="a link"),
        pytest.param(lambda site: os.chown(site.file, NOBODY, -1), id="their file", marks=as_root),
        pytest.param(
            lambda site: os.chown(site.home, NOBODY, -1), id="their folder", marks=as_root
        ),
    ],
)
def test_a_cache_that_another_user_could_change_is_not_loaded(site, change):
    site.run()
    change(site)
    assert "building" in site.run()
    assert site.run() == "" and site.builds == 2


@pytest.mark.parametrize("umask", [0o000, 0o002])
def test_a_lax_umask_makes_nothing_that_others_can_write(site, umask):
    site.run(f"os.umask({umask})\n" + INSTALL)
    modes = [stat.S_IMODE(each.stat().st_mode) for each in (site.home.parent, site.home, site.file)]
    assert modes == [0o755, 0o755, 0o644] and site.run() == ""


def test_a_link_is_followed_at_home_and_not_in_the_temporary_folder(site):
    target = site.folder / "target"
    target.mkdir(0o700)
    site.home.parent.mkdir()
    site.home.symlink_to(target)
    site.temporary.symlink_to(target)
    site.run()
    assert len(list(target.glob("*.so"))) == 1
    code = """
        import pytest

        with pytest.raises(cupool.Error, match="XDG_CACHE_HOME.*Not a directory.*is a link"):
            cupool.torch.install()
    """
    assert site.run(code, XDG_CACHE_HOME=site.folder / "builds") == ""
