"""Uploads, by a person who is logged in or who has an upload key."""

from fastapi import APIRouter

from dataset_platform.server.site import upload_page

router = APIRouter()
router.include_router(upload_page.router)
