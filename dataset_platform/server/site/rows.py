"""A dataset's rows."""

from fastapi import APIRouter

router = APIRouter()
