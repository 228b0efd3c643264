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


@pytest.fixture(scope="module")
def certify(namespace, tmp_path_factory):
    """Makes a Secret as cert-manager would."""
    folder = tmp_path_factory.mktemp("certificates")

    def issue(name, *arguments):
        key = ["-newkey", "rsa:2048", "-nodes", "-keyout", f"{name}.key"]
        run("openssl", "req", "-x509", *key, "-out", f"{name}.crt", *arguments, cwd=folder)

    def certify(secret, host):
        issue(
            "tls",
            *("-subj", "/O=semel", "-CA", "ca.crt", "-CAkey", "ca.key"),
            *("-addext", "basicConstraints=CA:FALSE", "-addext", f"subjectAltName=DNS:{host}"),
            *("-addext", "extendedKeyUsage=serverAuth,clientAuth"),
        )
        files = {name: (folder / name).read_text() for name in ("tls.crt", "tls.key", "ca.crt")}
        namespace.create("Secret", secret, stringData=files)

    issue("ca", "-subj", "/CN=authority")
    return certify
