"""What a load's options would remove that the YAML alone would not, so that people can be asked first."""

from dataset_platform.config.project import Declaration
from dataset_platform.errors import counted
from dataset_platform.loading.request import Request, check_request, resolved
from dataset_platform.sources.files import DROPZONE
from dataset_platform.store.snapshot import Snapshot


def stakes_of(dataset: Declaration, request: Request) -> str | None:
    replaces = request.mode == "replace" != dataset.config.mode
    keeps_rows = dataset.config.mode == "history" and (
        not dataset.config.is_derived or dataset.config.delivers_whole_source
    )
    if not (replaces or request.full) or keeps_rows:
        return None
    check_request(resolved(dataset, request), request)
    snapshot = Snapshot(dataset.table_folder)
    if not snapshot.row_count:
        return None
    if replaces:
        return f"--mode replace removes the {counted(snapshot.row_count, 'row')} that {dataset.id} has."
    if dataset.config.is_derived:
        from dataset_platform.sources.derived.standing import Standing

        loss = Standing(dataset, snapshot).loss
        return loss and f"--full removes rows from {dataset.id} that cannot be built again, since {loss}."
    given = int(snapshot.ledger.live_entries()["place"].fill_null(DROPZONE).eq(DROPZONE).sum())
    return f"--full removes the rows of {counted(given, 'file')} that did not come from the source." if given else None
