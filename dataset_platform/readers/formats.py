"""The entry to the readers: detects a file's format, calls its reader, and checks the limit on columns.

The formats are registered in `config/file_formats.py`.
"""

from collections.abc import Callable
from functools import partial
from importlib import import_module

from dataset_platform import log
from dataset_platform.config import fast_paths
from dataset_platform.config.fast_paths import FastPath
from dataset_platform.config.file_formats import FILE_FORMATS
from dataset_platform.config.models.source import Format
from dataset_platform.errors import Finding, Rejected
from dataset_platform.readers.byte_source import ByteSource, is_remainder
from dataset_platform.readers.parsed_file import NO_KNOWN_HEADERS, KnownHeaders, ParsedFile, check_column_count


def read_file(source: ByteSource, settings: Format, known_headers: KnownHeaders = NO_KNOWN_HEADERS) -> ParsedFile:
    """Open a file with the headers and shapes of all its records."""
    return _open(source, settings, known_headers).with_full_schema()


def read_with_sampled_schema(
    source: ByteSource, settings: Format, known_headers: KnownHeaders = NO_KNOWN_HEADERS
) -> ParsedFile:
    """Open a file whose headers may come from its first records alone, which saves a pass over JSON Lines and XML.

    The caller must be ready to start again with `ParsedFile.corrected_schema`, as `FileConformer` is.
    """
    parsed_file = _open(source, settings, known_headers)
    if parsed_file.shapes and fast_paths.is_allowed(FastPath.SCHEMA_SAMPLE, settings):
        return parsed_file
    return parsed_file.with_full_schema()


def detect_format(source: ByteSource, settings: Format) -> str:
    """The name of the format that the settings give, or else the file's extension."""
    if settings.type:
        return settings.type
    if settings.layout:
        return "fixed_width"
    for name, file_format in FILE_FORMATS.items():
        if source.suffix in file_format.extensions:
            return name
    extensions = " ".join(extension for file_format in FILE_FORMATS.values() for extension in file_format.extensions)
    fix = "If it has one of these formats, set source.format.type."
    if source.member:
        fix += " To leave it out, set source.format.member."
    raise Rejected(Finding(f"has none of the extensions that can be read ({extensions})", fix=fix))


def _open(source: ByteSource, settings: Format, known_headers: KnownHeaders) -> ParsedFile:
    if source.parsed_file:
        return source.parsed_file
    read: Callable[[ByteSource, Format], ParsedFile]
    if is_remainder(source) or source.is_pull:
        from dataset_platform.readers import internal_formats  # it imports pyarrow

        name = "remainder" if is_remainder(source) else "pull"
        read = internal_formats.read_remainder if is_remainder(source) else internal_formats.read_pull
    else:
        name = detect_format(source, settings)
        read = partial(import_module(FILE_FORMATS[name].reader).read, known_headers=known_headers)
    with log.step("open file", format=name, compression=source.compression, bytes=source.size):
        parsed_file = read(source, settings)
    check_column_count(len(parsed_file.headers))
    return parsed_file
