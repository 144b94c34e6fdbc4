import pytest
from harness.internet import PRIVATE, Internet
from harness.templates import Templates


@pytest.fixture
def internet(tmp_path):
    with Internet(tmp_path) as world:
        yield world


@pytest.mark.on_host
def test_a_step_reaches_the_internet_and_no_private_address(internet, new_cluster, tmp_path):
    (internet.files / "page").write_text("fetched")
    templates = Templates(
        new_cluster(CUBE_NODE_POOL="0", **internet.settings), tmp_path / "context"
    )
    step = f"curl -fsS web.test/page >/got && ! curl -fsS --connect-timeout 1 {PRIVATE[0]}/page"
    templates.build(dockerfile=f"FROM template:base\nRUN {step}")
    assert templates.run("cat /got") == "fetched"
