"""Opens the executor on Ray for a planned run. Every refusal comes before the first trial."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from importlib.util import find_spec

from dsh_provider.secrets.masking import Masker

from ..errors import RefusalError
from .executor import Cluster
from .inventory import Relocation, files_of, real
from .mirror import pack
from .requirements import Requirements, require_portable
from .work import SlotResources, Variables, Work


@contextmanager
def open_cluster(address: str, slots: int, work: Work) -> Iterator[Cluster]:
    """Check that the run can go to a cluster, connect to Ray, and yield the executor."""
    require_portable(work)
    if find_spec("ray") is None:
        raise RefusalError(
            '--cluster needs Ray; `uv pip install "dsh-evals[ray] @ git+URL"`, '
            "on Python 3.11 to 3.14"
        )
    lab, resources, variables = work.lab, SlotResources.of(work), Variables.of(work)
    requirements, files = Requirements.of(work, variables.sent), files_of(work)

    import ray

    from .actor import RemoteSlot, RunSetup
    from .connection import connected, require_usable_workers

    with connected(address, slots, resources):
        require_usable_workers(resources, requirements)
        setup = RunSetup(
            run=lab.id,
            requirements=requirements,
            chunks={digest: ray.put(chunk) for digest, chunk in pack(files, lab.keys)},
            datasets=real(work.project.datasets),
            protected=lab.exam.protected,
            exam=sorted(lab.exam.paths),
            covered=sorted(lab.exam.covered),
            private=sorted(lab.exam.private),
            inputs=sorted(map(real, lab.exam.input_folders)),
        )
        relocation, unsent_keys = Relocation(work), Masker(lab.keys - variables.keys)
        start_worker = partial(RemoteSlot, resources, setup, variables, relocation, unsent_keys)
        yield Cluster(lab, resources, start_worker)
