import pytest
from kube import Namespace
from tools import run


@pytest.fixture(scope="module")
def namespace(request):
    """Admits only pods that meet the "restricted" standard, and is deleted afterwards."""
    namespace, failures = Namespace(), request.session.testsfailed
    print(f"\nUsing {namespace.name} in", run("kubectl", "config", "current-context"), end="")
    namespace.kubectl("create", "namespace", namespace.name)
    levels = [f"pod-security.kubernetes.io/{mode}=restricted" for mode in ("enforce", "warn")]
    namespace.kubectl("label", "namespace", namespace.name, *levels)
    yield namespace
    try:
        if request.session.testsfailed > failures:
            print(namespace.kubectl("get", "pods,events"))
            logs = [
                "--prefix",
                "--ignore-errors",
                "--tail=15",
                "-l",
                "app.kubernetes.io/name=semel",
            ]
            print(namespace.kubectl("logs", *logs))
    finally:
        namespace.kubectl("delete", "namespace", namespace.name, "--wait=false")
