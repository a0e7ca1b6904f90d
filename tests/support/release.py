"""A registry on loopback that demands a token, and the Secrets that HyperShift keeps for a pool."""

import base64
import gzip
import hashlib
import io
import json
import ssl
import tarfile

import trustme

from poolwright.testing import Response
from poolwright.testing._http import LoopbackServer

PASSWORD = "registry-password"
_INDEX = "application/vnd.oci.image.index.v1+json"


def encoded(content):
    return base64.b64encode(content if isinstance(content, bytes) else content.encode()).decode()


def layer(files):
    archive = io.BytesIO()
    with tarfile.open(fileobj=archive, mode="w:gz") as tar:
        for name, text in files.items():
            member = tarfile.TarInfo(name)
            member.size = len(text)
            tar.addfile(member, io.BytesIO(text.encode()))
    return archive.getvalue()


class Registry:
    def __init__(self, folder, tls=True):
        authority, context = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        authority.issue_cert("127.0.0.1").configure_cert(context)
        self.ca_file = folder / "registry-ca.pem"
        authority.cert_pem.write_to_path(str(self.ca_file))
        self.server = LoopbackServer(self._answer, context if tls else None)
        self.host = self.server.url.partition("//")[2]
        self.content, self.served = {}, []

    def _store(self, content):
        content = content if isinstance(content, bytes) else json.dumps(content).encode()
        digest = f"sha256:{hashlib.sha256(content).hexdigest()}"
        self.content[digest] = content
        return digest

    def publish(self, version, tag="latest", **data):
        """Publish a release with this boot-image data. Return its image by tag and by digest."""
        daemon = {"name": "machine-config-operator", "from": {"name": f"registry.invalid/mco:{version}"}}
        references = {"metadata": {"name": version}, "spec": {"tags": [daemon]}}
        boot_images = {"data": {key: json.dumps(value) for key, value in data.items()}}
        layers = [
            b"the base image, which nobody should need to read",
            layer({"release-manifests/0000_50_installer_coreos-bootimages.yaml": json.dumps(boot_images)}),
            layer({"./release-manifests/image-references": json.dumps(references)}),
        ]
        manifest = self._store({"layers": [{"digest": self._store(each)} for each in layers]})
        index = self._store(
            {"mediaType": _INDEX, "manifests": [{"digest": manifest, "platform": {"os": "linux"}}]}
        )
        self.content[tag] = self.content[index]
        return f"{self.host}/ocp/release:{tag}", f"{self.host}/ocp/release@{index}"

    def _answer(self, request):
        authorization = request.headers.get("Authorization")
        if request.path == "/token":
            allowed = authorization == f"Basic {encoded(f'puller:{PASSWORD}')}"
            return Response(200, {"token": "pull-token"}) if allowed else Response(401, {})
        if authorization != "Bearer pull-token":
            challenge = (
                f'Bearer realm="{self.server.url}/token",service="test",scope="repository:ocp/release:pull"'
            )
            return Response(401, {}, {"WWW-Authenticate": challenge})
        kind, reference = request.path.split("/")[-2:]
        self.served.append(kind)
        return Response(200, self.content[reference]) if reference in self.content else Response(404, {})

    def pull_secret(self, password=PASSWORD):
        auths = {
            "other.invalid": {"auth": encoded("no:no")},
            f"{self.host}/ocp": {"auth": encoded(f"puller:{password}")},
        }
        return secret("pull-secret", "clusters", **{".dockerconfigjson": json.dumps({"auths": auths})})


def secret(name, namespace="clusters-demo", annotations=None, **data):
    metadata = {"name": name, "namespace": namespace, "annotations": annotations}
    return {
        "apiVersion": "v1",
        "kind": "Secret",
        "metadata": metadata,
        "data": {k: encoded(v) for k, v in data.items()},
    }


def pool_secret(kind, digest, pool="workers", notes=None, **data):
    annotations = {
        f"hypershift.openshift.io/{key}": value
        for key, value in {"nodePool": f"clusters/{pool}", **(notes or {})}.items()
    }
    return secret(f"{kind}-{pool}-{digest}", annotations=annotations, **data)


def token_secret(digest, release, config="", token="first-token", **rest):
    packed = encoded(gzip.compress(f"kind: MachineConfig\nmetadata: {{name: core}}\n---\n{config}".encode()))
    return pool_secret("token", digest, token=token, release=release, config=packed, **rest)
