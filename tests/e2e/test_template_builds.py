"""Dockerfiles and the SDK's builds, their cache, and the names of what they make."""

import gzip
import re
import subprocess

import httpx
import pytest
from e2b import BuildException, Sandbox, Template, wait_for_port
from harness import scaled, wait_until
from harness.cluster import ROOT
from harness.images import Image, busybox_layer, file, tar
from harness.templates import Templates

FROM = "FROM template:base\n"


@pytest.fixture
def templates(cluster, tmp_path):
    client = Templates(cluster, tmp_path)
    yield client
    client.api("DELETE", f"/templates/{client.name}")


@pytest.mark.lab
def test_an_image_with_a_step_and_a_server_is_ready_at_once(templates, tmp_path):
    """One build through the API itself, since in the lab each boot is dear."""
    layout = Image(busybox_layer(), tar(file("old/file"), file("gone"))).write(tmp_path / "layout")
    blobs = [path for path in layout.rglob("*") if path.is_file()]
    archive = tar(*(file(str(path.relative_to(layout)), path.read_bytes()) for path in blobs))
    request = {"name": templates.name, "cpuCount": 1, "memoryMB": 128}
    build = templates.api("POST", "/v3/templates", json=request).json()["buildID"]
    link = templates.api("GET", f"/templates/{templates.name}/files/{templates.name}").json()
    httpx.put(link["url"], content=archive, trust_env=False, timeout=scaled(60)).raise_for_status()

    step = "rm -r /old /gone && mkdir /old && echo new >/old/new && ln /old/new /linked"
    fetch = "wget -qO- 127.0.0.1:8000/new"
    recipe = {
        "stages": [{"fromArchive": templates.name, "steps": [{"type": "RUN", "args": [step]}]}],
        "startCmd": "httpd -f -p 8000 -h /old",
        "readyCmd": fetch,
    }
    path = f"/templates/{templates.name}/builds/{build}"
    templates.api("POST", f"/v2{path}", json=recipe).raise_for_status()

    def outcome():
        status = templates.api("GET", f"{path}/status?logsOffset=1000&waitMs=10000").json()
        return status["status"] != "building" and status

    assert wait_until(outcome, "the build", timeout=240).get("reason") is None
    script = f"{fetch}; ls /old; stat -c %h /linked; test ! -e /gone"
    assert templates.run(script) == "new\nnew\n2\n"


def test_dockerfile_instructions_do_what_dockers_do(templates):
    templates.write(
        {
            ".dockerignore": "**/*.log\n!src/keep.log\n",
            "src/main.txt": "main",
            "src/keep.log": "",
            "src/deep/debug.log": "",
            "a b.conf": "",
            "bundle.tgz": gzip.compress(tar(file("unpacked/file", "from ADD"))),
        }
    )
    dockerfile = r"""
ARG BASE=template:base
FROM $BASE AS unused
RUN exit 1
FROM ${BASE} AS tool
ARG VERSION=0
RUN <<END
mkdir /out
echo "v$VERSION" >/out/version
END
FROM $BASE
ENV APP=/srv/app GREETING="hello there" PATH=/opt/bin:$PATH
WORKDIR $APP
COPY --chown=user:root --chmod=640 src/ *.conf ./
COPY --from=tool /out/version ${APP}/
ADD bundle.tgz /opt
COPY --chmod=755 <<'END' /opt/bin/greet
#!/bin/sh
echo "$GREETING"
END
USER user
RUN ["sh", "-c", "greet >/tmp/greeted"]
"""
    templates.build("--build-arg", "VERSION=1 'two'", dockerfile=dockerfile)
    script = """whoami; pwd; echo "[$VERSION]"; find . -type f | sort; stat -c '%U:%G %a' main.txt
        cat version /tmp/greeted
        cat /opt/unpacked/file"""
    assert templates.run(script).splitlines() == [
        *["user", "/srv/app", "[]", "./a b.conf", "./keep.log", "./main.txt", "./version"],
        *["user:root 640", "v1 'two'", "hello there", "from ADD"],
    ]


@pytest.mark.not_on("gvisor", "its files have no extended attributes")
def test_a_copy_between_stages_keeps_extended_attributes(templates):
    templates.build(
        dockerfile=f"""{FROM.strip()} AS first
RUN touch /file && python3 -c "import os; os.setxattr('/file', 'user.note', b'kept')"
{FROM.strip()}
COPY --from=first /file /copy
"""
    )
    read = "import os; print(os.getxattr('/copy', 'user.note'))"
    assert templates.run(f'python3 -c "{read}"') == "b'kept'\n"


@pytest.mark.parametrize("source", ["data.txt", "d*.txt"])
def test_a_changed_file_rebuilds_just_the_steps_after_it(templates, source):
    dockerfile = f"""{FROM.strip()} AS first
RUN date +%s%N >/before # {templates.name}
ENV PLACE=/somewhere
COPY {source} /in/
FROM first
COPY --from=first /in/*.txt $PLACE/
RUN date +%s%N >/after
"""

    def build(*options, **files):
        templates.write({f"{name}.txt": text for name, text in files.items()})
        templates.build(*options, dockerfile=dockerfile)
        return templates.run("cat /before /after /somewhere/data.txt").split()

    before, after, data = build(data="one", other="x")
    assert data == "one"
    assert build(other="y") == [before, after, "one"]
    same, later, data = build(data="two")
    assert (same, data) == (before, "two") and later != after
    if source == "data.txt":
        assert build("--no-cache")[0] != before


def test_more_steps_than_layers_are_merged_with_their_removals(templates):
    templates.write({f"file{i}": str(i) for i in range(12)})
    copies = [f"COPY file{i} /many/" for i in range(12)]
    removal = "RUN rm -r /many/file0 /etc/debian_version /etc/apt; mkdir /etc/apt"
    templates.build(dockerfile="\n".join([FROM, copies[0], removal, *copies[1:]]))
    listed = templates.run("ls -A /etc/apt; ls /many; test ! -e /etc/debian_version").split()
    assert listed == sorted(f"file{i}" for i in range(1, 12))


def test_rebuild_switches_the_name_and_a_failed_one_does_not(templates):
    templates.build(dockerfile=f"{FROM}RUN echo one >/version")
    with templates.sandbox() as box:
        log = templates.build(dockerfile=f"{FROM}ENV A=b\nRUN echo oh no >&2; exit 7", fails=True)
        assert "step 2 (RUN echo oh no >&2; exit 7): exit code 7; its last output:" in log
        assert log.endswith("oh no\n")
        assert templates.run("cat /version") == "one\n"

        templates.build(dockerfile=f"{FROM}RUN echo two >/version")
        assert templates.run("cat /version") == "two\n"
        templates.ctl("template", "delete", templates.name)
        assert templates.shell(box, "cat /version") == "one\n"
    assert "not found" in templates.ctl("sandbox", "create", templates.name, fails=True)[1]


def test_start_command_that_fails_fails_the_build(templates):
    options = ["--start", "echo no database; exit 3", "--ready", "false"]
    assert "no database" in templates.build(*options, dockerfile=FROM, fails=True)
    assert "no finished build" in templates.ctl("sandbox", "create", templates.name, fails=True)[1]


def test_sdk_build_is_serving_when_its_sandbox_is_made(templates, tmp_path):
    templates.write({"site/index.html": "hello", "site/skipped.txt": ""})
    recipe = (
        Template(file_context_path=tmp_path)
        .from_base_image()
        .set_envs({"SITE": "/home/user/www", "PATH": "/extra:$PATH"})
        .copy("site/*.html", "www")
        .run_cmd("whoami >/by-root", user="root")
        .run_cmd("echo logged line")
        .set_workdir("www")
        .set_start_cmd("python3 -m http.server -b 127.0.0.1 8000", wait_for_port(8000))
    )
    log = []
    options = {"cpu_count": 1, "memory_mb": 384, "skip_cache": True, "on_build_logs": log.append}
    Template.build(recipe, templates.name, **options)
    assert "logged line" in [entry.message for entry in log]

    box = Sandbox.create(templates.name, request_timeout=scaled(120))
    script = "curl -s localhost:8000; echo; stat -c %U *; cat /by-root; echo $SITE ${PATH%%:*}"
    said, info = box.commands.run(script, timeout=scaled(60)).stdout, box.get_info()
    box.kill()
    assert said == "hello\nuser\nroot\n/home/user/www /extra\n"
    assert (info.cpu_count, info.memory_mb) == (1, 384)


def test_sdk_is_told_which_step_failed(templates):
    recipe = Template().from_base_image().run_cmd("whoami", user="nobody2")
    with pytest.raises(BuildException, match="step 1 .* invalid username: 'nobody2'"):
        Template.build(recipe, templates.name)


def test_tags_name_builds(templates):
    name = templates.name
    for version in ["v1", "v2"]:
        templates.build(dockerfile=f"{FROM}ENV VERSION={version}", name=f"{name}:{version}")
    assert "tag 'default'" in templates.ctl("sandbox", "create", name, fails=True)[1]
    first = Template.assign_tags(f"{name}:v1", ["default", "stable"]).build_id
    assert templates.run("echo $VERSION") == "v1\n"
    assert templates.run("echo $VERSION", f"{name}:v2") == "v2\n"

    Template.remove_tags(name, ["v1", "v2"])
    tags = {tag.tag: tag.build_id for tag in Template.get_tags(name)}
    assert tags == {"default": first, "stable": first}
    assert Template.get_info(name).default_build.build_id == first
    assert [sorted(build.tags) for build in Template.list_builds(name).next_items()] == [
        [],
        ["default", "stable"],
    ]
    assert Template.exists(name) and Template.exists("base") and not Template.exists(f"{name}x")
    assert name in templates.ctl("template", "list")[0]
    assert "default stable" in templates.ctl("template", "builds", name)[0]
    logs = templates.api("GET", f"/templates/{name}/builds/{first}/logs?direction=backward&limit=1")
    assert [entry["step"] for entry in logs.json()["logs"]] == ["finalize"]


def test_teams_share_nothing_until_a_template_is_public(templates):
    other = templates.of_new_team()
    dockerfile = f"{FROM}RUN echo {templates.name} >/mark"
    templates.build(dockerfile=dockerfile)
    assert "CACHED" in templates.build(dockerfile=dockerfile)
    assert "CACHED" not in other.build(dockerfile=dockerfile)

    name = f"default/{templates.name}"
    identifier = templates.api("GET", f"/templates/{templates.name}").json()["templateID"]
    for hidden in [name, identifier, templates.name]:
        assert "not found" in other.ctl("sandbox", "create", hidden, fails=True)[1]
    assert "not found" in other.build(dockerfile=f"FROM template:{name}", fails=True)

    templates.ctl("template", "publish", templates.name)
    assert other.run("cat /mark", name) == f"{templates.name}\n"
    other.build(dockerfile=f"FROM template:{name}")
    assert other.api("DELETE", f"/templates/{identifier}").status_code == 403
    assert other.api("DELETE", f"/templates/{other.name}").status_code == 204


def test_bad_requests_are_refused_by_name(templates):
    def refusal(path, **body):
        reply = templates.api("POST", path, json=body)
        assert reply.status_code in (400, 403), reply.text
        return reply.json()["message"]

    assert "built in" in refusal("/v3/templates", name="base")
    assert "template name" in refusal("/v3/templates", name="a b")
    assert "cpuCount" in refusal("/v3/templates", name=templates.name, cpuCount=999)
    assert "maxMemoryMB" in refusal("/v3/templates", name=templates.name, maxMemoryMB=999)

    build = templates.api("POST", "/v3/templates", json={"name": templates.name}).json()
    path = f"/v2/templates/{build['templateID']}/builds/{build['buildID']}"
    assert "fromImage" in refusal(path)
    assert "'aws'" in refusal(path, fromImage="a", fromImageRegistry={"type": "aws"})
    assert "'EXPOSE'" in refusal(path, fromTemplate="base", steps=[{"type": "EXPOSE"}])
    assert "steps[]" in refusal(path, fromTemplate="base", steps=[7])
    assert "not before it" in refusal(path, stages=[{"fromStage": 1}])

    link = templates.api("GET", f"/templates/{templates.name}/files/{'0' * 64}").json()
    assert httpx.put(link["url"] + "0", content=b"x", trust_env=False).status_code == 403
    assert "line 2: the instruction ONBUILD" in templates.build(
        dockerfile=f"{FROM}onbuild RUN true", fails=True
    )
    assert "no /missing" in templates.build(dockerfile=f"{FROM}COPY /missing /", fails=True)


def test_the_manuals_first_example_works(templates):
    """Its name is the test's own, and `cubectl` the one under test."""
    page = (ROOT / "docs/templates.md").read_text()
    script = "".join(re.findall(r"```sh\n(.*?)```", page, re.DOTALL)[:2])
    environment = templates.cluster.env
    done = subprocess.run(
        ["sh", "-ec", script.replace(" site", f" {templates.name}")],
        env=environment | {"PATH": f"{templates.cluster.bin}:{environment['PATH']}"},
        cwd=templates.folder,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0 and done.stdout.endswith("\nhello\n"), done.stderr
