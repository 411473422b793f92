"""The operations that write a new generation: creating, linking, deleting entries and upgrading."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

import pyarrow as pa
from numpy.typing import NDArray

from resight.backends.device import select_device
from resight.embedding.embedder import Embedder
from resight.errors import InputError
from resight.files import write_bytes
from resight.gallery import storage, table
from resight.gallery.errors import wrap_storage_errors
from resight.gallery.generation import Generation
from resight.gallery.manifest import Manifest
from resight.gallery.person_ids import read_next_person_id, write_next_person_id
from resight.gallery.profiles import ProfileIndex, read_profile_index, write_profile_index
from resight.gallery.schema import Column, build_schema, column_to_array, match_values, replace_columns
from resight.gallery.store import Gallery
from resight.gallery.tombstones import Tombstones

if TYPE_CHECKING:
    from resight.models.model import Model

_MAX_STALE_FRACTION = 0.05
_ACCELERATOR_THRESHOLD = 50_000  # entries; for fewer, importing torch takes longer than the k-NN search on the CPU
_PARITY_IMAGE_COUNT = 8


def _write_model_copy(model: Model, generation_directory: Path) -> None:
    """Store `model` without its prototypes and classifier: they are means of identities, which no deletion reaches."""
    from resight.embedding.onnx_export import export_graph, measure_graph_parity
    from resight.embedding.parity import FLOAT32_TOLERANCE, generate_synthetic_images
    from resight.models.model import Prototypes
    from resight.models.serialization import write_model

    sites = tuple(
        replace(site, prototypes=Prototypes(*(array[:0] for array in site.prototypes)), distribution=None)
        for site in model.sites
    )
    write_model(replace(model, sites=sites, head={}, upgrades={}), generation_directory / storage.MODEL_DIRECTORY_NAME)
    with suppress(InputError):  # without an exported encoder, searches use torch
        graph = export_graph(model)
        config = model.encoder.config
        images = generate_synthetic_images(_PARITY_IMAGE_COUNT, config.height, config.width)
        if measure_graph_parity(graph, model, images).is_within(FLOAT32_TOLERANCE):
            write_bytes(generation_directory / storage.ENCODER_FILE_NAME, graph)


def write_generation_data(generation_directory: Path, rows: pa.Table, profile_index: ProfileIndex) -> None:
    """Write the table and the profiles of a new generation."""
    table.write_table(generation_directory, rows)
    write_profile_index(generation_directory, profile_index)


def create_gallery(directory: Path, embedder: Embedder) -> Gallery:
    """Create an empty gallery with a copy of the model of `embedder` in `directory`, and open it."""
    manifest = Manifest(model_id=embedder.model_id, dimensions=embedder.dimensions)

    def write_generation(generation_directory: Path) -> None:
        if embedder.model:
            _write_model_copy(embedder.model, generation_directory)
        if embedder.onnx_encoder:
            write_bytes(generation_directory / storage.ENCODER_FILE_NAME, embedder.onnx_encoder.serialize_graph())
        with wrap_storage_errors(directory):
            write_generation_data(
                generation_directory, build_schema(manifest.embedding_dim).empty_table(), ProfileIndex({})
            )

    storage.create_gallery_directory(directory, manifest, write_generation)
    return Gallery(directory)


def _write_next_generation(
    gallery: Gallery,
    generation: Generation,
    rows: pa.Table,
    embeddings: NDArray,
    new_missed_merges: Mapping[str, NDArray],
    *,
    model: Model | None = None,
    tombstones: Tombstones | None = None,
) -> None:
    """Commit `rows` with profiles and scorers that are fitted to them alone."""
    from resight.gallery.calibration import fit_profile_index  # imports SciPy

    manifest = generation.manifest.model_copy(
        update={
            "generation": generation.manifest.generation + 1,
            "model_id": model.model_id if model else generation.manifest.model_id,
            "embedding_dim": embeddings.shape[1],
            "linked_count": len(rows),
        }
    )
    next_directory = manifest.get_generation_directory(gallery.directory)
    if model:
        _write_model_copy(model, next_directory)
    else:
        storage.copy_generation_files(generation.directory, next_directory)
    (tombstones or Tombstones(generation.directory)).write_file(next_directory)
    previous_people = generation.table.read_columns([Column.PERSON])
    write_next_person_id(next_directory, read_next_person_id(generation.directory, previous_people))
    previous_sites = read_profile_index(generation.directory).sites
    missed_merges_by_site = {site: profiles.missed_merges for site, profiles in previous_sites.items()}
    profile_index = fit_profile_index(rows, embeddings, {**missed_merges_by_site, **new_missed_merges})
    write_generation_data(next_directory, rows, profile_index)
    storage.commit_generation(gallery.directory, manifest)


def relink_generation(gallery: Gallery, generation: Generation, rows: pa.Table, model: Model | None = None) -> None:
    """Link the sites that have unlinked rows, and write the next generation.

    Args:
        gallery: The gallery, whose write lock the caller holds.
        generation: The current generation.
        rows: All columns of the next generation's entries.
        model: The next generation's model, if it changes.
    """
    from resight.gallery.linking import link_entries  # imports Numba

    time_models = {site.name: site.travel for site in model.sites} if model else generation.read_time_models()
    rows = rows.sort_by(Column.ID)  # makes the result independent of the insertion order
    embeddings = column_to_array(rows[Column.EMBEDDING])
    rows = replace_columns(rows, {Column.EMBEDDING: embeddings})  # frees the second copy
    device = select_device(gallery.device, prefer_cpu=len(rows) < _ACCELERATOR_THRESHOLD)
    next_id = read_next_person_id(generation.directory, rows)
    rows, missed_merges_by_site = link_entries(rows, embeddings, time_models, next_id, device)
    _write_next_generation(gallery, generation, rows, embeddings, missed_merges_by_site, model=model)


def should_relink(entry_count: int, unlinked_count: int, *, eager: bool) -> bool:
    """Return whether more than 5% of the entries are unlinked or, with `eager`, a small gallery has any."""
    is_eager = eager and entry_count <= table.MAX_CACHED_ENTRIES
    return unlinked_count > (0 if is_eager else _MAX_STALE_FRACTION * entry_count)


def relink_if_stale(gallery: Gallery, *, eager: bool) -> bool:
    """Relink if `should_relink` or, with `eager`, if an entry has no person. Return whether that was the case."""
    with gallery.acquire_write_lock() as generation:
        entries = generation.table
        is_stale = should_relink(entries.count_entries(), entries.count_unlinked_entries(), eager=eager)
        is_stale = is_stale or (eager and entries.count_unassigned_entries() > 0)
        if is_stale:
            relink_generation(gallery, generation, entries.read_columns())
    return is_stale


def complete_interrupted_index(gallery: Gallery) -> None:
    """Clean up after a killed writer, and link the entries that a killed `index` left without a person."""
    with gallery.acquire_write_lock() as generation:
        if generation.table.count_unassigned_entries():
            relink_generation(gallery, generation, generation.table.read_columns())


def delete_entries(gallery: Gallery, entry_ids: Sequence[str]) -> None:
    """Write a generation that retains no data of the entries with `entry_ids`. Other entries keep their person."""
    with gallery.acquire_write_lock() as generation:
        rows = generation.table.read_columns()
        rows = rows.filter(~match_values(rows[Column.ID], entry_ids))
        tombstones = Tombstones(generation.directory)
        tombstones.add_entries(entry_ids)
        embeddings = column_to_array(rows[Column.EMBEDDING])
        _write_next_generation(gallery, generation, rows, embeddings, {}, tombstones=tombstones)


def _read_upgraded_rows(generation: Generation, model: Model) -> pa.Table:
    from resight.graph.transforms import l2_normalize_inplace  # imports SciPy

    rows = generation.table.read_columns()
    embeddings = column_to_array(rows[Column.EMBEDDING]) @ model.upgrades[generation.manifest.model_id]
    return replace_columns(rows, {Column.EMBEDDING: l2_normalize_inplace(embeddings)})


def upgrade_embeddings(gallery: Gallery, model: Model) -> tuple[str, int]:
    """Map the stored embeddings into the space of `model`, unless the gallery already has that model.

    Returns:
        The id of the gallery's previous model, and the number of entries.

    Raises:
        InputError: `model` has no compatibility map from the gallery's model.
    """
    with gallery.acquire_write_lock() as generation:
        previous_model_id = generation.manifest.model_id
        entry_count = generation.table.count_entries()
        if previous_model_id in model.upgrades:
            relink_generation(gallery, generation, _read_upgraded_rows(generation, model), model)
        elif previous_model_id != model.model_id:
            raise InputError(
                f"the model {model.model_id} does not descend from the gallery's model {previous_model_id}; "
                "give a model that was trained with it as an ancestor, or index the images into a new gallery"
            )
    return previous_model_id, entry_count
