"""Exports and share links."""

from fastapi import APIRouter

router = APIRouter()
