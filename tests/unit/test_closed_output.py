import os
import subprocess

from support.project import CHECKOUT, PROGRAM


def test_a_task_ends_as_usual_when_nobody_reads_its_output():
    reader, writer = os.pipe()
    os.close(reader)
    with open(writer, "wb") as closed:
        done = subprocess.run(
            [PROGRAM, "domains"], cwd=CHECKOUT, stdout=closed, stderr=subprocess.PIPE, text=True
        )

    assert (done.returncode, done.stderr) == (0, "")
