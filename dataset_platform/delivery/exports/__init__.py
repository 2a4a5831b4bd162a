"""An extract as a stream of bytes, in one of the file formats."""

from dataset_platform.delivery.exports.settings import ExportSettings
from dataset_platform.delivery.exports.stream import export_bytes

__all__ = ["ExportSettings", "export_bytes"]
