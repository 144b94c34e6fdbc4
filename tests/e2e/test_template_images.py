"""Images from registries and archives become templates."""

import json
import subprocess
import tarfile
from base64 import b64encode

import pytest
from e2b import BuildException, Sandbox, Template
from harness import scaled
from harness.images import (
    Image,
    Registry,
    busybox_layer,
    file,
    folder,
    glibc_layer,
    hardlink,
    shell_less_layer,
    symlink,
    tar,
)
from harness.templates import Templates

pytestmark = pytest.mark.on_host


@pytest.fixture(scope="module")
def registry():
    with Registry() as running:
        yield running


@pytest.fixture(scope="module")
def private():
    with Registry(private=True) as running:
        yield running


@pytest.fixture(scope="module")
def own_cluster(new_module_cluster, registry, private):
    return new_module_cluster(
        CUBE_BUILD_INSECURE_REGISTRIES=registry.host,
        CUBE_BUILD_REGISTRIES=f"{registry.host},{private.host}",
        CUBE_BUILD_REGISTRY_CA=private.ca,
        CUBE_BUILD_LAYER_SIZE="16M",
        CUBE_TEMPLATES_IMAGES=f"docker.io/={registry.host}/",
        CUBE_NODE_POOL="0",
    )


@pytest.fixture
def templates(own_cluster, tmp_path):
    return Templates(own_cluster, tmp_path)


def test_glibc_image_runs_the_sdks_commands_with_its_path(templates, registry):
    image = Image(busybox_layer(), glibc_layer(), Env=["PATH=/opt/tools:/bin"])
    registry.push("library/glibc:1", image)
    Template.build(Template().from_image("glibc:1").run_cmd("echo $PATH >seen"), templates.name)
    box = Sandbox.create(templates.name, request_timeout=scaled(120))
    script = "echo ${BASH_VERSION:+bash} $PATH $(whoami) $PWD; cat seen"
    said = box.commands.run(script, timeout=scaled(60)).stdout
    box.kill()
    assert said == "bash /opt/tools:/bin user /home/user\n/opt/tools:/bin\n"


def test_busybox_image_keeps_its_settings(templates, registry):
    image = Image(busybox_layer(), Env=["COLOUR=a=b"], User="app", WorkingDir="/srv/app")
    templates.build("--image", registry.push("busybox:1", image))
    assert templates.run("echo $COLOUR $(id -u):$(id -g) $PWD") == "a=b 1234:4321 /srv/app\n"


def test_image_with_no_shell_is_chosen_from_its_index_and_runs(templates, registry):
    foreign = Image(tar(file("greeting", "wrong")), architecture="arm64")
    templates.build("--image", registry.push("bare:1", foreign, Image(shell_less_layer())))
    with templates.sandbox() as box:
        said, _ = templates.ctl("sandbox", "exec", box, "--", "/bin/cat", "/greeting")
    assert said == "no shell here\n"


def test_private_registry_wants_the_right_credentials(templates, private):
    name = private.push("secret:1", Image(shell_less_layer()))
    login = b64encode(f"{private.USER}:{private.PASSWORD}".encode()).decode()
    templates.write({"auth.json": json.dumps({"auths": {private.host: {"auth": login}}})})
    templates.build("--image", name, "--authfile", "auth.json")

    assert "credentials are wrong or missing" in templates.build("--image", name, fails=True)
    with pytest.raises(BuildException, match="credentials are wrong or missing"):
        Template.build(Template().from_image(name, private.USER, "wrong"), templates.name)


def test_each_failure_to_pull_has_its_own_message(templates, registry):
    arm = Image(tar(file("a")), architecture="arm64")
    riscv = Image(tar(file("b")), architecture="riscv64")
    tampered = Image(tar(file("c", "tampered with")))
    cases = {
        f"{registry.host}/nothing:1": "no such image",
        registry.push("arm:1", arm): "wrong architecture: it is for linux/arm64",
        registry.push("foreign:1", arm, riscv): "wrong architecture: it has nothing for",
        registry.push("tampered:1", tampered): "does not match its digest",
        registry.push("large:1", Image(tar(file("zeros", bytes(17 << 20))))): "limit of 16 MiB",
        "other.test/image:1": "does not pull from that registry",
    }
    blob = registry.blob_path(tampered.layers[0]["digest"])
    blob.write_bytes(blob.read_bytes()[:-1] + b"!")
    for image, message in cases.items():
        assert message in templates.build("--image", image, fails=True)


def test_archives_of_each_kind_build_and_are_checked(templates, tmp_path):
    image = Image(busybox_layer(), tar(file("mark", "from an archive")))
    image.write(tmp_path / "layout")
    save = ["skopeo", "copy", "--quiet", "oci:layout:latest", "docker-archive:saved.tar"]
    subprocess.run(save, cwd=tmp_path, check=True)
    with tarfile.open(tmp_path / "layout.tar", "w") as archive:
        archive.add(tmp_path / "layout", ".")
    for path in ["saved.tar", "layout.tar"]:
        templates.build("--archive", path)
        assert templates.run("cat /mark") == "from an archive"

    saved = (tmp_path / "saved.tar").read_bytes()
    templates.write({"saved.tar": saved.replace(b"from an archive", b"FROM AN ARCHIVE")})
    templates.write({f"layout/blobs/{image.layers[1]['digest'].replace(':', '/')}": "other"})
    for path in ["saved.tar", "layout"]:
        assert "does not match its digest" in templates.build("--archive", path, fails=True)
    templates.write({"saved.tar": "not an archive" * 100})
    assert "archive is damaged" in templates.build("--archive", "saved.tar", fails=True)


LONG = "t/" + "long-name/" * 14 + "end-" * 40
LOWER = [
    folder("t"),
    file("t/replaced", "old"),
    file("t/becomes-folder", "a file"),
    file("t/becomes-file/inside", "x"),
    file("t/removed", "x"),
    file("t/opaque/hidden", "x"),
    file("t/opaque/kept/hidden", "x"),
    file("t/lower", "linked to from above"),
    folder("t/real"),
    symlink("t/through", "real"),
    file("t/café ☕", "not ASCII"),
    file(LONG, "long", uid=1234, gid=4321),
    *(file(f"t/many/{'n' * (i % 40)}{i}", str(i)) for i in range(300)),
    file("t/many/!first", "sorts before the dots"),
]
UPPER = [
    file("t/source", "new" * 3000, 0o4755),
    hardlink("t/replaced", "t/source"),
    hardlink("t/second-name", "t/lower"),
    folder("t/becomes-folder"),
    file("t/becomes-folder/inside", "y"),
    file("t/becomes-file", "now a file"),
    file("t/.wh.removed"),
    folder("t/opaque/kept"),
    file("t/opaque/kept/new", "z"),
    file("t/opaque/.wh..wh..opq"),
    file("t/through/file", "by way of a link"),
    symlink("t/long-link", "/" + LONG),
    folder("t/read-only", 0o555),
    file("t/read-only/unreadable", "secret", 0o000),
]
LISTING = """find t ! -type d -exec stat -c '%n %F %a %u:%g %h %s %Y' {} + | sort
find t -type d -exec stat -c '%n %a %u:%g' {} + | sort
find t -type f -exec md5sum {} + | sort
find t -type l -exec readlink {} ';' | sort"""


def test_layers_give_the_tree_that_umoci_unpacks(templates, tmp_path):
    Image(busybox_layer(), tar(*LOWER), tar(*UPPER)).write(tmp_path / "layout")
    subprocess.run("umoci raw unpack --image layout:latest root".split(), cwd=tmp_path, check=True)
    expected = subprocess.check_output(
        ["chroot", tmp_path / "root", "/bin/sh", "-c", LISTING], text=True
    )
    templates.build("--archive", "layout")
    listed = templates.run(f"cd /; {LISTING}")
    assert listed == expected
    assert "t/replaced regular file 4755 0:0 2 9000" in listed


def test_no_layer_reaches_outside_its_root(templates, tmp_path):
    outside = tmp_path / "outside"
    templates.write({"outside/victim": "untouched"})
    lower = tar(symlink("out", str(outside)), symlink("up", "../" * 30), file(f"{outside}/victim"))
    upper = tar(
        file("out/.wh.victim"),
        file("out/written", "1"),
        file(f"up{outside}/by-link", "2"),
        file("../" * 30 + f"{outside}/by-dots", "3"),
        hardlink("early", "late"),
        file("late", "4"),
    )
    Image(busybox_layer(), lower, upper).write(tmp_path / "layout")
    templates.build("--archive", "layout")
    assert templates.run(f"cd {outside}; ls; cat * /early") == "by-dots\nby-link\nwritten\n3214"
    assert {path.name: path.read_text() for path in outside.iterdir()} == {"victim": "untouched"}

    Image(tar(hardlink("stolen", f"../../../..{outside}/victim"))).write(tmp_path / "thief")
    assert "hard link" in templates.build("--archive", "thief", fails=True)
