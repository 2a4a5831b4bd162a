"""An extract as a stream of bytes, in one of the file formats."""

from dataset_platform.exports.export import export_bytes
from dataset_platform.exports.settings import ExportSettings

__all__ = ["ExportSettings", "export_bytes"]
