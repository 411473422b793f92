"""The routes that search, add, show and delete entries."""

import base64
from http import HTTPStatus
from typing import Annotated, Any

from fastapi import APIRouter, File, Form, HTTPException, Path, Response
from fastapi.responses import JSONResponse

from resight.api.forget import forget
from resight.api.index import index_uploads
from resight.api.search import search
from resight.api.thumbnails import read_thumbnails
from resight.errors import InputError
from resight.gallery.errors import NotFoundError
from resight.gallery.store import Gallery
from resight.service import request_models, response_models


def create_entry_router(gallery: Gallery) -> APIRouter:
    """Return the entry routes for `gallery`."""
    router = APIRouter()

    @router.post("/search", response_model=response_models.SearchResponse)
    def search_gallery(form: Annotated[request_models.SearchForm, Form(media_type="multipart/form-data")]) -> Response:
        """Search for each of `images` and then for each of `entries`."""
        try:
            result = search(form.read_uploads(required=False), gallery=gallery, **form.get_options())
        except NotFoundError as error:  # since 0.1.0, an unknown id in `entries` has had status 422
            raise InputError(str(error)) from error
        return JSONResponse(result.to_dict())

    @router.post("/embed", response_model=response_models.EmbedResponse)
    def embed_images(form: Annotated[request_models.ImageForm, File()]) -> Response:
        """Embed images with the gallery's model."""
        embedder = gallery.load_embedder()
        return JSONResponse({"model_id": embedder.model_id, "vectors": embedder(form.read_uploads()).tolist()})

    @router.post("/add", response_model=response_models.AddResponse)
    def add_images(form: Annotated[request_models.ImageMetadataForm, File()]) -> Response:
        """Add images, and respond once they are on disk. The same image, name and metadata is the same entry."""
        return JSONResponse({"entries": index_uploads(form.read_uploads(), gallery=gallery, **form.get_options())})

    @router.post("/forget", response_model=response_models.DeleteResponse)
    def delete_entries(request: request_models.DeleteRequest) -> Response:
        """Permanently delete the entries that exactly one of `paths`, `before` and `person` selects."""
        # forget's own message also names `like`, which is not a field.
        if [bool(request.paths), request.before is not None, request.person is not None].count(True) != 1:
            raise InputError("give exactly one of paths, before and person")

        def has_expected_count(entries: list[dict[str, Any]]) -> bool:
            return request.expected_count in (None, len(entries))

        selection = request.model_dump(exclude={"expected_count"})
        return JSONResponse(forget(gallery=gallery, confirm=has_expected_count, **selection).to_dict())

    @router.get("/pictures/{entry}", response_class=Response, responses={200: {"content": {"image/jpeg": {}}}})
    def get_thumbnail(entry: Annotated[str, Path(description="An entry's id.")]) -> Response:
        """Return an entry's thumbnail. No image file is ever served."""
        thumbnails = read_thumbnails([entry], gallery=gallery)
        if not thumbnails:
            raise HTTPException(HTTPStatus.NOT_FOUND, "the entry does not exist or has no thumbnail")
        return Response(thumbnails[entry], media_type="image/jpeg")

    @router.post("/pictures", response_model=response_models.ThumbnailResponse)
    def get_thumbnails(request: request_models.ThumbnailRequest) -> Response:
        """Return the thumbnails of several entries."""
        thumbnails = read_thumbnails(request.entries, gallery=gallery)
        pictures = {entry_id: base64.b64encode(thumbnail).decode() for entry_id, thumbnail in thumbnails.items()}
        return JSONResponse({"pictures": pictures})

    return router
