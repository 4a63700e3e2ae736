"""Backbones, their revisions and their cache, with stand-ins for the packages and the Hub."""

import pickle
import sqlite3
import sys
import time
import types
from contextlib import closing

import numpy as np
import pandas as pd
import pytest
import torch
from torch.testing import assert_close

from robustgen import RobustClassifier, load
from robustgen.data import backbones, cache
from robustgen.data.encoding import fit_encoder

PHOTOS = np.random.default_rng(0).integers(0, 256, (40, 70, 70, 3), dtype=np.uint8)
TEXTS = [f"this is text {i}" + " and so on" * (i % 5) for i in range(40)]
both = pytest.mark.parametrize("X", [PHOTOS, TEXTS], ids=["photos", "text"])


def restart():
    backbones._load_timm.cache_clear()
    backbones._load_sentences.cache_clear()


def cached():
    with closing(sqlite3.connect(cache.cache_path())) as database:
        return database.execute("SELECT count(*) FROM training").fetchone()[0]


@pytest.fixture
def hub(monkeypatch, tmp_path):
    """Commit "one" has a gain of 1 and any other of -1. `disk` has the commit that each revision was fetched as."""
    hub = types.SimpleNamespace(embedded=0, main="one", disk={}, online=True, requests=0, gain=1.0, devices=[])

    def fetch(revision):
        if revision not in hub.disk:
            assert hub.online, "The loader would retry for a minute."
            commit = revision or hub.main
            hub.disk |= {revision: commit, commit: commit}
        return hub.gain * (1 if hub.disk[revision] == "one" else -1)

    def metadata(url, timeout):
        hub.requests += 1
        if not hub.online:
            raise RuntimeError("no route")

    class Tiny(torch.nn.Linear):
        def __init__(self, name, pretrained_cfg_overlay=None, **options):
            super().__init__(48, 5)
            self.gain = fetch(pretrained_cfg_overlay and pretrained_cfg_overlay["hf_hub_id"].split("@")[1])

        def forward(self, images):
            hub.embedded += len(images)
            return self.gain * super().forward(images.flatten(1))

    class SentenceTransformer(list):
        def __init__(self, name, device, revision, local_files_only, trust_remote_code):
            assert trust_remote_code is False
            hub.devices.append(device)
            self.gain, encoder = fetch(revision), types.SimpleNamespace(layer=[*range(6)])
            self.append(types.SimpleNamespace(auto_model=types.SimpleNamespace(encoder=encoder)))

        def tokenizer(self, texts, truncation):
            return {"input_ids": [text.split() for text in texts]}

        def encode(self, texts, **options):
            hub.embedded += len(texts)
            depth = len(self[0].auto_model.encoder.layer)
            return self.gain * np.array([[len(text), text.count("1"), depth] for text in texts])

    config = {"mean": [0.5] * 3, "std": [0.5] * 3, "input_size": (3, 4, 4)}
    modules = {
        "timm": {
            "create_model": Tiny,
            "get_pretrained_cfg": lambda name: types.SimpleNamespace(hf_hub_id=f"timm/{name}"),
            "data": types.SimpleNamespace(resolve_model_data_config=lambda model: config),
        },
        "sentence_transformers": {"SentenceTransformer": SentenceTransformer},
        "huggingface_hub": {
            "try_to_load_from_cache": lambda repo, name, revision: revision in hub.disk and f"{hub.disk[revision]}/x",
            "hf_hub_url": lambda *parts, revision: "",
            "get_hf_file_metadata": metadata,
        },
    }
    for name, content in modules.items():
        monkeypatch.setitem(sys.modules, name, types.SimpleNamespace(**content))
    monkeypatch.setitem(backbones.DEFAULTS, "images", "tiny")
    monkeypatch.setattr(backbones.Backbone, "installed", staticmethod(lambda medium: True))
    monkeypatch.setenv("ROBUSTGEN_CACHE", str(tmp_path / "cache"))
    monkeypatch.delenv("ROBUSTGEN_CACHE_MB", raising=False)
    restart()
    yield hub
    restart()


@both
def test_training_inputs_are_embedded_once_and_no_others_are_cached(hub, X):
    state = torch.get_rng_state()
    encoder = fit_encoder(X[:20])
    Z = encoder.transform(X[:20])
    assert encoder.kind == "embedding" and abs(Z.square().mean() - 1) < 1e-4
    assert torch.equal(encoder.transform(X[19::-1]), Z.flip(0))
    assert torch.equal(fit_encoder(X[:20]).transform(X[:20]), Z)
    assert hub.embedded == 21  # One more than the inputs, for the signature.
    assert torch.equal(torch.get_rng_state(), state)
    assert sys.platform == "win32" or cache.cache_path().stat().st_mode & 0o077 == 0
    before = cache.cache_path().read_bytes()
    encoder.transform(X)
    assert cached() == 20 and cache.cache_path().read_bytes() == before

    assert cache.clear_cache() == len(before) and cache.clear_cache() == 0
    assert_close(encoder.transform(X[:20]), Z)
    assert not cache.cache_path().exists()
    cache.cache_path().write_text("damaged")
    assert_close(fit_encoder(X[:20]).transform(X[:20]), Z)


@both
def test_without_a_cache_a_fit_still_embeds_once(hub, X, monkeypatch):
    monkeypatch.setenv("ROBUSTGEN_CACHE_MB", "0")
    fit_encoder(X).transform(X)
    assert hub.embedded == 41 and not cache.cache_path().parent.exists()
    monkeypatch.setenv("ROBUSTGEN_CACHE_MB", "lots")
    with pytest.raises(ValueError, match="ROBUSTGEN_CACHE_MB"):
        fit_encoder(X)


def test_a_fit_and_a_prediction_embed_each_text_of_a_table_once(hub, monkeypatch):
    monkeypatch.setenv("ROBUSTGEN_CACHE_MB", "0")
    X = pd.DataFrame({"size": np.arange(40) % 7 / 2, "note": TEXTS})
    model = RobustClassifier(steps=4, radius=0).fit(X, [len(text) > 30 for text in TEXTS])
    assert hub.embedded == 41
    model.predict(X[:9])
    assert hub.embedded == 50 and not model.encoder_.parts[0][1].backbone._held


def test_the_cache_drops_what_is_oldest_stale_or_from_the_first_release(hub, monkeypatch):
    cache.cache_path().parent.mkdir()
    with closing(sqlite3.connect(cache.cache_path())) as old, old:
        old.execute("CREATE TABLE vectors AS SELECT 'a private prediction'")
    monkeypatch.setenv("ROBUSTGEN_CACHE_MB", "0.2")
    keys = [b"%d" % i for i in range(300)]
    for start in range(0, 300, 50):
        cache.remember((key, bytes(1536)) for key in [*keys[start : start + 50], keys[0]])
        assert cache.cache_path().stat().st_size <= 200_000
    assert b"private" not in cache.cache_path().read_bytes()
    assert {keys[0], *keys[-50:]} <= set(cache.recall(keys)) and not cache.recall(keys[1:150])
    later = time.time() + 31 * 86_400
    monkeypatch.setattr(cache, "time", types.SimpleNamespace(time=lambda: later))
    cache.remember([(b"new", b"")])
    assert cached() == 1


@both
@pytest.mark.filterwarnings("ignore:The features predict")
def test_a_saved_model_asks_for_its_own_revision(hub, X, tmp_path):
    model = RobustClassifier(steps=4, radius=0).fit(X, np.arange(40) % 2)
    model.save(tmp_path / "model.safetensors")
    hub.main, hub.disk = "two", {}
    cache.clear_cache()
    restart()
    for copy in load(tmp_path / "model.safetensors"), pickle.loads(pickle.dumps(model)):
        np.testing.assert_allclose(copy.predict_proba(X), model.predict_proba(X), atol=1e-6)
    assert hub.disk == {"one": "one"}
    hub.gain = -1.0
    restart()
    with pytest.raises(ValueError, match="other weights"):
        load(tmp_path / "model.safetensors").predict(X)


@both
def test_offline_the_hub_is_asked_once_and_not_at_all_for_what_is_downloaded(hub, X):
    hub.online = False
    with pytest.warns(UserWarning, match="without a backbone.*no route"):
        assert "embedded" not in str(fit_encoder(X).describe())
    assert hub.requests == 1
    with pytest.raises(OSError, match="not downloaded"):
        fit_encoder(X, backbone="named")
    hub.disk, hub.requests = {None: "one", "one": "one"}, 0
    assert "embedded" in str(fit_encoder(X).describe()) and not hub.requests


def test_a_gpu_that_is_absent_is_not_asked_for(hub, monkeypatch):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    stored = pickle.dumps(backbones.Backbone("named", "text", "cuda:1"))
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 0)
    monkeypatch.setattr(torch.accelerator, "is_available", lambda: True)  # As on a Mac.
    pickle.loads(stored).embed(["text"])
    assert hub.devices == ["cuda:1", "cpu"]


def test_the_default_reads_both_ends_with_four_layers_and_a_named_model_everything(hub):
    texts = ["1" + " x" * 1000 + "1", "a b c", "1"]
    brief, whole = (backbones.choose_backbone(name, "text", "cpu") for name in ("auto", backbones.DEFAULTS["text"]))
    assert brief.embed(texts).tolist() == [[501, 2, 4], [5, 0, 4], [1, 1, 4]]
    assert whole.embed(texts)[0].tolist() == [2002, 2, 6]
