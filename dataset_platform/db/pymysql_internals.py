"""Every use of PyMySQL's private attributes. Check these before you raise its minor version in pyproject.toml."""

from typing import Any

from pymysql.constants import COMMAND
from pymysql.protocol import OKPacketWrapper

_PACKET_BYTES = 2**16


def set_read_timeout(connection: Any, seconds: float) -> None:
    """PyMySQL takes one read timeout, for the login and for queries alike. A query may need far longer."""
    connection._read_timeout = seconds


def result_fields(cursor: Any) -> list[Any]:
    """The current result's columns with their flags and character sets, which `cursor.description` lacks."""
    return list(cursor._result.fields)


def abandon_result(cursor: Any) -> None:
    """Before the connection closes. Otherwise PyMySQL would first read the rest of a streamed result."""
    if cursor._result is not None:
        cursor._result.unbuffered_active = False


def load_data_from_memory(connection: Any, statement: str, data: bytes) -> tuple[int, int]:
    """Run LOAD DATA LOCAL with `data` as the file. Returns the counts of loaded rows and of warnings.

    PyMySQL's own support would send any file of this machine that the server asks for.
    """
    try:
        connection._execute_command(COMMAND.COM_QUERY, statement)
        connection._read_packet()  # the server's request for the file
        for start in range(0, len(data), _PACKET_BYTES):
            connection.write_packet(data[start : start + _PACKET_BYTES])
        connection.write_packet(b"")
        reply = OKPacketWrapper(connection._read_packet())
    except BaseException:
        connection._force_close()  # the server would read a ROLLBACK as more rows
        raise
    return reply.affected_rows, reply.warning_count
