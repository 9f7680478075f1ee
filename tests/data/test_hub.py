"""Downloading a backbone, from a hub of our own."""

import http.server
import json
import socket

import huggingface_hub
import pytest
from data.samples import pictures, read, refusal, serving, write_backbone, write_video

from abg_fast.data.items import fingerprint


@pytest.fixture
def video(tmp_path):
    return write_video(tmp_path / "a.mp4", pictures(40))


@pytest.fixture
def hub(tmp_path, monkeypatch):
    """A hub of our own with the model team/resnet, and the paths that it was asked for."""
    folder, asked, commit = write_backbone(tmp_path / "served"), [], "c" * 40
    files = [{"rfilename": path.name, "size": path.stat().st_size} for path in folder.iterdir()]
    tree = [
        {"type": "file", "path": file["rfilename"], "size": file["size"], "oid": "0" * 40} for file in files
    ]

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            asked.append(self.path)
            status, headers, body = 200, {"X-Repo-Commit": commit}, b""
            if "team/gated" in self.path:
                status, headers = 401, {"X-Error-Code": "GatedRepo", "X-Error-Message": "Accept its licence."}
            elif "team/resnet" not in self.path:
                status, headers = 401, {"X-Error-Code": "RepoNotFound"}
            elif "/resolve/" in self.path:
                name = self.path.rpartition("/")[2]
                headers["ETag"], body = f'"{fingerprint(name)}"', (folder / name).read_bytes()
            else:
                facts = (
                    tree if "/tree/" in self.path else {"id": "team/resnet", "sha": commit, "siblings": files}
                )
                body = json.dumps(facts).encode()
            self.send_response(status)
            for header in (headers | {"Content-Length": len(body)}).items():
                self.send_header(*header)
            self.end_headers()
            self.wfile.write(body if self.command == "GET" else b"")

        do_HEAD = do_GET

    def only_ours(host, *rest, look_up=socket.getaddrinfo, **named):
        assert host == "127.0.0.1"
        return look_up(host, *rest, **named)

    with serving(Handler) as address:
        settings = {
            "ENDPOINT": address,
            "HUGGINGFACE_CO_URL_TEMPLATE": address + "/{repo_id}/resolve/{revision}/{filename}",
            "HF_HUB_CACHE": str(tmp_path / "hub"),
            "HF_HUB_OFFLINE": False,
            "HF_HUB_ETAG_TIMEOUT": 10,
            "HF_HUB_DISABLE_IMPLICIT_TOKEN": True,
        }
        for name, value in settings.items():
            monkeypatch.setattr(huggingface_hub.constants, name, value)
        monkeypatch.setattr(socket, "getaddrinfo", only_ours)
        for name in ("model_info", "snapshot_download"):
            monkeypatch.setattr(huggingface_hub, name, getattr(huggingface_hub.HfApi(address), name))
        yield asked


def test_a_download_is_announced_and_made_once(tmp_path, video, hub, caplog):
    first = read(video, backbone="team/resnet")
    assert "Downloading team/resnet (at most " in caplog.text
    hub.clear()
    assert (read(video, backbone="team/resnet").backbone, hub) == (first.backbone, [])
    (settings,) = (tmp_path / "hub").glob("*/snapshots/*/preprocessor_config.json")
    settings.unlink()  # as AutoModel alone leaves the cache
    assert read(video, backbone="team/resnet").backbone == first.backbone


def test_the_hub_explains_what_it_does_not_give(video, hub):
    assert "Accept its licence." in refusal(video, backbone="team/gated")
    assert "Repository Not Found" in refusal(video, backbone="team/resent")
