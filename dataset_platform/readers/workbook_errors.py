"""What to tell the user when a library cannot read a workbook."""

from python_calamine import CalamineError, PasswordError

from dataset_platform.errors import Finding

NOT_A_WORKBOOK = Finding(
    "is not a workbook, or is damaged or protected by a password",
    fix="If it is text under a workbook's name, state source.format.type. If it is HTML, save it as a workbook.",
)


def explain_workbook_error(error: BaseException) -> Finding:
    if isinstance(error, PasswordError):
        return Finding("is protected by a password")
    if isinstance(error, CalamineError) and "limit" in str(error).lower():
        fix = "Delete the stray cells far below or to the right of the table."
        return Finding("has a sheet that spans more than 100,000,000 cells, the limit", fix=fix)
    return NOT_A_WORKBOOK
