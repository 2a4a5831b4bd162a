"""The catalog, and the overview of open problems."""

from fastapi import APIRouter

router = APIRouter()
