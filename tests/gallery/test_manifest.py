import json

import pytest

import resight
from resight.gallery.manifest import FORMAT_VERSION, Manifest, read_manifest


def test_newer_format_is_rejected(tmp_path):
    (tmp_path / "gallery.json").write_text(json.dumps({"format_version": FORMAT_VERSION + 1}))
    with pytest.raises(resight.InputError, match="upgrade resight"):
        resight.open_gallery(tmp_path)


def test_added_field_does_not_break_existing_gallery(shared_gallery_directory, monkeypatch):
    class ExtendedManifest(Manifest):
        added_field: int = 7

    expected = read_manifest(shared_gallery_directory).model_dump() | {"added_field": 7}
    monkeypatch.setattr("resight.gallery.manifest.Manifest", ExtendedManifest)
    assert read_manifest(shared_gallery_directory).model_dump() == expected
