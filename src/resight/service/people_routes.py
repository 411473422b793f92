"""The routes that list, review, correct and count people."""

from typing import Annotated

from fastapi import APIRouter, Path, Query, Response
from fastapi.responses import JSONResponse

from resight.api.confirm_person import confirm_person
from resight.api.gallery_visits import summarize_visits
from resight.api.inspect_people import describe_person, review_links
from resight.api.list_people import list_people
from resight.api.merge import merge
from resight.api.split import split
from resight.gallery.store import Gallery
from resight.service import request_models, response_models, visit_models


def create_people_router(gallery: Gallery) -> APIRouter:
    """Return the people routes for `gallery`."""
    router = APIRouter()

    @router.get("/people", response_model=response_models.PeopleResponse)
    def get_people(query: Annotated[request_models.PeopleQuery, Query()]) -> Response:
        """List the people with an entry that passes all filters, latest first. Times compare with `corrected_time`."""
        return JSONResponse(list_people(gallery=gallery, **query.get_options()).to_dict())

    @router.get("/people/{person}", response_model=response_models.PersonResponse)
    def get_person(person: Annotated[int, Path(description="A person's id.")]) -> Response:
        """Return a person's tracks and entries."""
        return JSONResponse(describe_person(person, gallery=gallery).to_dict())

    @router.get("/review", response_model=response_models.ReviewResponse)
    def get_review(query: Annotated[request_models.ReviewQuery, Query()]) -> Response:
        """Return the least confident links, and the people who are most likely the same person."""
        return JSONResponse(review_links(gallery=gallery, **query.get_options()).to_dict())

    @router.post("/merge", response_model=response_models.CorrectionResponse)
    def merge_people(request: request_models.MergeRequest) -> Response:
        """Merge people into the one with the lowest id. The correction survives `index` and `upgrade`."""
        return JSONResponse(merge(request.people, gallery=gallery).to_dict())

    @router.post("/split", response_model=response_models.CorrectionResponse)
    def split_person(request: request_models.SplitRequest) -> Response:
        """Move tracks of a person to one new person. The correction survives `index` and `upgrade`."""
        return JSONResponse(split(request.person, gallery=gallery, tracks=request.tracks).to_dict())

    @router.post("/confirm", response_model=response_models.CorrectionResponse)
    def confirm_links(request: request_models.ConfirmRequest) -> Response:
        """Pin a person whose tracks are all correct, which removes them from `uncertain_tracks`."""
        return JSONResponse(confirm_person(request.person, gallery=gallery).to_dict())

    @router.get("/visits", response_model=visit_models.VisitsResponse)
    def get_visits(query: Annotated[visit_models.VisitsQuery, Query()]) -> Response:
        """Return the statistics of `resight visits` for the gallery's people, from `corrected_time`."""
        return JSONResponse(summarize_visits(gallery=gallery, **query.get_options()))

    return router
