"""Killed, forked and concurrent processes, a full disk, and corrupt files."""

import errno
import json
import os
import subprocess
import sys
from unittest.mock import Mock

import pytest
from cli_runner import invoke_cli, invoke_cli_on_full_disk

import resight
from resight.errors import StorageError

# Exits without cleanup immediately before or after the first commit of a generation.
CRASHING_CLI_PROGRAM = """
import os, sys
from resight.cli.main import main
from resight.gallery import storage

crash_point = sys.argv.pop(1)
commit_generation = storage.commit_generation

def crash(*arguments):
    if crash_point == "after":
        commit_generation(*arguments)
    os._exit(9)

storage.commit_generation = crash
main()
"""

# Uses the gallery in a forked worker before and after the parent has opened it.
FORKING_PROGRAM = """
import multiprocessing, sys
import resight

directory, image_path = sys.argv[1:]

def search_and_forget():
    try:
        top_path = resight.search(image_path, gallery=directory).results[0][0]["path"]
        return resight.forget(gallery=directory, paths=top_path).erased
    except resight.InputError as error:
        return error

def run_in_forked_worker():
    with multiprocessing.get_context("fork").Pool(1) as pool:
        print(pool.apply_async(search_and_forget).get(timeout=120))

run_in_forked_worker()
resight.search(image_path, gallery=directory)
run_in_forked_worker()
"""


def read_state(gallery):
    """Return the entry count and the model id."""
    return resight.open_gallery(gallery).read(
        lambda generation: (generation.table.count_entries(), generation.manifest.model_id)
    )


@pytest.mark.parametrize(
    ("command", "crash_point"), [("index", "before"), ("upgrade", "before"), ("forget", "before"), ("forget", "after")]
)
def test_crash_leaves_consistent_state_and_retry_completes(
    gallery_directory, second_site_table, child_model_directory, image_paths, command, crash_point
):
    initial_state = read_state(gallery_directory)
    entry_count, model_id = initial_state
    match command:
        case "index":
            arguments = [second_site_table]
            final_state = (entry_count + resight.check(second_site_table, images=False).crops, model_id)
        case "upgrade":
            arguments = ["--model", child_model_directory]
            final_state = (entry_count, resight.load_model(child_model_directory).model_id)
        case "forget":
            arguments = ["--path", image_paths[0]]
            final_state = (entry_count - 1, model_id)
    command_line = [command, *arguments, "--gallery", gallery_directory]
    assert subprocess.run([sys.executable, "-c", CRASHING_CLI_PROGRAM, crash_point, *command_line]).returncode == 9

    # `index` commits its entries before it writes the next generation.
    is_committed = command == "index" or crash_point == "after"
    assert read_state(gallery_directory) == (final_state if is_committed else initial_state)
    assert resight.search(image_paths[1], gallery=gallery_directory).results[0][0]["path"] == str(image_paths[1])
    invoke_cli(*command_line)
    assert read_state(gallery_directory) == final_state
    assert len(list(gallery_directory.glob("generation-*"))) == 1


@pytest.mark.parametrize("command", ["index", "forget"])
def test_full_disk_loses_no_entries(gallery_directory, second_site_table, image_paths, command):
    initial_state = read_state(gallery_directory)
    arguments = [second_site_table] if command == "index" else ["--path", image_paths[0]]
    process = invoke_cli_on_full_disk(100_000, command, *arguments, "--gallery", gallery_directory)
    assert process.returncode == 2
    assert "disk is full" in process.stderr
    assert read_state(gallery_directory) == initial_state


def test_corrupt_embedding_is_neither_searched_nor_copied(gallery_directory, image_paths, read_rows):
    pattern = read_rows(gallery_directory, "vector")["vector"][0].values.to_numpy().tobytes()[:32]
    (data_path,) = (
        path for path in gallery_directory.rglob("*.lance") if path.is_file() and pattern in path.read_bytes()
    )
    data_path.write_bytes(data_path.read_bytes().replace(pattern, b"\x7f" * 32))
    for arguments in (["search", image_paths[0]], ["forget", "--path", image_paths[1]]):
        result = invoke_cli(*arguments, "--gallery", gallery_directory)
        assert result.exit_code == 2
        assert "is damaged" in result.stderr


@pytest.mark.parametrize(
    "pattern", ["gallery.json", "*/*.lance/data/*", "*/*.lance/_versions/*", "*/encoder.onnx", "*/profiles.*"]
)
def test_truncated_file_error_names_gallery(gallery_directory, image_paths, pattern):
    for path in gallery_directory.glob(pattern):
        path.write_bytes(path.read_bytes()[:50])
    result = invoke_cli("search", image_paths[0], "--gallery", gallery_directory)
    assert result.exit_code == 2
    assert str(gallery_directory) in result.stderr


def test_concurrent_creators_both_add_entries(first_site_table, second_site_table, model_directory, tmp_path):
    gallery = tmp_path / "gallery"
    tables = (first_site_table, second_site_table)
    command_line = [
        sys.executable,
        "-m",
        "resight",
        "index",
        "--model",
        model_directory,
        "--gallery",
        gallery,
        "--json",
    ]
    writers = [subprocess.Popen([*command_line, table], stdout=subprocess.PIPE) for table in tables]
    added_count = sum(json.loads(writer.communicate()[0])["added"] for writer in writers)
    assert read_state(gallery)[0] == added_count == sum(resight.check(table).crops for table in tables)
    assert list(tmp_path.iterdir()) == [gallery]


@pytest.mark.skipif(not hasattr(os, "fork"), reason="requires fork")
def test_forked_worker_works_unless_parent_used_gallery(gallery_directory, image_paths):
    output = subprocess.check_output(
        [sys.executable, "-c", FORKING_PROGRAM, gallery_directory, image_paths[0]], text=True
    )
    erased_count, error_message = output.splitlines()
    assert erased_count == "1"
    assert "'spawn' or 'forkserver'" in error_message


@pytest.mark.parametrize(
    "error",
    [
        MemoryError(),
        OSError(errno.ENOMEM, os.strerror(errno.ENOMEM)),
        RuntimeError("std::bad_alloc"),
        RuntimeError("can't start new thread"),
    ],
)
def test_out_of_memory_is_not_reported_as_damage(shared_gallery_directory, image_paths, monkeypatch, error):
    monkeypatch.setattr("resight.gallery.ranking.compute_person_evidence", Mock(side_effect=error))
    with pytest.raises(StorageError, match="not enough memory"):
        resight.search(image_paths[0], gallery=shared_gallery_directory)


def test_decoder_bug_is_not_reported_as_damage(gallery_directory, image_paths, monkeypatch):
    decoder_error = TypeError("bad operand type for abs(): 'str'")
    monkeypatch.setattr("resight.embedding.embedder.open_image", Mock(side_effect=decoder_error))
    with pytest.raises(TypeError):
        resight.search(image_paths[0], gallery=gallery_directory)
    with pytest.raises(TypeError):
        resight.forget(like=image_paths[0], gallery=gallery_directory)
