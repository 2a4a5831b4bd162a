"""Projects and shorthands that the tests of erasure share."""

import gzip
import io
import zipfile

from dataset_platform.lifecycle.erasure.records import open_erasure_problems
from dataset_platform_tests.workbooks import workbook

JO = "jo@example.com"
WHERE = f"email = '{JO}'"
PEOPLE = f"id,email\n1,{JO}\n2,al@example.com\n"
SECRETS = ("zz@example.com", "OldStreet", "BadRow", "RaggedRow", "RejectedFile")


def spread_everywhere(project):
    columns = {"id": {"type": "long"}, "mail": {"index": True}, "n": {"type": "long"}}
    project.declare(load={"key": "id", "on_invalid": "quarantine", "backup": True}, columns=columns)
    project.drop(
        "a.xlsx",
        workbook(Data=[["id", "mail", "street"], [1, "zy@example.com", "OldStreet"], [2, "b@example.com", "x"]]),
    )
    project.refresh()
    project.drop("b.csv.gz", gzip.compress(b"id,mail,n\n1,zz@example.com,5\n3,c@example.com,6\n4,d@example.com,oops\n"))
    project.refresh()
    project.drop("c.csv", "id,mail,n\n1,zz@example.com,BadRow\n1,zz@example.com,RaggedRow,x\n5,e@example.com,7\n")
    project.drop("d.csv", "mail,n\nzz@example.com,RejectedFile\n")
    project.drop("e.csv", "id,mail\nzz@example.com,x\n")
    project.refresh()
    project.dataset.backup("named")


def problems(project):
    return open_erasure_problems(project.table_folder)


def derive(project, name, sql, mode="replace"):
    derived = project.other(name)
    derived.declare(source={"type": "query", "sql": sql}, load={"mode": mode})
    derived.refreshes()
    return derived


def failure(report) -> str:
    assert report.status == "failure"
    return " ".join(error.message for error in report.errors)


def zipped(**members) -> bytes:
    data = io.BytesIO()
    with zipfile.ZipFile(data, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in members.items():
            archive.writestr(name.replace("_", "."), content)
    return data.getvalue()
