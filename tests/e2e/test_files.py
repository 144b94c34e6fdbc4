"""Files and watches, through the sync and the async SDK."""

import inspect
import io
import os
import time
import uuid

import httpx
import pytest
from e2b import FileType, InvalidArgumentException, NotFoundException
from harness import scaled, wait_until
from harness.envd import FLAVOURS, Blocking, sdk_sandbox

pytestmark = pytest.mark.old_sdk

AWKWARD_NAMES = [
    "with space",
    'qu"ote',
    "new\nline",
    "žluťoučký 日本",
    "100%",
    "a+b&c=d",
    "back\\slash",
]


@pytest.fixture(scope="module", params=FLAVOURS)
def box(cluster, request):
    with sdk_sandbox(request.param) as made:
        yield made


@pytest.fixture
def folder(box):
    path = f"/home/user/{uuid.uuid4().hex}"
    assert box.files.make_dir(path)
    return path


def run(box, command, **options):
    return box.commands.run(command, timeout=0, **options).stdout


def needs(option):
    from e2b.sandbox_sync.filesystem.filesystem import Filesystem

    if option not in inspect.signature(Filesystem.write).parameters:
        pytest.skip(f"this SDK has no option '{option}'")


@pytest.mark.parametrize(
    "content",
    [b"", b"\x89PNG", pytest.param(os.urandom(1_300_000), marks=pytest.mark.lab)],
    ids=len,
)
def test_bytes_come_back_the_same(box, folder, content):
    box.files.write(f"{folder}/file", content)
    assert box.files.read(f"{folder}/file", format="bytes") == content
    box.files.write(f"{folder}/file", io.BytesIO(content[::-1]))
    assert box.files.read(f"{folder}/file", format="bytes") == content[::-1]


def test_awkward_names_work_alone_and_together(box, folder):
    for name in AWKWARD_NAMES:
        assert box.files.write(f"{folder}/one/{name}", name).name == name
        assert box.files.read(f"{folder}/one/{name}") == name
    box.files.write_files([{"path": f"{folder}/all/{n}", "data": n} for n in AWKWARD_NAMES])
    for part in ["one", "all"]:
        assert [e.name for e in box.files.list(f"{folder}/{part}")] == sorted(AWKWARD_NAMES)


def test_relative_paths_start_at_the_users_home(box):
    name = uuid.uuid4().hex
    assert box.files.write(f"./{name}", "a").path == f"/home/user/{name}"
    assert box.files.read(f"~/{name}") == "a"
    assert box.files.write(name, "b", user="root").path == f"/root/{name}"


def test_owner_and_mode(box, folder):
    box.files.write(f"{folder}/a/b", "text", user="root")
    assert run(box, f"stat -c '%U %a' {folder} {folder}/a {folder}/a/b").splitlines() == [
        "user 755",
        "root 755",
        "root 644",
    ]
    run(box, f"chmod 750 {folder}/a/b", user="root")
    box.files.write(f"{folder}/a/b", "again")
    info = box.files.get_info(f"{folder}/a/b")
    assert (info.owner, info.group, info.size, info.type) == ("user", "user", 5, FileType.FILE)
    assert (info.mode, info.permissions) == (0o750, "-rwxr-x---")


def test_write_goes_through_links(box, folder):
    run(box, "echo old >real; ln real hard; ln -s real soft; ln -s absent dangling", cwd=folder)
    box.files.write(f"{folder}/soft", "n")
    box.files.write(f"{folder}/dangling", "d")
    box.files.write("/dev/null", "gone")
    assert run(box, "cat real hard absent /dev/null; ls -A", cwd=folder).split() == [
        "nndabsent",
        *["dangling", "hard", "real", "soft"],
    ]
    assert box.files.get_info(f"{folder}/soft").symlink_target == f"{folder}/real"


def test_reads_files_whose_size_is_not_known(box):
    assert "MemTotal" in box.files.read("/proc/meminfo")


def test_list_goes_to_a_depth(box, folder):
    run(box, "mkdir -p a/b/c; touch z a/y", cwd=folder)

    def paths(depth):
        return [entry.path.removeprefix(folder) for entry in box.files.list(folder, depth=depth)]

    assert paths(1) == ["/a", "/z"]
    assert paths(2) == ["/a", "/a/b", "/a/y", "/z"]


def test_make_move_and_remove(box, folder):
    assert not box.files.make_dir(folder)
    box.files.write(f"{folder}/a/file", "text")
    assert box.files.rename(f"{folder}/a", f"{folder}/new/b").type == FileType.DIR
    assert box.files.read(f"{folder}/new/b/file") == "text"
    box.files.remove(f"{folder}/new")
    box.files.remove(f"{folder}/new")
    assert box.files.list(folder) == []


def test_moves_a_folder_to_another_file_system(box, folder):
    run(box, "mkdir -p a/b; echo x >a/b/f; chmod 700 a/b/f; ln -s b/f a/l", cwd=folder)
    there = f"/dev/shm/{uuid.uuid4().hex}/a"
    box.files.rename(f"{folder}/a", there)
    assert run(box, "cat l; stat -c '%U %a' b/f; ls -A ..", cwd=there) == "x\nuser 700\na\n"
    assert box.files.list(folder) == []


def test_mistakes_raise_what_e2b_raises(box, folder):
    box.files.write(f"{folder}/file", "")
    missing = f"{folder}/missing"
    for call in [box.files.read, box.files.get_info, box.files.list]:
        with pytest.raises(NotFoundException, match="missing"):
            call(missing)
    with pytest.raises(NotFoundException):
        box.files.rename(missing, f"{folder}/other")
    assert not box.files.exists(f"{folder}/file/below")
    for call in [
        lambda: box.files.read(folder),
        lambda: box.files.write(folder, "x"),
        lambda: box.files.write(f"{folder}/file/below", "x"),
        lambda: box.files.make_dir(f"{folder}/file"),
        lambda: box.files.list(f"{folder}/file"),
        lambda: box.files.read("/dev/zero"),
    ]:
        with pytest.raises(InvalidArgumentException):
            call()


def test_gzip_in_both_directions(box, folder):
    needs("gzip")
    text = "".join(f"{n}\n" for n in range(200_000))
    box.files.write(f"{folder}/file", text, gzip=True)
    assert box.files.get_info(f"{folder}/file").size == len(text)
    assert box.files.read(f"{folder}/file", gzip=True) == text


@pytest.mark.not_on("gvisor", "its files have no extended attributes")
def test_metadata_is_kept_until_the_next_write(box, folder):
    needs("metadata")
    assert box.files.write(f"{folder}/f", "", metadata={"Kind": "a b"}).metadata == {"kind": "a b"}
    assert box.files.list(folder)[0].metadata == {"kind": "a b"}
    box.files.write(f"{folder}/f", "")
    assert not box.files.get_info(f"{folder}/f").metadata


def test_signed_urls_admit_only_what_was_signed(cluster, box, folder):
    route = {"E2b-Sandbox-Id": box.sandbox_id, "E2b-Sandbox-Port": "49983"}
    options = {"timeout": scaled(60), "trust_env": False, "verify": False}
    with httpx.Client(base_url=cluster.proxy_url, headers=route, **options) as client:

        def call(method, url, **options):
            return client.request(method, "/files" + url.split("/files", 1)[1], **options)

        upload = box.upload_url(f"{folder}/f", use_signature_expiration=3600)
        download = box.download_url(f"{folder}/f")
        assert call("POST", upload, files={"file": b"signed"}).status_code == 200
        assert call("GET", download).content == b"signed"
        assert call("GET", upload).status_code == 401
        assert call("GET", download + "&username=root").status_code == 401
        assert call("GET", download.replace("user", "usex")).status_code == 401
        assert (
            call("GET", f"{download}&signature_expiration={int(time.time())}0").status_code == 401
        )
        expired = box.download_url(f"{folder}/f", use_signature_expiration=-100_000)
        assert "expired" in call("GET", expired).json()["message"]


class Watch:
    def __init__(self, box, path, **options):
        self._seen = []
        self._polls = not isinstance(box, Blocking)
        streamed = {} if self._polls else {"on_event": self._seen.append, "timeout": 0}
        self.handle = box.files.watch_dir(path, **options, **streamed)

    def events(self):
        if self._polls:
            self._seen += self.handle.get_new_events()
        return [(event.type.value, event.name) for event in self._seen]

    def until(self, kind, name):
        wait_until(lambda: (kind, name) in self.events())
        return self.events()


def test_watch_tells_each_change_and_no_temporary_name(box, folder):
    watch = Watch(box, folder)
    box.files.write(f"{folder}/a", "new")
    box.files.write(f"{folder}/a", "over")
    run(box, "chmod 600 a; mv a b; rm b", cwd=folder)
    assert watch.until("remove", "b") == [
        ("create", "a"),
        ("write", "a"),
        ("write", "a"),
        ("chmod", "a"),
        ("rename", "a"),
        ("create", "b"),
        ("remove", "b"),
    ]
    watch.handle.stop()
    with pytest.raises(NotFoundException):
        Watch(box, f"{folder}/missing")


def test_recursive_watch_follows_new_and_moved_folders(box, folder):
    box.files.make_dir(f"{folder}/old/inner")
    watch = Watch(box, folder, recursive=True)
    box.files.write(f"{folder}/old/inner/f", "x")
    box.files.write(f"{folder}/new/deep/g", "x")
    assert ("write", "old/inner/f") in watch.until("write", "new/deep/g")
    box.files.rename(f"{folder}/old", f"{folder}/moved")
    watch.until("create", "moved")
    box.files.remove(f"{folder}/moved/inner/f")
    watch.until("remove", "moved/inner/f")
    watch.handle.stop()
