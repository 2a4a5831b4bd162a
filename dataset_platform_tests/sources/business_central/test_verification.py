from dataset_platform_tests.sources.business_central.conftest import pulls


def test_deleted_and_late_rows_are_found_by_listing_keys(project, bc):
    fields = {"no": "Edm.Int32", "name": "Edm.String", "at": "Edm.DateTimeOffset"}
    rows = bc.put("customers", fields, [(n, "first", f"2024-01-0{n}T00:00:00Z") for n in range(1, 6)])
    pulls(project, {"key": "no"}, cursor="at")
    project.refreshes()
    del rows[0]
    rows[0]["name"] = "silent"
    rows.append({"no": 9, "name": "late", "at": "2024-01-04T12:00:00Z"})
    report = project.refreshes()
    assert (report.rows.read, report.rows.inserted, report.rows.deleted) == (1, 1, 1)
    assert project.dataset.verify().changed.keys == [{"no": "2"}]
    project.refreshes(force=True)
    assert project.rows("no", "name") == [(2, "silent"), (3, "first"), (4, "first"), (5, "first"), (9, "late")]
