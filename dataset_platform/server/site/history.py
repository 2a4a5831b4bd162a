"""Reports, batches and backups."""

from fastapi import APIRouter

router = APIRouter()
