"""Actions on a dataset. Each says first what it will do."""

from fastapi import APIRouter

router = APIRouter()
