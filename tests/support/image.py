"""PostgreSQL's programs from the image of deploy/Dockerfile, for `make test-image`."""

from contextlib import contextmanager

import pytest

from tools.cluster import ACCOUNT, ROOT


class InImage:
    """Stands in for an Installation. The container shares /tmp, where all sockets and files are."""

    has_pgvector = True

    @property
    def extensions(self):
        pytest.skip("the image's extension folder is not ours to change")

    def __init__(self, container):
        self._container = container.get_wrapped_container()

    def execute(self, program, arguments, environment, folder):
        user = f"{ACCOUNT.pw_uid}:{ACCOUNT.pw_gid}"
        status, output = self._container.exec_run(
            [program, *arguments], user=user, environment=environment, workdir=str(folder)
        )
        return status, output.decode()


@contextmanager
def image_installation():
    from docker.errors import DockerException
    from testcontainers.core.container import DockerContainer
    from testcontainers.core.docker_client import DockerClient
    from testcontainers.core.image import DockerImage

    try:
        DockerClient().client.ping()
    except (DockerException, OSError):
        pytest.skip("no container engine answers, so the image cannot be built or run")
    with DockerImage(ROOT, dockerfile_path="deploy/Dockerfile", target="server") as image:
        container = DockerContainer(
            str(image), entrypoint=["sleep", "infinity"], pid_mode="host", network_mode="host"
        )
        container.with_volume_mapping("/tmp", "/tmp", "rw").with_volume_mapping(
            "/etc/passwd", "/etc/passwd"
        )
        with container:
            yield InImage(container)
