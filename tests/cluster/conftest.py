import pytest

from dsh_evals.grading.promptfoo.install import ensure_installed
from support.cluster import open_cluster, require_hosts


@pytest.fixture(scope="session", autouse=True)
def _ready():
    require_hosts()
    ensure_installed()


@pytest.fixture
def cluster():
    """With no worker yet."""
    with open_cluster() as opened:
        yield opened


@pytest.fixture
def project(cluster, request):
    return cluster.project(request.node.name)
