"""Quarantined rows."""

from fastapi import APIRouter

router = APIRouter()
