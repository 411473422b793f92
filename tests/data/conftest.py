import pytest

from resight.data.crops import SPLITS, UNKNOWN
from resight.data.loader import read_crops


@pytest.fixture(autouse=True)
def cache_directory(tmp_path_factory, monkeypatch):
    cache_home = tmp_path_factory.mktemp("cache")
    monkeypatch.setenv("XDG_CACHE_HOME", str(cache_home))
    return cache_home / "resight"


@pytest.fixture
def create_tree(tmp_path):
    """Return a function that creates empty files from {directory: "name name ..."} and returns their root."""

    def create(names_by_directory, root_name="site"):
        root = tmp_path / root_name
        for directory, names in names_by_directory.items():
            (root / directory).mkdir(parents=True, exist_ok=True)
            for name in names.split():
                (root / directory / name).touch()
        return root

    return create


@pytest.fixture
def parse_table(tmp_path):
    """Return a function that writes text or bytes to a table file and reads it."""

    def parse(content, name="crops.csv"):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return read_crops(tmp_path / name)

    return parse


@pytest.fixture
def list_records():
    """Return a function that lists (path, camera name, identity code, split) for each row of a Crops."""

    def convert_to_records(crops):
        records = zip(crops.paths, crops.cameras, crops.identities.tolist(), crops.splits, strict=True)
        return [
            (path, None if camera == UNKNOWN else crops.camera_names[camera], identity, SPLITS[split])
            for path, camera, identity, split in records
        ]

    return convert_to_records
