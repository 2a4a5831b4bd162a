"""Subscriptions, requests for access, and the inbox."""

from fastapi import APIRouter

router = APIRouter()
