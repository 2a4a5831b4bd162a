"""A person's inbox, their subscriptions, and asking for access."""

from typing import Annotated

from fastapi import APIRouter, Form, Request, Response
from pydantic import BaseModel

from dataset_platform.api import actions, inbox
from dataset_platform.config.models.alerts import AlertTopic
from dataset_platform.config.models.grants import RoleName
from dataset_platform.config.project import DatasetSpec
from dataset_platform.errors import ConfigError, PlatformError
from dataset_platform.server.site.actions import TOO_OLD
from dataset_platform.server.site.rendering import redirect, render
from dataset_platform.server.site.viewer import LoggedIn, Viewer

router = APIRouter()
MESSAGES_PER_PAGE = 25


class SubscriptionForm(BaseModel):
    """What a person wants to hear of. Without topics, the subscription ends."""

    dataset: str = ""
    """Only on the page of all subscriptions."""
    topics: list[AlertTopic] = []
    by_email: bool = False
    unsubscribe: bool = False


class AccessForm(BaseModel):
    """A request for a role."""

    question: str = ""
    role: RoleName = "view"
    reason: str = ""


@router.get("/inbox")
def inbox_page(request: Request, viewer: LoggedIn, page: int = 1) -> Response:
    messages, read_through = inbox.messages(viewer.project, viewer.person)
    first = (max(page, 1) - 1) * MESSAGES_PER_PAGE
    return render(
        request,
        "inbox.html",
        messages=messages[first : first + MESSAGES_PER_PAGE],
        page=max(page, 1),
        has_next=len(messages) > first + MESSAGES_PER_PAGE,
        read_through=read_through,
        newest_unread=messages[0].id if messages and messages[0].id > read_through else None,
        to_decide=inbox.requests_to_decide(viewer.project, viewer.person),
        waiting=inbox.own_requests(viewer.project, viewer.person),
    )


@router.post("/inbox/read")
def mark_read(request: Request, viewer: LoggedIn, through: Annotated[str, Form()] = "") -> Response:
    inbox.mark_read(viewer.project, viewer.person, through)
    return redirect(request, "/inbox")


@router.post("/inbox/decline")
def decline(
    request: Request, viewer: LoggedIn, request_id: Annotated[str, Form()] = "", note: Annotated[str, Form()] = ""
) -> Response:
    for access_request in inbox.requests_to_decide(viewer.project, viewer.person):
        if access_request.id == request_id:
            try:
                inbox.decline(viewer.project, viewer.caller(), access_request, note)
            except PlatformError as error:
                return redirect(request, "/inbox", error.reason, "warning")
            return redirect(request, "/inbox", f"Declined. {access_request.person.name} has been told.")
    return redirect(request, "/inbox", "No such request is waiting for your decision.", "warning")


@router.get("/subscriptions")
def subscriptions_page(request: Request, viewer: LoggedIn) -> Response:
    """A dormant subscription to a dataset that the person cannot even find is not shown."""
    subscribed = inbox.subscriptions(viewer.project, viewer.person)
    datasets = viewer.datasets()
    from_settings = {dataset.id: inbox.topics_from_settings(dataset, viewer.person) for dataset in datasets}
    return render(
        request,
        "subscriptions.html",
        subscribed={name: each for name, each in subscribed.items() if viewer.may("find", name)},
        names={dataset.id: dataset.config.name or dataset.id for dataset in datasets},
        from_settings={name: topics for name, topics in from_settings.items() if topics},
        can_email=inbox.can_email(viewer.project, viewer.person),
    )


@router.post("/subscriptions")
def change_subscription(request: Request, viewer: LoggedIn, form: Annotated[SubscriptionForm, Form()]) -> Response:
    return _save_subscription(request, viewer, form.dataset, form)


@router.get("/catalog/{dataset_id}/subscribe")
def subscribe_page(request: Request, viewer: LoggedIn, dataset_id: str) -> Response:
    dataset = viewer.dataset(dataset_id)
    return render(
        request,
        "subscribe.html",
        dataset=dataset,
        subscription=inbox.subscription(viewer.project, viewer.person, dataset.id),
        can_email=inbox.can_email(viewer.project, viewer.person),
    )


@router.post("/catalog/{dataset_id}/subscribe")
def subscribe(
    request: Request, viewer: LoggedIn, dataset_id: str, form: Annotated[SubscriptionForm, Form()]
) -> Response:
    viewer.dataset(dataset_id)
    return _save_subscription(request, viewer, dataset_id, form)


def _save_subscription(request: Request, viewer: Viewer, dataset_id: str, form: SubscriptionForm) -> Response:
    """Somebody who may no longer view the dataset can still unsubscribe."""
    topics = [] if form.unsubscribe else form.topics
    dataset = viewer.dataset(dataset_id, "view" if topics else "find")
    by_email = form.by_email and inbox.can_email(viewer.project, viewer.person)
    inbox.subscribe(viewer.project, viewer.caller(), viewer.person, dataset.id, topics, by_email=by_email)
    message = f"You are {'subscribed' if topics else 'not subscribed'} to {dataset.id}."
    return redirect(request, "/subscriptions", message)


@router.get("/catalog/{dataset_id}/request-access")
def access_page(request: Request, viewer: LoggedIn, dataset_id: str) -> Response:
    return _access_page(request, viewer, viewer.dataset(dataset_id, "find"), AccessForm())


@router.post("/catalog/{dataset_id}/request-access")
def request_access(
    request: Request, viewer: LoggedIn, dataset_id: str, form: Annotated[AccessForm, Form()]
) -> Response:
    return _request_access(request, viewer, viewer.dataset(dataset_id, "find"), form)


@router.get("/request-access")
def first_access_page(request: Request, viewer: LoggedIn) -> Response:
    """For somebody without any role, who cannot find a dataset to ask for."""
    return _access_page(request, viewer, None, AccessForm())


@router.post("/request-access")
def request_first_access(request: Request, viewer: LoggedIn, form: Annotated[AccessForm, Form()]) -> Response:
    return _request_access(request, viewer, None, form)


def _access_page(
    request: Request, viewer: Viewer, dataset: DatasetSpec | None, form: AccessForm, error: str = ""
) -> Response:
    dataset_id = dataset.id if dataset else None
    waiting = [each for each in inbox.own_requests(viewer.project, viewer.person) if each.dataset == dataset_id]
    missing = inbox.missing_roles(viewer.project, viewer.person, dataset_id)
    return render(
        request,
        "request_access.html",
        422 if error else 200,
        dataset=dataset,
        form=form,
        error=error,
        question=actions.new_question_id(),
        waiting=waiting,
        roles=[role for role in missing if all(each.role != role for each in waiting)],
    )


def _request_access(request: Request, viewer: Viewer, dataset: DatasetSpec | None, form: AccessForm) -> Response:
    try:
        if not actions.is_answerable(form.question):
            raise ConfigError(TOO_OLD)
        if not actions.claim_question(viewer.project, viewer.id, form.question):
            return redirect(request, "/inbox", "That form was sent before, so no second request was made.", "warning")
        dataset_id = dataset.id if dataset else None
        inbox.request_access(viewer.project, viewer.caller(), viewer.person, dataset_id, form.role, form.reason)
    except ConfigError as error:
        return _access_page(request, viewer, dataset, form, error.reason)
    return redirect(request, "/inbox", "Your request was sent. The decision will come to this inbox.")
