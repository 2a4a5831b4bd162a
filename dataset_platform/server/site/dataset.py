"""A dataset's overview, columns, quality and ways to connect."""

from fastapi import APIRouter

router = APIRouter()
